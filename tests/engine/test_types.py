"""What mypy makes of programs that use the engine. It runs once, over all of them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mypy")
ROOT = Path(__file__).parents[2]

HEAD = """
import operator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypedDict, assert_type
from pydantic import BaseModel
from steploop.engine import *
from steploop.tools import ToolNode, tools_condition

class State(TypedDict):
    n: int
class Question(TypedDict):
    text: str
@dataclass
class User:
    name: str
class Order(BaseModel):
    amount: int

def count(state: State) -> State:
    return state
builder = StateGraph(State, context_schema=User).add_node(count).add_edge(START, "count")
app = builder.compile()
"""


def node(parameters, use="builder.add_node(f)"):
    return f"def f({parameters}) -> Any: ...\n{use}"


RIGHT = [
    "b: StateGraph[State] = StateGraph(State); a: CompiledStateGraph[State] = b.compile()",
    "a: CompiledStateGraph[State, None, State, State] = StateGraph(State).compile()",
    "b: StateGraph = builder; a: CompiledStateGraph = app",
    "StateGraph[State, User](State, User).add_node(count)",
    "class Mine(StateGraph[State]): ...\nMine(State).add_node(count)",
    "assert_type(app, CompiledStateGraph[State, User, State, State])",
    "app.invoke({'n': 1}, context=User('Ada')); app.batch([{'n': 1}])",
    "app.stream(None); app.astream(Command(resume=1))",
    "StateGraph(State, input_schema=Question).compile().invoke({'text': 'Why?'})",
    "StateGraph(Order).compile().invoke(Order(amount=1))",
    "StateGraph(Annotated[list[int], operator.add]).compile().invoke([1])",
    "StateGraph(MessagesState).compile().invoke({'messages': [('user', 'Hi')]})",
    node("s: State"),
    node("state: Any"),
    node("state: int", "StateGraph(int).add_node(f)"),
    node("state: Question", "StateGraph(State, Question).add_node(f).add_node('g', f, defer=True)"),
    node("state: Question"),
    node("state: User"),
    node("state: Order"),
    node("state: dict[str, Any]"),
    node("state: list[int]", "StateGraph(list[int]).add_node(f)"),
    node("state: State, runtime: Runtime[User]"),
    node("state: State, runtime: Runtime[User], config: RunnableConfig"),
    node("state: Question, config: RunnableConfig, *, store: BaseStore"),
    node("state: State, *, store: BaseStore, writer: StreamWriter"),
    node("state: State, limit: int", "builder.add_node('f', partial(f, limit=1))"),
    node("state: Question", "builder.add_sequence([count, f, ('again', count)])"),
    "async " + node("state: State"),
    "builder.add_node('a', lambda state, config: {'n': state['n'] + 1})",
    "builder.add_node('a', app).add_node(ToolNode([])).add_conditional_edges('a', tools_condition)",
]

# In each, the last line is the wrong one.
WRONG = [
    "from steploop.engine import StateGrpah",
    "import steploop.engine; steploop.engine.interupt",
    "from steploop.tools import ToolNod",
    "app.invoke({'n': 'one'})",
    "app.invoke({'m': 1})",
    "app.invoke('Hi')",
    "run = app.ainvoke({'n': 'one'})",
    "app.stream({'n': 'one'})",
    "app.astream({'n': 'one'})",
    "app.batch([{'n': 'one'}])",
    "app.with_config(tags=[]).invoke({'n': 'one'})",
    "app.invoke({'n': 1}, context='Ada')",
    "StateGraph(State, input_schema=Question).compile().invoke({'n': 1})",
    "StateGraph(MessagesState).compile().invoke({'mesages': 'Hi'})",
    "def f(state: MessagesState) -> Any: return state['messages'][-1].contnet",
    "b: StateGraph[Question] = StateGraph(State)",
    "a: CompiledStateGraph[Question] = app",
    "builder.add_node('a', count({'n': 1}))",
    "builder.add_node('a', builder)",
    node(""),
    node("state: int"),
    node("state: str", "builder.add_node('f', f)"),
    node("state: State, limit: int"),
    node("state: State, runtime: Runtime[Order]"),
    node("", "builder.add_sequence([f])"),
    "builder.add_node(count, retries=3)",
    "builder.invoke({'n': 1})",
    node("", "builder.add_conditional_edges('count', f)"),
]


def manual():
    """The examples, and each page's `python` blocks as one program."""
    for example in sorted((ROOT / "docs").rglob("*.py")):
        yield example.name, example.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
        if "Graph" in (program := "\n".join(blocks)):
            yield page.name, program


MANUAL = dict(manual())


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """For each program, the line and the text of its errors."""
    folder = tmp_path_factory.mktemp("programs")
    programs = [*(HEAD + each for each in RIGHT + WRONG), *MANUAL.values()]
    for number, program in enumerate(programs):
        (folder / f"p{number}.py").write_text(program, encoding="utf-8")
    options = ["--check-untyped-defs", "--disallow-any-generics", "--follow-imports=silent"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "."],
        cwd=folder,
        env=os.environ | {"MYPYPATH": str(ROOT / ".pkg")},
        capture_output=True,
        text=True,
    )
    assert f"checked {len(programs)} source files" in done.stdout, done
    found = {program: [] for program in programs}
    for number, line, text in re.findall(r"^p(\d+)\.py:(\d+): error: (.*)", done.stdout, re.M):
        found[programs[int(number)]].append((int(line), text))
    return found


def test_right_programs_pass(errors):
    assert {each: errors[HEAD + each] for each in RIGHT if errors[HEAD + each]} == {}


def test_wrong_programs_fail_at_the_wrong_line(errors):
    def is_caught(program):
        return {line for line, _ in errors[program]} == {program.count("\n") + 1}

    assert [each for each in WRONG if not is_caught(HEAD + each)] == []


def test_the_graphs_of_the_manual_pass(errors):
    assert "map_reduce.py" in MANUAL
    found = [(name, text) for name, program in MANUAL.items() for _, text in errors[program]]
    assert [each for each in found if re.search(r'StateGraph|Module "steploop', each[1])] == []


def test_any_number_of_type_arguments_runs_with_no_package(tmp_path):
    program = """
from steploop.engine import CompiledStateGraph, StateGraph
builder = StateGraph[dict](dict).add_node("a", dict).set_entry_point("a")
app: CompiledStateGraph[dict, None] = builder.compile()
assert app.invoke({"n": 1}) == {"n": 1}
"""
    bare = os.environ | {"PYTHONPATH": str(ROOT / ".pkg")}
    subprocess.run([sys.executable, "-S", "-c", program], env=bare, cwd=tmp_path, check=True)
