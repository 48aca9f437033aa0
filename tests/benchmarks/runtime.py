"""The runtime's CPU time beside LangGraph's and Burr's: python tests/benchmarks/runtime.py

Each measurement runs in a process of its own, the libraries take turns, and the best of --repeats
rounds counts. The journals go to --dir, which should be on a real disk.
Name rows to run only those, as in `turn:sqlite` or `turn`. STEPLOOP_TEST_POSTGRES adds PostgreSQL.
"""

import argparse
import compileall
import json
import operator
import os
import sqlite3
import subprocess
import sys
import tempfile
import tracemalloc
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, TypedDict

import long_threads
from long_threads import CONFIG, SAVERS, cpu, text

IMPORTS = {
    "steploop": "from steploop.engine import StateGraph",
    "langgraph": "from langgraph.graph import StateGraph",
    "burr": "from burr.core import ApplicationBuilder",
}


def library(name):
    if name == "steploop":
        from steploop import engine

        return SimpleNamespace(
            **{name: getattr(engine, name) for name in engine.__all__}, on_disk=engine.JsonFileSaver
        )
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
    from langgraph.types import Send

    def on_disk(folder):
        return SqliteSaver(sqlite3.connect(Path(folder, "db"), check_same_thread=False))

    names = (AIMessage, MessagesState, Send, StateGraph, on_disk)
    return SimpleNamespace(
        START=START, END=END, add_messages=add_messages, **{each.__name__: each for each in names}
    )


def loop(api, steps, saver=None, chat=False):
    class State(api.MessagesState if chat else TypedDict):
        n: int

    def tick(state):
        said = {"messages": [api.AIMessage(text(state["n"]))]} if chat else {}
        return {"n": state["n"] + 1, **said}

    graph = api.StateGraph(State).add_node("tick", tick).add_edge(api.START, "tick")
    graph.add_conditional_edges("tick", lambda state: "tick" if state["n"] < steps else api.END)
    return graph.compile(checkpointer=saver)


def burr_loop(steps, folder=None, chat=False):
    from burr.core import ApplicationBuilder, action, default, expr
    from burr.core.persistence import SQLitePersister

    @action(reads=["n", "messages"], writes=["n", "messages"])
    def tick(state):
        state = state.update(n=state["n"] + 1)
        return state.append(messages={"role": "ai", "content": text(state["n"])}) if chat else state

    @action(reads=[], writes=[])
    def done(state):
        return state

    builder = ApplicationBuilder().with_actions(tick=tick, done=done).with_entrypoint("tick")
    builder.with_transitions(("tick", "tick", expr(f"n < {steps}")), ("tick", "done", default))
    builder.with_state(n=0, messages=[]).with_identifiers(app_id="bench", partition_key="bench")
    if folder:
        persister = SQLitePersister(str(Path(folder, "db")))
        persister.initialize()
        builder.with_state_persister(persister)
    return builder.build()


def run_loop(name, steps, folder=None, chat=False):
    """CPU seconds for each step."""
    if name == "burr":
        app = burr_loop(steps, folder, chat)
        return cpu(lambda: app.run(halt_after=["done"])) / steps
    api = library(name)
    app = loop(api, steps, folder and api.on_disk(folder), chat)
    options = {"durability": "sync"} if folder else {}
    return cpu(lambda: app.invoke({"n": 0}, CONFIG, **options)) / steps


def reopen(name, folder, steps):
    if name == "burr":
        from burr.core.persistence import SQLitePersister

        state = SQLitePersister(str(Path(folder, "db"))).load("bench", "bench")["state"]
    else:
        api = library(name)
        state = loop(api, steps, api.on_disk(folder), chat=True).get_state(CONFIG).values
    assert len(state["messages"]) == steps


def measure_step(name, folder):
    return {"step": run_loop(name, 5000)}


def measure_durable(name, folder):
    figures = {"durable": run_loop(name, 2000, folder)}
    if name == "steploop":  # no durable step can cost less than this
        lines = Path(folder, "bench.jsonl").read_bytes().splitlines(keepends=True)
        figures["sync"] = cpu(lambda: write_and_sync(lines, Path(folder, "copy"))) / len(lines)
    return figures


def write_and_sync(lines, path):
    with open(path, "ab", buffering=0) as file:
        for line in lines:
            file.write(line)
            getattr(os, "fdatasync", os.fsync)(file.fileno())


def measure_fan_out(name, folder):
    api = library(name)

    class State(TypedDict):
        results: Annotated[list, operator.add]

    graph = api.StateGraph(State).add_node("work", lambda item: {"results": [item["i"]]})
    sends = [api.Send("work", {"i": i}) for i in range(1000)]
    app = graph.add_conditional_edges(api.START, lambda state: sends).compile()
    return {"fan_out": cpu(lambda: app.invoke({"results": []}))}


