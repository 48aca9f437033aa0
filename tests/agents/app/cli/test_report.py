"""report, history and graph."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from steploop.agents.app.cli.arguments import GRAPHS
from steploop.agents.app.cli.main import main
from steploop.engine import JsonFileSaver, SqliteSaver
from support.reports import CONFIG, busy_graph, forked_thread

USERS_GRAPH = """
from typing import TypedDict
from steploop.engine import START, StateGraph
print("noise")
class State(TypedDict):
    x: int
builder = StateGraph(State).add_node("mine", lambda state: {}).add_edge(START, "mine")
graph = builder.compile()
def make():
    return graph
number = 3
"""


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("STEPLOOP_MODEL", "STEPLOOP_DEBUG"):
        monkeypatch.delenv(name, raising=False)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_the_demo_ends_with_the_path_of_its_report(cli):
    printed = cli("demo --trials 2 --json")
    path = Path(printed.err.splitlines()[-1].removeprefix("Report: "))
    assert len(json.loads(printed.out)["trials"]) == 2
    assert "2 of 2" in (page := path.read_text(encoding="utf-8"))
    shutil.copy("steploop-demo/campaign.jsonl", "sent.txt")
    assert json.loads(cli("report sent.txt -o out/r.html --json").out)["bytes"] == len(
        page.encode()
    )
    assert Path("out/r.html").read_text(encoding="utf-8") == page


@pytest.mark.parametrize("source", ["threads", "threads/t.jsonl", "threads#1.db"])
def test_history_agrees_with_the_graph_on_every_kind_of_source(cli, source):
    with SqliteSaver(source) if source.endswith(".db") else JsonFileSaver("threads") as saver:
        graph = forked_thread(saver)
        for snapshot in graph.get_state_history(CONFIG):
            checkpoint = snapshot.config["configurable"]["checkpoint_id"]
            state = json.loads(cli(f"history {source} --checkpoint {checkpoint} --json").out)
            assert state == snapshot.values
    steps = json.loads(cli(f"history {source} --json").out)
    assert [step["node"] for step in steps].count("work") == 3
    assert steps[-1]["changes"] == [{"key": "approved", "how": "set", "value": "no"}]
    assert 'approved: "no"' in cli(f"history {source} --step {steps[-1]['step']}").out
    listing = cli(f"history {source}").out
    assert len(listing.splitlines()) == len(steps) + 1 and "[retried 2×]" in listing
    assert Path(cli(f"report {source}").out.strip()).name == "report-t.html"


def test_several_threads_need_a_name_and_escapes_never_reach_the_terminal(cli):
    for thread in ("one", "two"):
        config = {"configurable": {"thread_id": thread}}
        busy_graph(JsonFileSaver("d")).invoke({"log": [f"\x1b[31m\x9b{thread}"]}, config)
    assert "--thread one of 'one', 'two'" in cli("history d", 2).err
    assert "no thread 'three'" in cli("report d --thread three", 2).err
    printed = cli("history d --thread two").out + cli("history d --thread two --step 0").out
    assert "two" in printed and not {"\x1b", "\x9b"} & set(printed)


def test_bad_input_is_explained_and_changes_nothing(cli):
    forked_thread(JsonFileSaver("d"))
    Path("notes.txt").write_text("mine", encoding="utf-8")
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    Path("torn.db").write_bytes(b"SQLite format 3\0 and no more")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line, words in {
        "report missing": "no such file or folder",
        "report .": "no thread here",
        "report notes.txt": "not a journal",
        "history other.db": "holds no threads",
        "history torn.db": "torn.db: SQLite cannot read it",
        "report d -o d/t.jsonl": "would replace saved data",
        "report d -o notes.txt": "would replace saved data",
        "report d -o d": "cannot be written",
        "history d --step 99": "no finished step 99",
        "history d --checkpoint 1": "no checkpoint 1",
    }.items():
        assert words in cli(line, 2).err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("name", GRAPHS)
def test_each_built_in_agent_is_drawn(cli, name):
    shape = json.loads(cli(f"graph {name} --json").out)
    assert shape["mermaid"] == cli(f"graph {name}").out
    assert len(shape["nodes"]) >= 4
    assert {edge["target"] for edge in shape["edges"]} == {*shape["nodes"]} - {"__start__"}


def test_a_users_graph_is_drawn_from_a_module_or_a_file(cli):
    for name in ("drawn_by_a_test.py", "code.py"):
        Path(name).write_text(USERS_GRAPH, encoding="utf-8")
    for target in ("drawn_by_a_test:graph", "code.py:builder", "code.py:make"):
        flowchart = cli(f"graph {target}").out
        assert flowchart.startswith("graph TD\n") and "__start__ --> mine" in flowchart
    assert "StateGraph" in cli("graph code.py:number", 2).err
    assert "'absent'" in cli("graph code.py:absent", 2).err
    assert "No module named" in cli("graph nowhere:graph", 2).err
    assert "MODULE:NAME" in cli("graph nonsense", 2).err


def test_history_fits_a_terminal_and_gives_a_pipe_whole_lines(cli, monkeypatch):
    busy_graph(JsonFileSaver("d")).invoke({"log": ["long " * 30 + "end"]}, CONFIG)
    assert "long end" in cli("history d").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "72")
    assert max(map(len, cli("history d").out.splitlines())) == 72


def test_history_names_each_value_and_marks_what_it_leaves_out(cli):
    entry = {"id": 7, "solvent": "water", "long": "x" * 300} | dict.fromkeys("abcdefgh", 0)
    busy_graph(JsonFileSaver("d")).invoke({"log": [entry]}, CONFIG)
    listing = cli("history d").out
    assert "{id=7, solvent=water, long=xx" in listing and "x…, a=0" in listing
    assert "g=0, …}" in listing
