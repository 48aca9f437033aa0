import pytest

from steploop.tools.python_tests import run_tests

STYLES = [
    "assert answer == 42",
    "def test_it():\n    assert answer == 42",
    "async def test_it():\n    assert answer == 42",
    "class TestIt:\n    def test_it(self):\n        assert answer == 42",
    "import unittest\nclass It(unittest.TestCase):\n"
    "    def test_it(self):\n        self.assertEqual(answer, 42)\nunittest.main()",
    "def test_it():\n    yield\n    assert answer == 42",
]


@pytest.mark.parametrize("tests", STYLES)
def test_every_style_of_test_really_runs(tests):
    tests = f"from solution import answer\n{tests}"
    assert run_tests("answer = 42", tests, 30)[0]
    passed, output = run_tests("answer = 41", tests, 30)
    assert not passed and "AssertionError" in output


@pytest.mark.parametrize(
    ("code", "tests", "why"),
    [
        ("", "def check():\n    assert False", "No test ran"),
        ("raise SystemExit(0)", "import solution\nassert True", "before the tests ended"),
        ("def (", "import solution", "SyntaxError"),
    ],
)
def test_tests_that_never_ran_do_not_pass(code, tests, why):
    passed, output = run_tests(code, tests, 30)
    assert not passed and why in output


def test_an_endless_program_is_stopped_and_its_output_cut():
    passed, output = run_tests("while True: print('x' * 999)", "import solution", 0.3)
    assert not passed and output.endswith("0.3 seconds.") and len(output) <= 3000


def test_the_environment_holds_no_keys(monkeypatch):
    for name in ("STEPLOOP_API_KEY", "ANY_OTHER_NAME"):
        monkeypatch.setenv(name, "made-up-key")
    assert run_tests("", "import os\nassert 'made-up-key' not in os.environ.values()", 30)[0]
