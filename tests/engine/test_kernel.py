"""The kernel stands alone, stays small, and shares its threads with the full engine."""

import ast
import inspect
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TypedDict

import pytest

from steploop import engine
from steploop.engine import START, Command, Send, interrupt, kernel
from support.graphs import THREAD, State, graph, questions

ENGINE = Path(engine.__file__).parent
KERNEL_FILES = sorted((ENGINE / "kernel").glob("*.py"))


# How much there is to read


def test_the_kernel_is_short():
    assert len(KERNEL_FILES) <= 14
    assert sum(file.read_bytes().count(b"\n") for file in KERNEL_FILES) <= 3000


def test_the_kernel_imports_only_itself_and_the_standard_library():
    for file in KERNEL_FILES:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1, file.name
            elif isinstance(node, ast.ImportFrom | ast.Import):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names, file.name


def test_its_first_page_lists_every_file():
    assert [file.name for file in KERNEL_FILES if file.name not in kernel.__doc__] == [
        "__init__.py"
    ]


def test_a_graph_with_a_saver_loads_few_modules():
    code = "import sys; from steploop.engine import StateGraph, JsonFileSaver; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len([name for name in loaded if name.startswith("steploop")]) <= 30
    assert "steploop.engine.kernel.loop" in loaded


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


def test_a_saved_pause_and_its_resume_enter_few_files(tmp_path):
    make_saver = engine.JsonFileSaver

    def build_pause_and_resume():
        app = graph("^>a", a=lambda state: {"n": interrupt("n?")}).compile(make_saver(tmp_path))
        app.invoke({}, THREAD)
        assert app.invoke(Command(resume=1), THREAD)["n"] == 1

    files = {file for file, _ in functions_called_by(build_pause_and_resume)}
    assert "kernel/loop.py" in files and len(files) <= 20, sorted(files)


def test_two_nodes_run_through_few_files_and_functions():
    app = graph("^>a a>b").compile()
    called = functions_called_by(lambda: app.invoke({"n": 0}))
    in_kernel = ("control", "state", "routing", "loop", "run", "task", "driver")
    expected = {"compiled.py", "run.py", *(f"kernel/{name}.py" for name in in_kernel)}
    assert {file for file, _ in called} == expected
    assert len(called) <= 36, sorted(called)


def test_a_node_starts_few_frames_deep():
    def depth(state):
        frames = [each for each in inspect.stack(0) if Path(each.filename).is_relative_to(ENGINE)]
        return {"n": len(frames)}

    assert graph("^>a", a=depth).compile().invoke({})["n"] <= 9


def test_every_mutation_still_applies():
    script = Path(__file__).parents[1] / "benchmarks/mutations.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert (done.stderr, done.returncode) == ("", 0)


def test_importing_the_graph_api_loads_nothing_that_only_savers_or_parallel_steps_need():
    code = "import sys; old = set(sys.modules); from steploop.engine import StateGraph; "
    code += "print(*sys.modules.keys() - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"json", "threading", "queue", "hashlib", "asyncio"}.intersection(loaded)


# Copied alone

PROGRAM = """
import operator, os, signal, sys, time
from typing import Annotated, TypedDict
from graphs import END, START, Command, JsonFileSaver, Send, StateGraph, interrupt

class State(TypedDict):
    items: list
    squares: Annotated[list, operator.add]
    verdict: str

def square(item):
    with open("calls", "a") as calls:
        print(item, file=calls)
    if item == 3 and sys.argv[1] == "start":
        while open("threads/t.jsonl").read().count('"type":"task"') < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return {"squares": [item * item]}

def approve(state):
    return {"verdict": interrupt(sum(state["squares"]))}

builder = StateGraph(State).add_node(square).add_node(approve).add_edge("square", "approve")
builder.add_conditional_edges(START, lambda state: [Send("square", n) for n in state["items"]])
app, thread = builder.compile(JsonFileSaver("threads")), {"configurable": {"thread_id": "t"}}
given = {"start": {"items": [1, 2, 3]}, "go on": None, "answer": Command(resume="fine")}
app.invoke(given[sys.argv[1]], thread)
state = app.get_state(thread)
print(state.values, state.next, [each.value for each in state.interrupts])
"""


def test_a_copy_with_no_packages_is_killed_and_resumes(tmp_path):
    shutil.copytree(ENGINE / "kernel", tmp_path / "graphs")
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(stage):
        command = [sys.executable, "-S", "-E", "program.py", stage]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    killed = run("start")
    assert abs(killed.returncode) in (9, signal.SIGTERM), killed.stderr
    state = "{'items': [1, 2, 3], 'squares': [1, 4, 9]"
    assert run("go on").stdout == f"{state}}} ('approve',) [14]\n"
    assert run("answer").stdout == f"{state}, 'verdict': 'fine'}} () []\n"
    assert sorted((tmp_path / "calls").read_text().split()) == ["1", "2", "3", "3"]


# Beside the full engine

