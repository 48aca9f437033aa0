"""Break the runtime on purpose, and see that the tests notice: python tests/benchmarks/mutations.py

Each break is made alone, in a copy of the project. Numbers as arguments choose some of them.
LangGraph is not used, so this shows what the README's test command catches.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUICKEST_FIRST = [
    "routing",
    "pauses",
    "subgraphs",
    "replay",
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
}


def is_caught(copy):
    tests = [f"tests/engine/test_{name}.py" for name in QUICKEST_FIRST]
    command = [sys.executable, "-P", "-m", "pytest", "-xq", "-k", "not recording", *tests]
    environment = os.environ | {"PYTHONPATH": ".pkg"}
    status = subprocess.run(command, cwd=copy, env=environment, capture_output=True).returncode
    assert status in (0, 1), "the tests did not run"
    return status == 1


def main():
    breaks = [(name, *each) for name, listed in BREAKS.items() for each in listed]
    missed = 0
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("engine", "tools", "agents", "tests", ".pkg"):
            uncached = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / folder, Path(copy, folder), symlinks=True, ignore=uncached)
        shutil.copy(ROOT / "pyproject.toml", copy)
        assert sys.argv[1:] or not is_caught(copy), "the tests fail with nothing broken"
        for number in map(int, sys.argv[1:] or range(len(breaks))):
            name, code, broken = breaks[number]
            source = (file := Path(copy, "engine", name)).read_text(encoding="utf-8")
            assert code in source, f"{name} no longer has {code!r}"
            file.write_text(source.replace(code, broken, 1), encoding="utf-8")
            caught = is_caught(copy)
            file.write_text(source, encoding="utf-8")
            missed += not caught
            print(number, "caught" if caught else "MISSED", name, code, flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
