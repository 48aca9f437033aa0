"""The rows of runtime.py that concern a service: long threads, and many at once, on each saver."""

import asyncio
import copy
import os
import resource
import sqlite3
import threading
import time
from contextlib import contextmanager
from itertools import chain
from statistics import median
from typing import Annotated, TypedDict

POSTGRES = os.environ.get("STEPLOOP_TEST_POSTGRES")
SAVERS = ["memory", "json", "sqlite", *(["postgres"] if POSTGRES else [])]
CONFIG = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10**6}


def cpu(action):
    started = time.process_time()
    action()
    return time.process_time() - started


def text(number):
    return f"{number:05d}" + os.urandom(248).hex()[:495]


@contextmanager
def savers(name, kind, folder):
    """Gives a function that makes a new saver on one store. SQLite is LangGraph's only file."""
    if kind != "postgres":
        yield (ours if name == "steploop" else langgraphs)(kind, folder)
        return
    import psycopg

    schema = f"bench_{os.getpid()}"
    url = psycopg.conninfo.make_conninfo(POSTGRES, options=f"-c search_path={schema}")
    with psycopg.connect(POSTGRES, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        try:
            yield (ours if name == "steploop" else langgraphs)(kind, url)
        finally:
            admin.execute(f"DROP SCHEMA {schema} CASCADE")


def ours(kind, place):
    from steploop import engine

    memory = engine.InMemorySaver()
    return {
        "memory": lambda: copy.deepcopy(memory) if memory.list_threads() else memory,
        "json": lambda: engine.JsonFileSaver(place),
        "sqlite": lambda: engine.SqliteSaver(os.path.join(place, "db")),
        "postgres": lambda: engine.PostgresSaver(place),
    }[kind]


def langgraphs(kind, place):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    def postgres():
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver

        saver = PostgresSaver(psycopg.connect(place, autocommit=True))
        saver.setup()
        return saver

    def sqlite():
        return SqliteSaver(sqlite3.connect(os.path.join(place, "db"), check_same_thread=False))

    return {"memory": InMemorySaver, "json": sqlite, "sqlite": sqlite, "postgres": postgres}[kind]


def chat(api, saver):
    def reply(state):
        return {"messages": [api.AIMessage(text(len(state["messages"])))]}

    graph = api.StateGraph(api.MessagesState).add_node(reply).add_edge(api.START, "reply")
    return graph.compile(checkpointer=saver)


def turn(api, new_saver):
    """The mean of ten turns, so that the garbage collector's share is counted."""
    app = chat(api, new_saver())
    past = [("ai" if number % 2 else "user", text(number)) for number in range(3999)]
    app.invoke({"messages": past}, CONFIG)

    def take(turns):
        for _ in range(turns):
            app.invoke({"messages": [("user", text(0))]}, CONFIG, durability="sync")

    take(1)
    return {"turn": cpu(lambda: take(10)) / 10}


def fresh(api, new_saver):
    """The median of 21 new savers' turns, on threads that are a little older each time."""

    class State(TypedDict):
        n: int
        left: int

    def tick(state):
        return {"n": state["n"] + 1, "left": state["left"] - 1}

    graph = api.StateGraph(State).add_node(tick).add_edge(api.START, "tick")
    graph.add_conditional_edges("tick", lambda state: "tick" if state["left"] else api.END)
    first, figures = graph.compile(checkpointer=new_saver()), {}
    for key, steps in {"young": 200, "old": 20_000}.items():
        config, times = CONFIG | {"configurable": {"thread_id": key}}, []
        first.invoke({"n": 0, "left": steps}, config, durability="exit")
        for _ in range(21):
            with new_saver() as saver:
                app = graph.compile(checkpointer=saver)
                app.invoke({"n": 0, "left": 1}, {"thread_id": f"other {len(times)}"})  # connects
                times.append(cpu(lambda: app.invoke({"left": 1}, config)))  # noqa: B023
            if isinstance(saver, api.InMemorySaver):  # that was a copy
                first.invoke({"left": 1}, config)
        figures[key] = median(times)
    return figures


def crowd(api, new_saver, runs=1000):
    """Every run waits in its node until all the others are there too."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    everyone, figures = asyncio.Barrier(runs), {}

    async def wait(state):
        if await everyone.wait() == 0:
            figures.update(files=len(os.listdir("/dev/fd")), threads=threading.active_count())

    graph = api.StateGraph(api.MessagesState).add_node(wait).add_edge(api.START, "wait")
    app = graph.compile(checkpointer=new_saver())

    async def main():
        calls = [app.ainvoke({"messages": "Hi"}, {"thread_id": each}) for each in range(runs)]
        await asyncio.gather(*calls)

    seconds = cpu(lambda: asyncio.run(main()))
    return {"crowd": seconds, **figures}


def delta_disk(api, name, folder, steps=1000):
    """The bytes of runtime.py's chat, with LangGraph's DeltaChannel at its default settings."""
    reducer = api.add_messages
    if name == "langgraph":
        from langgraph.channels.delta import DeltaChannel

        reducer = DeltaChannel(lambda old, writes: api.add_messages(old, [*chain(*writes)]))

    class State(TypedDict):
        messages: Annotated[list, reducer]
        n: int

    def tick(state):
        return {"n": state["n"] + 1, "messages": [api.AIMessage(text(state["n"]))]}

    graph = api.StateGraph(State).add_node(tick).add_edge(api.START, "tick")
    graph.add_conditional_edges("tick", lambda state: "tick" if state["n"] < steps else api.END)
    figures = {}
    for kind in ("json", "sqlite"):
        os.mkdir(place := os.path.join(folder, kind))
        with savers(name, kind, place) as new_saver:
            app = graph.compile(checkpointer=new_saver())
            assert len(app.invoke({"n": 0}, CONFIG, durability="sync")["messages"]) == steps
        if connection := getattr(app.checkpointer, "conn", None):
            connection.close()  # which empties its write-ahead log
        figures[f"delta {kind}"] = sum(file.stat().st_size for file in os.scandir(place))
    return figures


ROWS = [
    ("turn", "One more turn at 4,000 messages", "ms"),
    ("young", "A new saver's turn after 200 steps", "ms"),
    ("old", "The same after 20,000 steps", "ms"),
    ("crowd", "1,000 concurrent runs", "ms"),
    ("files", "Open descriptors while all are running", ""),
    ("threads", "OS threads while all are running", ""),
    ("delta", "Disk after 1,000 messages, against DeltaChannel", "MB"),
]