SIDES = pytest.mark.parametrize(("first", "second"), [(kernel, engine), (engine, kernel)])
PLAIN = {"text": "é" * 50, 1: (2.5, None), "$": {float("inf"), 10**400}}


def app_of(side, folder, node):
    builder = side.StateGraph(State).add_node("a", node).add_node("b", lambda n: {"log": [n]})
    builder.add_conditional_edges(START, lambda state: ["a", Send("b", 1), Send("b", 2)])
    return builder.compile(side.JsonFileSaver(folder))


@SIDES
def test_either_side_goes_on_with_the_others_thread(first, second, tmp_path):
    def node(state):
        return {"n": interrupt("n?"), "value": state["value"] | {"more": True}}

    assert questions(app_of(first, tmp_path, node).invoke({"value": PLAIN}, THREAD)) == ["n?"]
    other = app_of(second, tmp_path, node)
    assert other.get_state(THREAD).next == ("a",)
    expected = {"n": 7, "value": PLAIN | {"more": True}, "log": [1, 2]}
    assert other.invoke(Command(resume=7), THREAD) == expected
    assert app_of(first, tmp_path, node).get_state(THREAD).values == expected


def test_the_kernel_reads_past_keyframes_and_edits(tmp_path):
    full = app_of(engine, tmp_path, lambda state: {"n": interrupt("n?")})
    for turn in range(40):
        full.invoke({"value": turn}, THREAD)
    assert "keyframe" in {record["type"] for record in full.checkpointer.records("t")}
    full.update_state(THREAD, {"value": "edited"}, as_node=START)
    alone = app_of(kernel, tmp_path, lambda state: {"n": interrupt("another?")})
    with pytest.warns(UserWarning, match="has changed"):
        result = alone.invoke(Command(resume=1), THREAD)
    assert (result["value"], questions(result)) == ("edited", ["another?"])


@SIDES
def test_their_locks_exclude_each_other(first, second, tmp_path):
    with first.JsonFileSaver(tmp_path).claim("other"), first.JsonFileSaver(tmp_path).claim("t"):
        app = app_of(second, tmp_path, lambda state: None)
        with pytest.raises(engine.ThreadBusyError):
            app.invoke({}, THREAD)
    assert app.invoke({}, THREAD)["log"] == [1, 2]


@pytest.mark.parametrize(
    ("value", "name"), [(engine.AIMessage("Hi"), "'ai'"), (date(2020, 1, 1), "'date'")]
)
def test_the_kernel_refuses_by_name_what_only_an_extra_can_read(value, name, tmp_path):
    app_of(engine, tmp_path, lambda state: None).invoke({"value": value}, THREAD)
    alone = app_of(kernel, tmp_path, lambda state: None)
    with pytest.raises(engine.JournalError, match=f"{name}, which needs the full engine"):
        alone.get_state(THREAD)
    with pytest.raises(engine.UnstorableValueError, match=type(value).__name__):
        alone.invoke({"value": value}, {"configurable": {"thread_id": "new"}})


def test_the_kernel_refuses_a_pause_inside_a_subgraph_and_a_past_checkpoint(tmp_path):
    inner = graph("^>x", x=lambda state: {"n": interrupt("n?")}).compile()
    full = app_of(engine, tmp_path, inner)
    full.invoke({}, THREAD)
    alone = app_of(kernel, tmp_path, lambda state: None)
    with pytest.raises(engine.JournalError, match="inside a subgraph"):
        alone.invoke(Command(resume=1), THREAD)
    with pytest.raises(ValueError, match="checkpoint_id needs the full engine"):
        alone.invoke(None, full.get_state(THREAD).config)
    assert full.invoke(Command(resume=1), THREAD)["n"] == 1


def test_a_graph_that_a_node_calls_pauses_its_caller(tmp_path):
    inner = kernel.StateGraph(State).add_node("x", lambda state: {"n": interrupt("n?")})
    call = inner.add_edge(START, "x").compile().invoke
    app = app_of(kernel, tmp_path, lambda state: {"n": call({})["n"]})
    assert questions(app.invoke(Command(goto="a"), THREAD)) == ["n?"]
    assert app.invoke(Command(resume=3), THREAD)["n"] == 3


@pytest.mark.parametrize("side", [kernel, engine])
def test_a_wrapper_and_a_watcher_add_a_feature(side, tmp_path):
    failures, ended = [OSError("once")], []

    def flaky(state):
        if failures:
            raise failures.pop()

    async def try_twice(task, attempt):
        try:
            await attempt()
        except OSError:
            await attempt()

    class Log(kernel.Watcher):
        async def task_ends(self, run, position, task):
            ended.append(task.name)

    app = app_of(side, tmp_path, flaky)
    app.wrappers.append(try_twice)
    app.watchers.append(Log())
    app.invoke({}, THREAD)
    assert sorted(ended) == [START, "a", "b", "b"]


