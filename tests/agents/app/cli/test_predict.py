import json

import pytest

from steploop.agents import predict, tell
from steploop.agents.app.cli.main import main

SPEC = {
    "parameters": {"solvent": ["THF", "DMF", "water"], "flow rate": {"low": -5, "high": 5}},
    "constraints": ["flow rate <= 4"],
    "metrics": {"yield": {"goal": "maximize", "unit": "%"}, "cost": {"max": 20}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    rows = [
        {"solvent": solvent, "flow rate": flow, "yield": base + 3 * flow, "cost": 10 + flow}
        for solvent, base in (("THF", 40), ("DMF", 70))
        for flow in range(-5, 5)
    ]
    tell(SPEC, rows, folder)
    return str(folder)


def test_the_command_prints_what_the_function_returns(folder, capsys):
    assert main(["predict", folder, "solvent=dmf", "flow rate=-2.5", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer == predict(folder, {"solvent": "DMF", "flow rate": -2.5})
    assert answer["yield"]["mean"] == pytest.approx(62.5, abs=1.5)
    assert answer["cost"]["mean"] == pytest.approx(7.5, abs=0.5)


def test_it_says_what_weakens_the_answer(folder, capsys):
    assert main(["predict", folder, "solvent=water", "flow rate=4.5"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("yield: ") and " %\n" in out and "(it must be at most 20)" in out
    assert "No trial with solvent=water" in err and "break a constraint" in err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["solvent=TFH", "flow rate=1"], "'TFH' is not one of its levels"),
        (["solvent", "THF"], "NAME=VALUE"),
        (["solvent=THF", "solvent=DMF"], "once"),
        (["solvent=THF", "flow rate=nan"], "flow rate"),
    ],
)
def test_bad_settings_exit_with_status_2(folder, capsys, settings, words):
    assert main(["predict", folder, *settings]) == 2
    out, err = capsys.readouterr()
    assert out == "" and words in err
