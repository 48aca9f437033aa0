"""Random chats through nested graphs that fail, retry and ask, for steploop or LangGraph.

Each graph is a chain, so the exact order of every stream can be compared.
"""

import random
from collections import Counter
from typing import Annotated, TypedDict

from support.graphs import THREAD

KINDS = ["say", "say", "silent", "custom", "fail", "retry", "ask", "ask twice", "edit"]


def node(api, name, kind, calls):
    def run(state):
        calls[name] += 1
        if kind in ("fail", "retry") and calls[name] % 2:
            raise ConnectionError(name)
        if kind == "custom":
            api.get_stream_writer()(name)
        asked = {"ask": [name], "ask twice": [name, f"{name} again"]}.get(kind, [])
        text = " ".join([name, str(len(state["messages"])), *map(api.interrupt, asked)])
        if kind == "silent":
            return {}
        edited = state["messages"][0].id if kind == "edit" else None
        return {"messages": [api.AIMessage(text, id=edited)]}

    return run


def build(api, rng, calls, prefix="", **options):
    builder = api.StateGraph(TypedDict("Chat", {"messages": Annotated[list, api.add_messages]}))
    names = [prefix + letter for letter in rng.sample("abcd", rng.randint(1, 3))]
    for previous, name in zip([api.START, *names], names, strict=False):
        kind = rng.choice(KINDS + ["subgraph"] * 4 * (len(prefix) < 2))
        if kind == "subgraph":
            builder.add_node(name, caller_of(build(api, rng, calls, name)))
        else:
            retry = api.RetryPolicy(initial_interval=0, jitter=False) if kind == "retry" else None
            builder.add_node(name, node(api, name, kind, calls), retry_policy=retry)
        builder.add_edge(previous, name)
    for when in ("interrupt_before", "interrupt_after"):
        if rng.random() < 0.15:
            options[when] = [rng.choice(names)]
    return builder.compile(**options)


def caller_of(subgraph):
    return lambda state: {"messages": [("ai", subgraph.invoke(state)["messages"][-1].content)]}


def plain(value):
    """Without the ids of messages, questions and tasks."""
    if isinstance(value, dict):
        return value.get("langgraph_node") or {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return value.partition(":")[0]
    return getattr(value, "content", None) or getattr(value, "value", value)


def without_ids(chunk):
    """A chunk of the modes tasks, checkpoints and debug, as far as both runtimes can agree."""
    if isinstance(chunk, tuple):
        return [plain(chunk[:-1]), without_ids(chunk[-1])]
    if "payload" in chunk:
        return [chunk["step"], chunk["type"], without_ids(chunk["payload"])]
    kept = {key: plain(chunk[key]) for key in ("name", "input", "result", "next") if key in chunk}
    if "values" in chunk:
        about = chunk["metadata"]["source"], chunk["metadata"]["step"], bool(chunk["parent_config"])
        return [sorted(chunk), kept, plain(chunk["values"]), about]
    asked = [each["value"] for each in chunk.get("interrupts", ())]
    return [sorted(chunk), kept, asked, chunk.get("triggers"), repr(chunk.get("error"))]


def play_debug_modes(api, seed):
    """Stream one graph's tasks and checkpoints, through its pauses and failures."""
    rng, seen = random.Random(seed), []
    app = build(api, rng, Counter(), checkpointer=api.InMemorySaver())
    input = {"messages": [("user", "first")]}
    for turn in range(4):
        modes = rng.sample(["tasks", "checkpoints", "debug"], rng.randint(1, 2))
        try:
            for chunk in app.stream(input, THREAD, stream_mode=modes, subgraphs=seed % 2 == 1):
                seen.append(without_ids(chunk))
        except ConnectionError as error:
            seen.append(str(error))
        answers = {each.id: f"answer {turn}" for each in app.get_state(THREAD).interrupts}
        input = api.Command(resume=answers) if answers else None
    return seen


def play(api, seed):
    """Use one graph in a random way, and return all that was observed."""
    rng, calls, seen = random.Random(seed), Counter(), []
    app = build(api, rng, calls, checkpointer=api.InMemorySaver())

    def run(input):
        """Return the ids of the questions that it stopped at."""
        modes, asked = ["updates", rng.choice(["values", "custom", "messages"])], []
        try:
            for chunk in app.stream(input, THREAD, stream_mode=modes, subgraphs=rng.random() < 0.5):
                seen.append(plain(chunk))
                if chunk[-2] == "updates":
                    asked = [question.id for question in chunk[-1].get("__interrupt__", ())]
        except ConnectionError as error:
            seen.append(str(error))
        return asked

    waiting = run({"messages": [("user", "first")]})
    for turn in range(5):
        move = rng.choice(["go on"] * 5 + ["input", "edit"])
        if move == "edit":
            app.update_state(THREAD, {"messages": [("user", "edit")]})
            waiting = []
        elif move == "input":
            waiting = run({"messages": [("user", "more")]})
        else:
            # By id: LangGraph can give a bare answer to a second question in a subgraph as well.
            answers = dict.fromkeys(waiting, f"answer {turn}")
            waiting = run(api.Command(resume=answers) if answers else None)
        seen.append([plain(app.get_state(THREAD).values), dict(calls)])
    return seen
