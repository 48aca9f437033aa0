"""How much of the runtime a reader meets on the way through the simplest call."""

import inspect
import sys
from pathlib import Path

from steploop import engine
from support.graphs import graph

ENGINE = Path(engine.__file__).parent


def functions_called_by(action):
    """The file and name of each of our functions, comprehensions included."""
    called = set()

    def note(frame, event, _):
        file = Path(frame.f_code.co_filename)
        if event == "call" and file.is_relative_to(ENGINE):
            called.add((file.relative_to(ENGINE).as_posix(), frame.f_code.co_qualname))

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return called


def test_two_nodes_run_through_few_files_and_functions():
    app = graph("^>a a>b").compile()
    called = functions_called_by(lambda: app.invoke({"n": 0}))
    assert {file for file, _ in called} == {
        *("compiled.py", "config.py", "structure/state.py", "structure/routing.py"),
        *("running/loop.py", "running/run.py", "running/task.py", "running/driver.py"),
    }
    assert len(called) <= 30, sorted(called)


def test_a_node_starts_few_frames_deep():
    def depth(state):
        frames = [each for each in inspect.stack(0) if Path(each.filename).is_relative_to(ENGINE)]
        return {"n": len(frames)}

    assert graph("^>a", a=depth).compile().invoke({})["n"] <= 7
