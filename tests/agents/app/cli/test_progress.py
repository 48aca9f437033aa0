"""What a run shows as it goes, in a log and at a real terminal."""

import csv
import io
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from steploop.agents import optimize
from steploop.agents.app.cli.main import main
from support.campaigns import STEPLOOP, act, environment, hill, line_spec, scripted

SPEC = """
[parameters]
learning_rate_of_the_encoder = { low = 0, high = 1 }
time = { low = 1, high = 9, unit = "min" }
[metrics]
y = "maximize"
ms = { max = 10 }
[experiment]
command = ["python", "-S", "train.py"]
early_stop = true
[budget]
trials = 4
"""
TRAIN = """
import os
number = int(os.environ["STEPLOOP_TRIAL"])
assert number != 3, "a long complaint, which must reach the screen whole"
print("y:", number, "\\nms:", 50 if number == 2 else 5)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text(SPEC)
    (tmp_path / "train.py").write_text(TRAIN)


def test_each_trial_has_one_line_and_the_built_in_routine_has_none():
    lines = []
    result = optimize(line_spec(12), hill, progress=lines.append)
    assert [line.split(":")[0] for line in lines] == [
        "Planner",
        *(f"[{n}/12] trial {n}" for n in range(1, 13)),
    ]
    assert result.hypotheses and "hypothesis" not in result.conclusion


def test_what_a_model_chose_is_named():
    lines, claim = [], act("FORMULATE_HYPOTHESIS", hypothesis="More is better")
    result = optimize(line_spec(2), hill, scripted(claim), progress=lines.append)
    assert "Hypothesis: More is better" in lines[2] and "DESIGN_RUN: the best" in lines[3]
    assert "More is better" in result.conclusion


def test_several_objectives_each_have_their_best():
    spec, lines = line_spec(2) | {"metrics": {"y": "maximize", "z": "minimize"}}, []
    optimize(spec, lambda params, trial: [trial, trial], progress=lines.append)
    assert lines[-1].endswith("| best y 2 | best z 1")


def test_a_broken_limit_is_marked_and_the_export_can_be_told_again(capsys, tmp_path):
    assert main(["run", "spec.toml"]) == 0
    progress = capsys.readouterr().err
    assert re.findall(r"trial (\d).*beyond the limit on ms", progress) == ["2"]
    assert "\r" not in progress
    main(["trials", "spec.toml", "--csv"])
    (tmp_path / "all.csv").write_text(exported := capsys.readouterr().out)
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert [row["beyond_limit"] for row in rows] == ["", "ms", "", ""]
    assert all(float(row["seconds"]) > 0 and int(row["seed"]) and row["time (min)"] for row in rows)
    main(["tell", "spec.toml", "all.csv"])
    assert "Rows: 4 already known." in capsys.readouterr().out


def at_a_terminal(columns, *arguments):
    """All that the command writes to a terminal of this width."""
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env, written = environment() | {"PYTHONUTF8": "1"}, b""
    with subprocess.Popen([*STEPLOOP, *arguments], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:  # Linux ends with an error
            while data := screen.read(4096):
                written += data
    return written.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_has_a_bar_that_leaves_no_trace_and_lines_that_fit():
    written = at_a_terminal(60, "run", "spec.toml")
    assert "\r" + "░" * 20 + " 0/4" in written
    assert re.search(r"\r█{10}░{10} 2/4 \| about [\d.]+ s left \| best 1\r", written)
    screen = []
    for row in written.split("\r\n"):
        shown = ""
        for part in row.split("\r"):
            shown = part + shown[len(part) :]
        screen.append(shown.rstrip())
    assert not any("░" in row or "█" in row for row in screen)
    assert any(row.startswith("Trial 1 did not report y as it went") for row in screen)  # a warning
    first, second, failed, last = (row for row in screen if "] trial " in row)
    assert first.startswith("[1/4] trial 1: y=1, ms=5 at learning_rate") and first.endswith("…")
    assert max(map(len, [first, second, last, *screen[screen.index(last) :][:6]])) < 60
    assert "must reach the screen whole" in failed and failed.endswith("3.txt)")