def measure_chat(name, folder, steps=1000):
    figures = {}
    if not os.listdir(folder):  # the first round writes the thread, and every round reopens it
        figures["chat_step"] = run_loop(name, steps, folder, chat=True)
        figures["disk"] = sum(path.stat().st_size for path in Path(folder).iterdir())
    else:
        small = tempfile.mkdtemp(dir=Path(folder).parent)  # so that no import is timed
        run_loop(name, 2, small, chat=True)
        reopen(name, small, 2)
        figures["first_open"] = cpu(lambda: reopen(name, folder, steps))
    seconds = min(cpu(lambda: reopen(name, folder, steps)) for _ in range(5))
    tracemalloc.start()
    reopen(name, folder, steps)
    peak = tracemalloc.get_traced_memory()[1]
    return {**figures, "reopen": seconds, "memory": peak}


def measure_long_chat(name, folder):
    return {f"long_{key}": value for key, value in measure_chat(name, folder, 10_000).items()}


def measure_delta(name, folder):
    return long_threads.delta_disk(library(name), name, folder)


def measure(work, name, folder):
    work, _, kind = work.partition(":")
    if not kind:
        return globals()[f"measure_{work}"](name, folder)
    with long_threads.savers(name, kind, folder) as new_saver:
        figures = getattr(long_threads, work)(library(name), new_saver)
    return {f"{key} {kind}": value for key, value in figures.items()}


def in_child(work, name, scratch, repeat):
    if work == "import":
        timer = "import time; t = time.process_time(); {}; print(time.process_time() - t)"
        command = [sys.executable, "-c", timer.format(IMPORTS[name])]
        return {"import": float(subprocess.check_output(command))}
    folder = Path(scratch, work, name, "kept" if "chat" in work else str(repeat))
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, __file__, "--child", work, name, folder]
    return json.loads(subprocess.check_output(command))


WORK = {
    "import": IMPORTS,
    "step": IMPORTS,
    "durable": IMPORTS,
    "fan_out": ["steploop", "langgraph"],
    "chat": IMPORTS,
    "long_chat": ["steploop"],  # the peers would write tens of gigabytes
    "delta": ["steploop", "langgraph"],
    **{f"turn:{kind}": ["steploop", "langgraph"] for kind in SAVERS},
    **{f"{work}:{kind}": ["steploop"] for work in ("fresh", "crowd") for kind in SAVERS},
}
ROWS = [
    ("import", "Import of the graph API", "ms"),
    ("step", "One step of a self-loop, no saver", "µs"),
    ("durable", "One durable step", "µs"),
    ("sync", "Only writing and syncing its line", "µs"),
    ("fan_out", "Fan-out of 1,000 Sends", "ms"),
    ("disk", "Disk after 1,000 steps that each add a 500-character message", "MB"),
    ("chat_step", "One of those steps", "µs"),
    ("first_open", "Reopening that thread in a new process", "ms"),
    ("reopen", "Reopening it again", "ms"),
    ("memory", "Peak memory of reopening it", "MB"),
    ("long_disk", "Disk after 10,000 such steps", "MB"),
    ("long_chat_step", "One of those steps", "µs"),
    ("long_first_open", "Reopening that thread in a new process", "ms"),
    ("long_reopen", "Reopening it again", "ms"),
    ("long_memory", "Peak memory of reopening it", "MB"),
    *(
        (f"{key} {kind}", f"{title}: {kind}", unit)
        for key, title, unit in long_threads.ROWS
        for kind in SAVERS
    ),
]
ONCE = ("delta", "crowd")  # what they count does not vary
DECIMALS = {"MB": 2, "": 0}
SCALE = {"": 1, "ms": 1e3, "µs": 1e6, "MB": 1e-6}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"some of {list(WORK)}; default: all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", help="default: the temporary folder")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(*args.child)))
        return
    chosen = [work for work in WORK if {work, work.partition(":")[0]} & set(args.work or WORK)]
    if not chosen:
        parser.error(f"choose from {list(WORK)}")

    # An installed package has its bytecode. A checkout may not.
    compileall.compile_dir(Path(__file__).parents[2] / "engine", quiet=1)
    best = {}
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        for repeat, work in product(range(args.repeats), chosen):
            for name in () if repeat and work.startswith(ONCE) else WORK[work]:
                for key, value in in_child(work, name, scratch, repeat).items():
                    best[key, name] = min(value, best.get((key, name), value))
    print("| Work | steploop | LangGraph | Burr | LangGraph ÷ steploop |\n|---|---|---|---|---|")
    for key, title, unit in ROWS:
        if (key, "steploop") in best:
            values = [best.get((key, name)) for name in IMPORTS]
            cells = [
                f"{v * SCALE[unit]:,.{DECIMALS.get(unit, 1)}f} {unit}".strip() if v else ""
                for v in values
            ]
            ratio = f"{values[1] / values[0]:.1f}×" if values[1] else ""
            print(f"| {title} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    main()
