"""Random graphs and random uses of them, written against either steploop or LangGraph."""

import asyncio
import operator
import random
from typing import Annotated, TypedDict


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    last: str
    item: int


def build(api, seed, pauses=True):
    """A builder, its breakpoints and whether it has a join. Nodes depend only on their input."""
    rng = random.Random(seed)
    names = rng.sample("abcdefg", rng.randint(2, 6))
    graph = api.StateGraph(State)

    def some_targets(salt, state, sends):
        chance = random.Random(f"{seed} {salt} {len(state.get('log', ()))} {state.get('item')}")
        if len(state.get("log", ())) > 6 or "log" not in state:
            return []
        picked = chance.sample(names, chance.randint(0, 2))
        if sends and chance.random() < 0.4:
            picked += [api.Send(chance.choice(names), {"item": i}) for i in range(2)]
        return picked

    def node(name, kind):
        def run(state):
            update = {"log": [f"{name}{state.get('item', '')}:{state.get('total')}"], "total": 1}
            if kind == "silent":
                return None
            if kind == "last":
                update["last"] = name
            if kind == "ask":
                update["log"].append(api.interrupt(name))
            if kind == "jump":
                return api.Command(update=update, goto=some_targets(name, state, True))
            return update

        return run

    def router(name):
        return lambda state: some_targets(f"after {name}", state, True) or api.END

    kinds = ["plain"] * 4 + ["silent", "last", "jump"] + ["ask"] * pauses
    for name in names:
        graph.add_node(name, node(name, rng.choice(kinds)), defer=rng.random() < 0.15)
    for name in rng.sample(names, rng.randint(1, 2)):
        graph.add_edge(api.START, name)
    for index, name in enumerate(names):
        for later in names[index + 1 :]:
            if rng.random() < 0.3:
                graph.add_edge(name, later)
        if rng.random() < 0.3:
            graph.add_conditional_edges(name, router(name))
    if has_join := len(names) > 2 and rng.random() < 0.4:
        *sources, target = rng.sample(names, 3)
        graph.add_edge(sources, target)
    breaks = {
        when: [rng.choice(names)]
        for when in ("interrupt_before", "interrupt_after")
        if pauses and rng.random() < 0.2
    }
    return graph, breaks, has_join


def plain(value):
    """Interrupts as their questions, whose order and ids are no part of the contract."""
    if isinstance(value, dict):
        return {
            key: sorted(each.value for each in item) if key == "__interrupt__" else plain(item)
            for key, item in value.items()
        }
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def describe(snapshot):
    asked = sorted(each.value for each in snapshot.interrupts)
    about = snapshot.metadata
    return [snapshot.values, snapshot.next, asked, about["step"], about["source"]]


def play(api, seed, saver, use_async=False):
    """Use one graph in a random way, and return all that was observed."""
    rng = random.Random(f"play {seed}")
    graph, breaks, has_join = build(api, seed)
    app = graph.compile(checkpointer=saver, **breaks)
    config = {"configurable": {"thread_id": str(seed)}, "recursion_limit": 200}
    seen = []

    async def collect(chunks):
        return [chunk async for chunk in chunks]

    def run(input, where=config):
        modes = rng.choice([None, "values", "updates"])
        if modes is None:
            call = app.ainvoke if use_async else app.invoke
            result = call(input, where)
            return plain(asyncio.run(result) if use_async else result)
        if use_async:
            chunks = asyncio.run(collect(app.astream(input, where, stream_mode=modes)))
        else:
            chunks = list(app.stream(input, where, stream_mode=modes))
        if modes == "updates":  # parallel tasks end in any order
            return sorted(map(repr, plain(chunks)))
        return [plain(chunk) for chunk in chunks if "__interrupt__" not in chunk]

    try:
        seen.append(run({"log": ["in"]}))
        for turn in range(5):
            state = app.get_state(config)
            seen.append(describe(state))
            move = rng.choice(["go on"] * 4 + ["input", "update", "replay"])
            if move == "input":
                seen.append(run({"log": [f"in{turn}"]}))
            elif move == "update":
                app.update_state(config, {"total": 100}, as_node=rng.choice(sorted(graph.nodes)))
            elif move == "replay":
                past = rng.choice(list(app.get_state_history(config))[1:])
                seen.append(run(None, past.config | {"recursion_limit": 200}))
            elif state.interrupts:
                answers = {each.id: f"{each.value}!" for each in state.interrupts}
                seen.append(run(api.Command(resume=answers)))
            else:
                seen.append(run(None))
        # LangGraph's history can list a join's target at a step where it never ran.
        depth = 1 if has_join else 2
        seen.append([describe(state)[:depth] for state in app.get_state_history(config)])
    except (api.InvalidUpdateError, api.GraphRecursionError) as error:
        seen.append(type(error).__name__)
    return seen
