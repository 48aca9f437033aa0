"""What holds for the command line as a whole."""

import argparse
import json
import os
import re
import shlex
import subprocess
from pkgutil import resolve_name

import pytest

from steploop.agents.app.cli.main import build_parser, main
from steploop.agents.experiment import load_campaign
from steploop.agents.layout import columns, cut
from support.campaigns import STEPLOOP, environment
from support.endpoint import Endpoint, Reply


def commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield name, command
                yield from commands(command)


def test_every_command_has_a_short_summary_and_examples_that_parse():
    parser = build_parser()
    for name, command in commands(parser):
        assert re.fullmatch(r"[A-Z].{,62}\.", command.description), name
        examples = re.findall(r"^  steploop ([^>\n]+)", command.format_help(), re.MULTILINE)
        assert examples, name
        arguments = [a for a in command._actions if not isinstance(a, argparse._SubParsersAction)]
        assert all(argument.help for argument in arguments), name
        for example in examples:
            handler = parser.parse_args(shlex.split(example)).handler
            assert name in example and callable(resolve_name(f"steploop.agents.app.cli.{handler}"))


@pytest.mark.parametrize(
    ("words", "status", "expected"), [([], 2, "commands:"), (["--version"], 0, r"^steploop \d+\.")]
)
def test_the_help_and_the_version_need_no_command(capsys, words, status, expected):
    with pytest.raises(SystemExit) as ended:
        main(words)
    assert ended.value.code == status and re.search(expected, "".join(capsys.readouterr()))


def test_a_closed_pipe_neither_ends_a_campaign_nor_fails(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        for words in (["demo", "--trials", "2", "--dir", "d"], ["history", "d", "--json"]):
            options = {"cwd": tmp_path, "env": environment(), "stdout": pipe, "stderr": pipe}
            subprocess.run([*STEPLOOP, *words], check=True, **options)
    assert len(load_campaign(tmp_path / "d").ok) == 2


def test_max_tokens_cuts_a_rambling_model_short_and_the_campaign_goes_on(tmp_path, capsys):
    with Endpoint(Reply('{"reason": "well, well, well', finish_reason="length")) as endpoint:
        model = ["--model", "m", "--base-url", endpoint.url, "--max-tokens", "9"]
        assert main(["demo", "--trials", "2", "--dir", str(tmp_path), "--json", *model]) == 0
    assert {request["max_tokens"] for request in endpoint.requests} == {9}
    assert len(json.loads(capsys.readouterr().out)["trials"]) == 2


def test_progress_stays_out_of_the_json_when_stderr_is_closed(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    assert main(["demo", "--trials", "1", "--dir", str(tmp_path), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["trials"]) == 1


def test_a_closed_stdin_is_no_answer(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    assert main(["demo", "--approve", "--dir", str(tmp_path)]) == 2
    assert "--approve found no answer on stdin" in capsys.readouterr().err


def test_a_path_may_begin_with_a_tilde_that_the_shell_has_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert main(["init", "~/study"]) == 0
    assert os.listdir(tmp_path) == ["home"] and (tmp_path / "home/study/spec.toml").exists()


def test_tables_line_up_by_the_cells_that_text_takes():
    rows = [["全麦", "1"], ["cafe\u0301", "2"], ["rye", "3"]]
    assert columns(rows) == ["全麦  1", "cafe\u0301  2", "rye   3"]
    assert [cut("全麦面包", width) for width in (8, 7, 6)] == ["全麦面包", "全麦面…", "全麦…"]
