"""The loop that docs/build-the-loop.md builds, beside the real one on random graphs."""

import json
import random
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from steploop.engine import END, START, InMemorySaver, InvalidUpdateError, StateGraph
from support.graphs import THREAD
from support.random_graphs import State

CHAPTER = (Path(__file__).parents[2] / "docs" / "build-the-loop.md").read_text(encoding="utf-8")


def code_in(text, kind="python"):
    return "".join(re.findall(rf"^```{kind}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))


LOOP = code_in(CHAPTER.partition("## Try it")[0])


@pytest.fixture
def small():
    exec(LOOP, names := {})
    return SimpleNamespace(**names)


def wire(graph, seed):
    """Give either kind of graph the same random nodes, edges and routers."""
    rng = random.Random(seed)
    names = rng.sample("abcdef", rng.randint(1, 5))

    def node(name, kind):
        if kind == "silent":
            return lambda state: None
        last = {"last": name} if kind == "last" else {}
        return lambda state: {"log": [f"{name}{state['total']}"], "total": 1, **last}

    def router(name):
        def choose(state):
            chance = random.Random(f"{seed} {name} {state['log']} {state.get('last')}")
            return chance.choice([END, chance.choice(names), chance.choices(names, k=2), []])

        return choose

    for name in names:
        graph.add_node(name, node(name, rng.choice(["plain", "plain", "silent", "last"])))
    graph.add_edge(START, names[0])
    for source in (START, *names):
        for target in (*names, END):
            if rng.random() < 0.15:
                graph.add_edge(source, target)
        if rng.random() < 0.4:
            graph.add_conditional_edges(source, router(source))
    return graph


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except RecursionError:
        return "out of steps"
    except (InvalidUpdateError, ValueError):
        return "conflict"


def test_it_agrees_with_the_real_loop_on_results_limits_and_checkpoints(small, tmp_path):
    endings = Counter()
    for seed in range(150):
        rng, path = random.Random(seed), tmp_path / f"{seed}.json"
        graph = wire(small.Graph(State), seed)
        app = wire(StateGraph(State), seed).compile(InMemorySaver())
        for input in [{"log": ["in"]}, None, rng.choice([None, {"last": "me"}]), None]:
            limit = rng.randint(1, 4)
            real = outcome(app.invoke, input, THREAD | {"recursion_limit": limit})
            assert outcome(small.invoke, graph, input, path, limit) == real, seed
            saved, snapshot = json.loads(path.read_text()), app.get_state(THREAD)
            assert saved == {"state": snapshot.values, "due": sorted(snapshot.next)}, seed
            endings[real if type(real) is str else "ended"] += 1
    assert min(endings[each] for each in ("ended", "out of steps", "conflict")) > 20


def test_it_is_as_short_as_the_chapter_says():
    assert len([line for line in LOOP.splitlines() if line]) <= 85


def test_the_chapter_shows_what_is_really_narrated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code_in(CHAPTER), {})
    assert capsys.readouterr().out.endswith(code_in(CHAPTER, "text"))