@pytest.mark.parametrize("side", [kernel, engine])
def test_routers_are_asked_when_a_cache_stands_in_for_their_node(side):
    calls, kept = [], {}

    async def cache(task, attempt):
        if task.name == "a" and kept:
            task.writes, task.goto = kept["a"]
        else:
            await attempt()
            kept[task.name] = task.writes, task.goto

    builder = side.StateGraph(State).add_node("a", lambda state: calls.append("a") or {"n": 1})
    builder.add_node("b", lambda state: {"log": ["b"]}).add_edge(START, "a")
    app = builder.add_conditional_edges("a", lambda state: ["b"] * state["n"]).compile()
    app.wrappers.append(cache)
    assert app.invoke({}) == app.invoke({}) == {"n": 1, "log": ["b"]}
    assert calls == ["a"]


@pytest.mark.parametrize("side", [kernel, engine])
@pytest.mark.parametrize("written", [5, 0])
def test_routers_and_the_state_follow_the_writes_that_a_wrapper_leaves(side, written):
    async def correct(task, attempt):
        with suppress(ZeroDivisionError):  # the router's
            await attempt()
        if task.name == "a":
            task.writes = [("n", 1)]

    builder = side.StateGraph(State).add_node("a", lambda state: {"n": written})
    builder.add_node("b", lambda state: {"log": ["b"]}).add_edge(START, "a")
    app = builder.add_conditional_edges("a", lambda state: ["b"] * (1 // state["n"])).compile()
    app.wrappers.append(correct)
    assert app.invoke({}) == {"n": 1, "log": ["b"]}


@SIDES
def test_a_type_that_is_added_is_stored_by_that_graph_alone(first, second, tmp_path):
    writer, reader = (app_of(side, tmp_path, lambda state: None) for side in (first, second))
    parts = (lambda span: (span.start, span.stop), lambda ends: slice(*ends))
    writer.codec.add(slice, *parts)
    writer.invoke({"value": [slice(1, 2)]}, THREAD)
    with pytest.raises(engine.JournalError, match="added slice"):
        reader.get_state(THREAD)
    reader.codec.add(slice, *parts)
    assert reader.get_state(THREAD).values["value"] == [slice(1, 2)]
    with pytest.raises(ValueError, match="added already"):
        reader.codec.add(type("slice", (), {}), *parts)


# A new user's first hour


def test_the_example_on_its_first_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = textwrap.dedent(kernel.__doc__.partition("\n")[2].partition("\nAsync")[0])
    exec(example, names := {**vars(kernel), "TypedDict": TypedDict})
    assert names["app"].get_state(names["thread"]).values == {"text": "tea", "verdict": "yes"}


class AsyncCallable:
    async def __call__(self, state): ...


@pytest.mark.parametrize(
    "code", [None, lambda: 0, lambda state, config: 0, AsyncCallable(), AsyncCallable().__call__]
)
def test_code_that_the_kernel_cannot_call_is_refused_as_it_is_added(code):
    with pytest.raises(TypeError, match="of the state alone"):
        kernel.StateGraph(State).add_node("a", code)
    with pytest.raises(TypeError, match="of the state alone"):
        kernel.StateGraph(State).add_conditional_edges(START, code)


@pytest.mark.parametrize("code", [dict, lambda state, more=1: state, lambda *given: given[0]])
def test_any_function_that_the_state_is_enough_for_is_a_node(code):
    app = kernel.StateGraph(State).add_node("a", code).add_edge(START, "a").compile()
    assert app.invoke({"n": 1})["n"] == 1


@pytest.mark.parametrize("saver", ["threads", kernel.JsonFileSaver])
def test_what_is_no_saver_is_refused_at_once(saver):
    with pytest.raises(TypeError, match="Give a saver"):
        kernel.StateGraph(State).add_node("a", dict).add_edge(START, "a").compile(saver)


@pytest.mark.parametrize("ends", [(START, ["a", "b"]), ([], "a"), (START, print)])
def test_an_edge_needs_names_at_both_ends(ends):
    with pytest.raises(ValueError, match="to one node"):
        kernel.StateGraph(State).add_edge(*ends)


def test_a_reducers_error_names_its_key(tmp_path):
    with pytest.raises(TypeError) as raised:
        app_of(kernel, tmp_path, lambda state: {"log": "no list"}).invoke({}, THREAD)
    assert "the key 'log'" in raised.value.__notes__[0]


@pytest.mark.parametrize("part, name", [("", "graphs"), ("kernel", "kernel")])
def test_a_copys_warnings_point_at_the_users_line(part, name, tmp_path):
    shutil.copytree(ENGINE / part, tmp_path / "shop" / name)
    (tmp_path / "shop/orders.py").write_text(
        f"from .{name} import START, StateGraph\n"
        "class State(dict): n: int\n"
        "app = StateGraph(State).add_node('a', lambda state: {'m': 1}).add_edge(START, 'a')\n"
        "app.compile().invoke({'n': 0})\n"
    )
    command = [sys.executable, "-S", "-E", "-c", "import shop.orders"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "orders.py:4: UserWarning" in done.stderr
