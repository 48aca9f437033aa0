"""A command that needs an extra which is not installed names that extra, as bad input."""

import sys
from pathlib import Path

import pytest

from steploop.agents.app.cli.main import main

SPEC = """
parameters.heat = [100, 200]
metrics.rise = "maximize"
experiment.command = ["python", "bake.py"]
"""


@pytest.mark.parametrize(
    ("extra", "module", "command"),
    [
        ("excel", "openpyxl", "ask spec.toml -o batch.xlsx"),
        ("dask", "distributed", "run spec.toml --dask tcp://127.0.0.1:1"),
        ("postgres", "psycopg", "history postgresql://ada@127.0.0.1:1/threads"),
    ],
)
def test_the_missing_extra_is_named(extra, module, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    Path("spec.toml").write_text(SPEC)
    Path("bake.py").touch()
    assert main(command.split()) == 2
    assert f"extra '{extra}'" in capsys.readouterr().err
