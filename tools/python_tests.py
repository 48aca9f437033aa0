"""Run a Python module's tests in a subprocess, in the sandbox where this machine has one."""

import os
import sys
from pathlib import Path

from .experiments.process import run_process
from .sandbox import Sandbox, secret_paths

MAX_OUTPUT_CHARS = 3000
_PASSED = "All tests passed."

# Models write plain asserts, test functions or unittest classes. This script runs all three
# kinds, and fails if it finds none.
_RUNNER = f"""
import ast, asyncio, inspect, sys, unittest
unittest.main = lambda *args, **options: None  # it would look for the tests in this script
import test_solution as tests
found = [v for name, v in vars(tests).items() if getattr(v, "__module__", "") == tests.__name__]
suite = unittest.defaultTestLoader.loadTestsFromModule(tests)
plain = [v for v in found if inspect.isfunction(v) and v.__name__.startswith("test")]
for kind in filter(inspect.isclass, found):
    if kind.__name__.startswith("Test") and not issubclass(kind, unittest.TestCase):
        plain += [getattr(kind(), name) for name in vars(kind) if name.startswith("test")]
for test in plain:
    outcome = test()
    if inspect.iscoroutine(outcome):
        asyncio.run(outcome)
    elif inspect.isgenerator(outcome):
        list(outcome)
if suite.countTestCases():
    if not unittest.TextTestRunner().run(suite).wasSuccessful():
        sys.exit(1)
elif not plain:
    top = ast.parse(inspect.getsource(tests)).body
    if not any(isinstance(line, ast.Assert) for line in top):
        sys.exit("No test ran. Write functions named test_something.")
print({_PASSED!r})
"""


def run_tests(code: str, tests: str, timeout: float, confined: bool = True) -> tuple[bool, str]:
    """Whether `tests` pass on `code`, which they import as `solution`, and the output's end."""
    with Sandbox(secret=secret_paths(Path.cwd())).for_one_run() as sandbox:
        folder = sandbox.temporary
        Path(folder, "solution.py").write_text(code, encoding="utf-8", errors="replace")
        Path(folder, "test_solution.py").write_text(tests, encoding="utf-8", errors="replace")
        finished = run_process(
            [sys.executable, "-X", "utf8", "-u", "-c", _RUNNER],
            folder=Path(folder),
            environment=sandbox.environment() | dict.fromkeys(["HOME", "USERPROFILE"], folder),
            timeout=timeout,
            sandbox=sandbox if confined else None,
        )
    output = (finished.stdout + finished.stderr).replace(folder + os.sep, "").strip()
    passed = finished.exit_status == 0 and _PASSED in finished.stdout
    if finished.exit_status is None:
        output += f"\nStopped at the time limit of {timeout:g} seconds."
    elif not passed and not finished.stderr:
        output += f"\nThe program exited with status {finished.exit_status} before the tests ended."
    return passed, output[-MAX_OUTPUT_CHARS:].strip()
