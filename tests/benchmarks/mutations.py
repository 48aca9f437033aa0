"""Break the runtime on purpose, and see that the tests notice: python tests/benchmarks/mutations.py

Each break is made alone, in a copy of the project. Numbers as arguments choose some of them.
LangGraph is not used, so this shows what the README's test command catches. A break that makes the
tests hang counts as caught. `--check` runs no test: it only sees that each break still applies.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUICKEST_FIRST = [
    "routing",
    "pauses",
    "subgraphs",
    "replay",
    "task_matching",
    "steps",
    "streams",
    "time_travel",
    "random_graphs",
]

# For each file: a piece of its code, and what that is replaced with.
BREAKS = {
    "kernel/routing.py": [
        ("    if named - held:", "    if named:"),
        ("[*targets, *waiting]", "targets"),
        ("-1 if task.slot else rank.get(task.name, len(rank))", "0"),
        (" and arrived != earlier", ""),
        (" if join.target in agenda.due}", "}"),
    ],
    "kernel/loop.py": [
        ("steps_left < 1", "steps_left < 0"),
        (" and not position.resumed", ""),
        ("is_breakpoint(run.break_after, tasks)", "False"),
        ("len(tasks) == 1 and tasks[0].preview", "tasks[0].preview"),
        ("position.agenda.joins, position.agenda.deferred, input", "{}, [], input"),
        ("start.goto = position.agenda.due", "start.goto = ()"),
        ("if save_each and", "if False and"),
        ("with_finished(run, position, tasks) or ", ""),
    ],
    "kernel/task.py": [
        ("earlier.goto, earlier.routes", "earlier.goto, ()"),
        ("= earlier, earlier.asked", "= earlier, ()"),
        ("self.reached, blueprint = (),", "blueprint ="),
        ("recorder.command([], [], {id: answer}, [Interrupt(value, id)])", "pass"),
        (" and _equal(shown, value, recorder)", ""),
    ],
    "kernel/run.py": [
        ("progress.early_answers[UNASKED] = resume", "pass"),
        ("if id not in standing", "if False"),
        ("arrange([*position.agenda.due, *goto])", "position.agenda.due"),
        ("open_joins(run.blueprint, saved.agenda)", "saved.agenda.joins"),
    ],
    "extras/time_travel.py": [
        ("if target in irreplaceable]", "if False]"),
        ("all(each in kept for each in due", "all(False for each in due"),
        ("*(each for each in kept if each not in targets)", ""),
        ("[*due, *kept, *deferred]", "[*due, *deferred]"),
    ],
    "extras/subgraphs.py": [
        (" and namespace not in calls.entered", ""),
        ("if self.goes_on and", "if"),
    ],
    "extras/history.py": [
        ('edited["id"] + 1 if edited else checkpoint', "checkpoint + 1"),
        ("if chosen := below.get(original):", "if chosen := None:"),
        ('in ("fork", "update")', 'in ("update",)'),
    ],
    "extras/matching.py": [
        ("self._missed.get(saved.slot) or ", ""),
        (" and missed.get(call.slot) != EXCUSED", ""),
    ],
}


NUMBERED = [(name, *each) for name, listed in BREAKS.items() for each in listed]


def inapplicable():
    """The breaks whose piece of code is no longer there."""
    return [
        f"{number}: {name} no longer has {code!r}"
        for number, (name, code, _) in enumerate(NUMBERED)
        if code not in Path(ROOT, "engine", name).read_text(encoding="utf-8")
    ]


def exit_status(command, seconds, **options):
    """None if the time ran out. Either way, every process that the command started is ended."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet, **options) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], **quiet)
            else:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def verdict(copy, seconds):
    tests = [f"tests/engine/test_{name}.py" for name in QUICKEST_FIRST]
    command = [sys.executable, "-P", "-m", "pytest", "-xq", "-k", "not recording", *tests]
    status = exit_status(command, seconds, cwd=copy, env=os.environ | {"PYTHONPATH": ".pkg"})
    assert status in (0, 1, None), "the tests did not run"
    return {0: "MISSED", 1: "caught", None: f"caught (hung for {seconds:g} s)"}[status]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each break")
    args = parser.parse_args()
    if (stale := inapplicable()) or args.check:
        sys.exit("\n".join(stale) or 0)
    missed = 0
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("engine", "tools", "agents", "tests", ".pkg"):
            uncached = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / folder, Path(copy, folder), symlinks=True, ignore=uncached)
        shutil.copy(ROOT / "pyproject.toml", copy)
        if not args.numbers and verdict(copy, args.timeout) != "MISSED":
            sys.exit("With nothing broken, the tests fail or need a longer --timeout.")
        for number in args.numbers or range(len(NUMBERED)):
            name, code, broken = NUMBERED[number]
            source = (file := Path(copy, "engine", name)).read_text(encoding="utf-8")
            file.write_text(source.replace(code, broken, 1), encoding="utf-8")
            outcome = verdict(copy, args.timeout)
            file.write_text(source, encoding="utf-8")
            missed += outcome == "MISSED"
            print(number, outcome, name, code, flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
