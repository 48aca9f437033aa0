"""A resumed call of a `@task` gets its own result, in whatever order the calls come."""

import asyncio
import random
from collections import deque
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import date
from itertools import count

import pytest
from pydantic import BaseModel

from steploop.engine import (
    Command,
    HumanMessage,
    InMemorySaver,
    RetryPolicy,
    entrypoint,
    interrupt,
    task,
)
from steploop.engine.running.digests import digest_of
from steploop.engine.running.matching import CallMatcher

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["pause", "retry"])
@pytest.mark.parametrize("shape", ["chains", "workers"])
@pytest.mark.parametrize("seed", range(10))
def test_concurrent_chains_keep_their_own_results(seed, shape, how):
    rng, ran, tickets, seen = random.Random(seed), [], count(), []

    async def dawdle():
        for _ in range(rng.randrange(8)):
            await asyncio.sleep(0)

    @task
    async def step(text):
        ran.append(text)
        await dawdle()
        return text + "+"

    @task
    async def ticket():
        return next(tickets)

    async def work(items, results):
        await dawdle()
        while items:
            item = items.pop()
            results[item] = await step(await step(item)), await ticket()

    retries = RetryPolicy(initial_interval=0, jitter=False)

    @entrypoint(checkpointer=InMemorySaver(), retry_policy=retries)
    async def flow(names):
        results = {}
        queues = [[name] for name in names] if shape == "chains" else [list(names)] * 2
        await asyncio.gather(*(work(items, results) for items in queues))
        seen.append(results)
        if how == "retry" and len(seen) == 1:
            raise ConnectionError
        interrupt("?")

    asyncio.run(flow.ainvoke("abcd", THREAD))
    asyncio.run(flow.ainvoke(Command(resume=0), THREAD))
    assert all(results == seen[0] for results in seen) and len(seen) > 1
    assert [seen[0][name][0] for name in "abcd"] == ["a++", "b++", "c++", "d++"]
    assert len(ran) == 8


def test_a_chain_that_had_not_begun_does_not_get_anothers_answer():
    orders = [["b"], ["a", "b"]]

    @task
    async def ask(name):
        return interrupt(name) if name == "b+" else name + "+"

    async def chain(name):
        return name, await ask(await ask(name))

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        return dict(await asyncio.gather(*map(chain, orders.pop(0))))

    asyncio.run(flow.ainvoke(0, THREAD))
    with pytest.warns(UserWarning, match="runs as a new call"):
        result = asyncio.run(flow.ainvoke(Command(resume="yes"), THREAD))
    assert result == {"a": "a++", "b": "yes"}


@pytest.mark.filterwarnings("ignore:.*other arguments")
@pytest.mark.parametrize("seed", range(20))
def test_chains_that_fail_midway_finish_each_call_once(seed):
    rng, ran = random.Random(seed), []

    async def dawdle():
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)

    @task
    async def step(text):
        await dawdle()
        if rng.random() < 0.2:
            raise KeyError
        ran.append(text)
        return text + "+"

    async def chain(text):
        for _ in range(3):
            await dawdle()
            text = await step(text)
        return text

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(names):
        return await asyncio.gather(*map(chain, names))

    result = None
    for input in ["abcd", *[None] * 30]:
        with suppress(KeyError):
            result = result or asyncio.run(flow.ainvoke(input, THREAD))
    assert result == ["a+++", "b+++", "c+++", "d+++"] and len(ran) == 12


def calling_in_order(before, after):
    """Call a task for each of `before`, pause, and on resuming call it for each of `after`."""
    orders, ran = [before, after], []

    @task
    def upper(text):
        ran.append(text)
        return text.upper()

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return "".join(upper(text).result() for text in orders.pop(0)) + interrupt("?")

    flow.invoke(0, THREAD)
    return flow.invoke(Command(resume=""), THREAD), "".join(ran)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "before, after, result, ran, warns",
    [
        ("abc", "cab", "CAB", "abc", False),  # as with as_completed
        ("aa", "aaa", "AAA", "aaa", False),
        ("ab", "ax", "AB", "ab", True),  # an argument from the clock repeats no side effect
    ],
)
def test_the_callers_own_calls_go_by_arguments_and_then_by_order(before, after, result, ran, warns):
    with pytest.warns(UserWarning, match="other arguments") if warns else nullcontext():
        assert calling_in_order(before, after) == (result, ran)


def test_a_result_that_went_to_the_wrong_call_stops_the_run():
    with (
        pytest.warns(UserWarning),
        pytest.raises(RuntimeError, match="'upper' come in another order"),
    ):
        calling_in_order("b", "ab")


def test_a_journal_without_digests_resumes_by_order(monkeypatch):
    ran = []
    inner = task(name="inner")(lambda n: ran.append(n) or n)
    outer = task(name="p1")(lambda n: inner(n).result() + interrupt("?"))

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return inner(1).result(), outer(2).result()

    with monkeypatch.context() as old:
        old.setattr(CallMatcher, "slot_for", lambda _, chain, n, title, digest: f"p{n}-{title}")
        flow.invoke(0, THREAD)
    assert flow.invoke(Command(resume=10), THREAD) == (1, 12) and ran == [1, 2]


@dataclass
class Point:
    x: int


class Order(BaseModel):
    item: str


def test_a_digest_depends_on_the_data_alone():
    def digests(message_id):
        circle = []
        circle.append(circle)
        values = [1, "1", 10**5000, Point(1), Point(2), Order(item="a"), Order(item="b"), circle]
        values += [date(2020, 1, 1), date(2020, 1, 2), {"a": 1}, {"a": 2}, {1, 2}, object(), Order]
        values += [deque([1]), deque([2]), range(1), range(2), 1j, 2j, bytearray(1), bytearray(2)]
        values += [HumanMessage("a", id=message_id), HumanMessage("b", id=message_id)]
        return [digest_of((value,), {}) for value in values]

    assert digests("one") == digests("another")
    assert len(set(digests("one"))) == len(digests("one"))


def test_a_digest_looks_into_each_object_once():
    looks = []

    class Town(dict):
        def items(self):
            looks.append(self["name"])
            return super().items()

    towns = [Town(name=n, roads=[]) for n in range(6)]
    for town in towns:
        town["roads"] += towns
    digest_of((towns,), {})
    assert sorted(looks) == list(range(6))


def test_a_digest_is_the_same_for_shared_parts_and_for_their_copies():
    part = {"a": [1], "b": 2}
    assert digest_of((part, part), {}) == digest_of(({"b": 2, "a": [1]}, dict(part)), {})
