"""A resumed call of a `@task` gets its own result, in whatever order the calls come."""

import asyncio
import gc
import random
import threading
import weakref
from array import array
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from steploop.engine import (
    AIMessage,
    Command,
    HumanMessage,
    InMemorySaver,
    InMemoryStore,
    MessagesState,
    NodeTimeoutError,
    RemainingSteps,
    ReplayError,
    RetryPolicy,
    Scratch,
    Send,
    entrypoint,
    interrupt,
    task,
)
from steploop.engine.extras.digests import Digest
from steploop.tools import ToolNode
from support.graphs import graph, questions, saved

THREAD = {"configurable": {"thread_id": "1"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["pause", "retry"])
@pytest.mark.parametrize("shape", ["pipelines", "workers"])
@pytest.mark.parametrize("seed", range(10))
def test_concurrent_coroutines_keep_their_own_results(seed, shape, how):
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
        queues = [[name] for name in names] if shape == "pipelines" else [list(names)] * 2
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


def test_a_coroutine_that_had_not_begun_does_not_get_anothers_answer():
    orders = [["b"], ["a", "b"]]

    @task
    async def ask(name):
        return interrupt(name) if name == "b+" else name + "+"

    async def pipeline(name):
        return name, await ask(await ask(name))

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        return dict(await asyncio.gather(*map(pipeline, orders.pop(0))))

    asyncio.run(flow.ainvoke(0, THREAD))
    result = asyncio.run(flow.ainvoke(Command(resume="yes"), THREAD))
    assert result == {"a": "a++", "b": "yes"}


@pytest.mark.parametrize("seed", range(20))
def test_coroutines_that_fail_midway_finish_each_call_once(seed):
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

    async def pipeline(text):
        for _ in range(3):
            await dawdle()
            text = await step(text)
        return text

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(names):
        return await asyncio.gather(*map(pipeline, names))

    result = None
    for input in ["abcd", *[None] * 30]:
        with suppress(KeyError):
            result = result or asyncio.run(flow.ainvoke(input, THREAD))
    assert result == ["a+++", "b+++", "c+++", "d+++"] and len(ran) == 12


def calling(*orders, wrap=str, **options):
    """A workflow that calls a task for each letter of the next order, and then pauses."""
    orders, ran = list(orders), []

    @task
    def upper(item):
        ran.append(getattr(item, "text", item))
        return ran[-1].upper()

    @entrypoint(checkpointer=InMemorySaver(), **options)
    def flow(_):
        return "".join(upper(wrap(text)).result() for text in orders.pop(0)) + interrupt("?")

    flow.invoke(0, THREAD)
    return flow, ran


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "before, after", [("abc", "cab"), ("aa", "aaa"), ("ab", "abx"), ("ab", "b")]
)
def test_a_call_is_known_by_its_arguments_and_by_which_of_the_equal_calls_it_is(before, after):
    flow, ran = calling(before, after)
    assert flow.invoke(Command(resume=""), THREAD) == after.upper()
    assert "".join(ran) == before + after[len(before) :]


@pytest.mark.parametrize("wrap", [str, lambda text: SimpleNamespace(text=text)])
@pytest.mark.parametrize("before, after", [("ab", "ax"), ("b", "xb")])
def test_another_call_in_the_place_of_a_saved_one_is_refused_until_the_user_goes_on(
    before, after, wrap
):
    flow, ran = calling(before, after, after, wrap=wrap, retry_policy=AT_ONCE)
    with pytest.raises(ReplayError, match=r"'upper' with other arguments .* invoke\(None"):
        flow.invoke(Command(resume=""), THREAD)
    assert "".join(ran) == before
    assert (flow.invoke(None, THREAD), "".join(ran)) == (after.upper(), before + "x")


@pytest.mark.parametrize(
    "first, second, named",
    [
        (task(name="pay")(abs), task(name="refund")(abs), "'refund' in the place .* 'pay'"),
        (task(partial(pow, 2)), task(partial(pow, 3)), "'pow' with other arguments"),
    ],
)
def test_another_task_in_the_place_of_a_saved_one_is_refused(first, second, named):
    tasks = [second, first]
    flow = entrypoint(InMemorySaver())(lambda n: (tasks.pop()(n).result(), interrupt("?")))
    flow.invoke(1, THREAD)
    with pytest.raises(ReplayError, match=named):
        flow.invoke(Command(resume=0), THREAD)


def test_after_a_retry_new_arguments_are_a_new_call():
    drafts, judge = ["good", "bad"], task(str.upper)

    @entrypoint(checkpointer=InMemorySaver(), retry_policy=AT_ONCE)
    def flow(_):
        if (verdict := judge(drafts.pop() if drafts else "good").result()) == "BAD":
            raise ValueError
        return verdict, interrupt("?"), judge("more").result()

    flow.invoke(0, THREAD)
    assert flow.invoke(Command(resume=0), THREAD) == ("GOOD", 0, "MORE")


def test_a_coroutines_changed_call_gets_no_old_result_and_is_reported():
    queues, pay = [["bob"], ["bob"], ["ada"]], task(str.upper)

    async def serve(name):
        return await pay(name)

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        return await asyncio.gather(*map(serve, queues.pop())), interrupt("?")

    asyncio.run(flow.ainvoke(0, THREAD))
    with pytest.raises(ReplayError, match="other arguments"):
        asyncio.run(flow.ainvoke(Command(resume=0), THREAD))
    assert asyncio.run(flow.ainvoke(None, THREAD)) == (["BOB"], 0)


class Row:
    """An opaque object."""

    def __init__(self, text):
        self.text = text


def test_order_settles_opaque_arguments_in_the_tasks_own_code():
    flow, ran = calling("abc", "abc", wrap=Row)
    assert (flow.invoke(Command(resume=""), THREAD), ran) == ("ABC", ["a", "b", "c"])


@pytest.mark.parametrize("saved", ["ab", "a"])
@pytest.mark.parametrize("in_threads", [False, True])
def test_concurrent_opaque_arguments_are_refused_until_the_user_goes_on(saved, in_threads):
    orders, upper = ["ba", "ba", saved], task(name="upper")(lambda row: row.text.upper())

    async def serve(text):
        return await upper(Row(text))

    def in_own_thread(text, together):
        together.wait()
        return upper(Row(text)).result()

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        texts = orders.pop()
        if not in_threads:
            return await asyncio.gather(*map(serve, texts)), interrupt("?")
        together = threading.Barrier(len(texts), timeout=60)
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(copy_context().run, in_own_thread, x, together) for x in texts]
        return [job.result() for job in jobs], interrupt("?")

    asyncio.run(flow.ainvoke(0, THREAD))
    with pytest.raises(ReplayError, match=r"'upper' .* cannot be told apart.* such as an id"):
        asyncio.run(flow.ainvoke(Command(resume=0), THREAD))
    assert asyncio.run(flow.ainvoke(None, THREAD)) == (["B", "A"], 0)


def test_a_call_that_was_cut_off_does_not_take_the_result_of_a_later_one():
    stops = [KeyboardInterrupt()]

    @task
    def upper(row):
        if row.text == "b" and stops:
            raise stops.pop()  # which leaves no record, as a crash does not
        return row.text.upper()

    @entrypoint(checkpointer=InMemorySaver())
    def flow(texts):
        futures = [upper(Row(text)) for text in texts]
        futures[-1].result()
        return [future.result() for future in futures]

    with pytest.raises(KeyboardInterrupt):
        flow.invoke("abc", THREAD)
    assert flow.invoke(None, THREAD) == ["A", "B", "C"]


@pytest.mark.parametrize("how", ["retry", "retry without a saver", "resume"])
def test_a_task_that_outlasts_its_callers_timeout_is_not_started_again(how):
    charges, attempts, called_again = [], count(), threading.Event()

    @task
    def charge(amount):
        charges.append(amount)
        return called_again.wait(60)

    saver = None if "without" in how else InMemorySaver()

    @entrypoint(saver, timeout=0.5, retry_policy=None if how == "resume" else AT_ONCE)
    async def order(amount):
        future = charge(amount)
        if next(attempts):
            await asyncio.sleep(0.02)
            called_again.set()
        return await future

    if how == "resume":
        with pytest.raises(NodeTimeoutError):
            asyncio.run(order.ainvoke(30, THREAD))
    assert asyncio.run(order.ainvoke(None if how == "resume" else 30, THREAD)) is True
    assert charges == [30]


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
        values += [
            SimpleNamespace(a=1),
            SimpleNamespace(a=2),
            array("i", [1]),
            array("i", [2]),
            Point,
        ]
        return [Digest([value]).text for value in values]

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
    Digest(towns)
    assert sorted(looks) == list(range(6))


def test_a_digest_is_the_same_for_shared_parts_and_for_their_copies():
    part = {"a": [1], "b": 2}
    assert Digest([part, part]).text == Digest([{"b": 2, "a": [1]}, dict(part)]).text


def test_an_array_counts_by_its_numbers():
    numpy = pytest.importorskip("numpy")
    one, same, other = (Digest([numpy.arange(n, n + 2000)]) for n in (0, 0, 1))
    assert one.is_exact and one.text == same.text != other.text


class Loose(BaseModel, extra="allow"):
    kind: str = "refund"


def frames():
    pandas = pytest.importorskip("pandas")
    ids = {"id": [2**60], "share": [0.5], "who": ["ada"], "on": pandas.to_datetime(["2030-01-01"])}
    changes = [{}, {"id": [2**60 + 1]}, {"who": ["bob"]}, {"more": [None]}]
    tables = [pandas.DataFrame(ids | change) for change in changes]
    return [*tables, tables[0].rename(columns={"id": "n"}), tables[0].rename({0: 1})]


@pytest.mark.parametrize(
    "make",
    [
        frames,
        lambda: [Loose(amount=5), Loose(amount=5000), Loose(total=5)],
        lambda: [HumanMessage("Hi", name="ada"), HumanMessage("Hi", name="bob")],
    ],
)
def test_all_of_an_arguments_data_counts(make):
    texts = [Digest([each]).text for each in make()]
    assert len(set(texts)) == len(texts) and texts == [Digest([each]).text for each in make()]
    assert Digest(make()).is_exact


def test_lambdas_cannot_be_told_apart_by_their_name():
    assert not Digest([lambda amount=5: amount]).is_exact


def test_a_changed_call_inside_a_tool_stops_the_run_and_is_not_told_to_the_model():
    amounts, paid = [5, 5000, 5000], []
    pay = task(name="pay")(lambda amount: paid.append(amount))

    def refund():
        """Refund the next customer."""
        pay(amounts.pop(0)).result()
        return interrupt("Tell them?")

    app = saved(graph("^>tools", MessagesState, tools=ToolNode([refund])))
    app.invoke({"messages": AIMessage(tool_calls=[{"name": "refund", "args": {}}])}, THREAD)
    with pytest.raises(ReplayError):
        app.invoke(Command(resume="yes"), THREAD)
    assert paid == [5]
    assert app.invoke(None, THREAD)["messages"][-1].text == "yes" and paid == [5, 5000]


# A coroutine's changed call, in a node that pauses again

YES = Command(resume="yes")


def going_on(app):
    return lambda input: asyncio.run(app.ainvoke(input, THREAD))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("asks_inside", [False, True])
@pytest.mark.parametrize("second", ["pay bob", "refund ada"])
def test_a_coroutines_changed_call_is_an_error_at_the_next_pause(second, asks_inside):
    orders, ran = ["pay ada", *[second] * 4], []
    tasks = {name: task(name=name)(ran.append) for name in ("pay", "refund")}

    def ask():
        return [interrupt(question) for question in "123"]

    async def serve(name, customer):
        await tasks[name](customer)
        return asks_inside and ask()

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        [answers] = await asyncio.gather(serve(*orders.pop(0).split()))
        return answers or ask()

    go = going_on(flow)
    go(0)
    with pytest.raises(ReplayError, match=rf"'{second.split()[0]}'.* call of 'pay'.*invoke\(None"):
        go(YES)
    assert (questions(go(None)), questions(go(YES)), go(YES)) == (["2"], ["3"], ["yes"] * 3)
    assert ran == ["ada", second.split()[1]]


def test_a_change_that_was_accepted_is_not_held_against_later_calls():
    names, pay = ["ada", "bob", "bob", "bob"], task(str.upper)

    async def serve(name):
        return await pay(name)

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        first = await asyncio.gather(serve(names.pop(0)))
        interrupt("1"), interrupt("2")
        return first + await asyncio.gather(serve("cy"))

    go = going_on(flow)
    go(0)
    with pytest.raises(ReplayError):
        go(YES)
    go(None)
    assert go(YES) == ["BOB", "CY"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("comes_as", ["ada", "eve"])
def test_a_coroutine_that_is_still_running_at_a_pause_is_judged_later(comes_as):
    names, paid = ["ada", None, comes_as, comes_as], []
    pay = task(name="pay")(paid.append)

    async def slow(name, has_paid):
        await (pay(name) if name else asyncio.Event().wait())
        has_paid.set()

    async def asking(has_paid):
        if len(names) == 3:
            await has_paid.wait()
        interrupt("1")
        await pay("bob")
        interrupt("2")

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        await asyncio.gather(slow(names.pop(0), has_paid := asyncio.Event()), asking(has_paid))
        return "done"

    go = going_on(flow)
    assert (questions(go(0)), questions(go(YES))) == (["1"], ["2"])
    if comes_as == "ada":
        assert (go(YES), paid) == ("done", ["ada", "bob"])
    else:
        with pytest.raises(ReplayError):
            go(YES)
        assert (go(None), paid) == ("done", ["ada", "bob", "eve"])


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, function, *arguments).result()


def test_a_threads_changed_call_is_an_error_by_the_time_that_its_node_returns():
    names, pay = ["ada", "bob", "bob", "bob"], task(str.upper)

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        receipt = in_a_thread(lambda: pay(names.pop(0)).result())
        return receipt, interrupt("1"), interrupt("2")

    flow.invoke(0, THREAD), flow.invoke(YES, THREAD)
    with pytest.raises(ReplayError):
        flow.invoke(YES, THREAD)
    assert flow.invoke(None, THREAD) == ("BOB", "yes", "yes")


def test_the_first_thread_to_call_is_not_taken_for_the_nodes_own_code():
    orders, pay = ["a", "ba"], task(str.upper)

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return [in_a_thread(lambda n: pay(n).result(), n) for n in orders.pop(0)], interrupt("?")

    flow.invoke(0, THREAD)
    assert flow.invoke(YES, THREAD) == (["B", "A"], "yes")


def test_a_background_call_that_is_not_needed_again_is_no_change():
    ran = []
    main, backup, ship = (task(name=name)(ran.append) for name in ("main", "backup", "ship"))

    async def call(function):
        await function(function.name)

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        await main("main")
        if "backup" not in ran:  # as when `main` is slow, which it never is on resuming
            await asyncio.gather(call(backup))
        interrupt("?")
        await asyncio.gather(call(ship))

    going_on(flow)(0), going_on(flow)(YES)
    assert ran == ["main", "backup", "ship"]


# An edit during a pause


def charging(wrap=int, in_subgraph=False):
    """A graph that has paused after a charge, the charges, and a function that edits its state."""
    charges = []
    charge = task(name="charge")(lambda n: charges.append(getattr(n, "text", n)) or len(charges))

    def pay(state):
        receipt = charge(wrap(state["n"])).result()
        return {"value": [receipt, interrupt("ship?"), interrupt("sure?")]}

    builder = graph("^>x x>pay", pay=pay)
    app = saved(graph("^>sub", sub=builder.compile()) if in_subgraph else builder)
    app.invoke({"n": 5}, THREAD)

    def edit(update):
        app.update_state(app.get_state(THREAD).tasks[0].state or THREAD, update)

    return app, charges, edit


@pytest.mark.parametrize("in_subgraph", [False, True])
@pytest.mark.parametrize("prunes", [False, True])
@pytest.mark.parametrize("update, charged", [({"log": ["note"]}, [5]), ({"n": 7}, [5, 7])])
def test_an_edit_keeps_the_results_of_tasks_and_lets_new_calls_run(
    update, charged, prunes, in_subgraph
):
    app, charges, edit = charging(in_subgraph=in_subgraph)
    edit(update), edit({"log": ["again"]})
    app.checkpointer.prune(["1"] * prunes)
    assert questions(app.invoke(YES, THREAD)) == ["sure?"]
    assert (app.invoke(YES, THREAD)["value"], charges) == ([len(charged), "yes", "yes"], charged)


def test_after_an_edit_order_does_not_settle_an_opaque_argument():
    app, charges, edit = charging(Row)
    edit({"n": 7})
    with pytest.warns(UserWarning, match="'charge' runs again"):
        app.invoke(YES, THREAD)
    assert (app.invoke(YES, THREAD)["value"][0], charges) == (2, [5, 7])


@pytest.mark.parametrize("queue", ["b", "ba", "cab", "ac"])
def test_an_edit_that_moves_a_send_leaves_it_its_own_results(queue):
    tickets = count()
    ticket, charge = task(name="ticket")(lambda: next(tickets)), task(lambda who: next(tickets))

    def serve(who):
        interrupt([who, ticket().result(), charge(who).result()])

    def shown(result):
        return {who: numbers for who, *numbers in questions(result)}

    builder = graph("^>x", serve=serve)
    app = saved(
        builder.add_conditional_edges("x", lambda s: [Send("serve", w) for w in s["value"]])
    )
    before = shown(app.invoke({"value": "ab"}, THREAD))
    app.update_state(THREAD, {"value": queue})
    after = shown(app.invoke(None, THREAD))
    assert all(after[who] == before[who] for who in queue if who in before)
    assert "c" not in queue or after["c"][1] >= 4


def test_an_edit_of_the_past_runs_its_tasks_again():
    app, charges, _ = charging()
    paused = app.get_state(THREAD).config
    app.invoke(YES, THREAD), app.invoke(YES, THREAD)
    app.invoke(None, app.update_state(paused, {"log": ["note"]}))
    assert charges == [5, 5]


def test_an_edit_in_the_name_of_the_paused_node_starts_its_next_turn_afresh():
    tickets = count()
    ticket = task(name="ticket")(lambda: next(tickets))
    app = saved(graph("^>a a>a", a=lambda state: interrupt(ticket().result())))
    app.invoke({"n": 0}, THREAD)
    app.update_state(THREAD, {"n": 1}, as_node="a")
    assert questions(app.invoke(None, THREAD)) == [1]


# Closures

CUSTOMERS = {"text": str, "dict": lambda name: {"name": name}, "dataclass": Point}


def closure(customer, paid):
    return lambda: paid.append(customer) or f"receipt of {customer}"


def default(customer, paid):
    return lambda of=customer: paid.append(of) or f"receipt of {of}"


def helper(customer, paid):
    inner = closure(customer, paid)
    return lambda: inner()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("made", ["before the run", "in the run"])
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize("customer", CUSTOMERS.values(), ids=CUSTOMERS)
@pytest.mark.parametrize("make", [closure, default, helper])
def test_closures_of_one_function_keep_their_own_results(make, customer, gathers, made):
    orders, paid = ["ab", "ba"], []
    ready = {name: task(make(customer(name), paid)) for name in "ab" if made == "before the run"}

    async def serve(name):
        return name, await (ready.get(name) or task(make(customer(name), paid)))()

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        calls = map(serve, orders.pop(0))
        receipts = await asyncio.gather(*calls) if gathers else [await each for each in calls]
        return dict(receipts), interrupt("?")

    go = going_on(flow)
    go(0)
    assert go(YES)[0] == {name: f"receipt of {customer(name)}" for name in "ab"}
    assert len(paid) == 2


@pytest.mark.parametrize("make", [lambda n: closure(n, []), lambda n: n.upper])
def test_a_closure_or_a_method_of_another_customer_is_another_call(make):
    names = ["ada", "bob"]
    flow = entrypoint(InMemorySaver())(lambda _: (task(make(names.pop()))().result(), interrupt(0)))
    flow.invoke(0, THREAD)
    with pytest.raises(ReplayError, match="closure variables"):
        flow.invoke(YES, THREAD)


@pytest.mark.parametrize("is_ready", [False, True])
def test_concurrent_closures_over_opaque_objects_are_refused(is_ready):
    orders = ["ab", "ba", "ba"]

    def make(name):
        row = Row(name)
        return task(lambda: row.text)

    ready = {name: make(name) for name in "ab" if is_ready}

    async def serve(name):
        return await (ready.get(name) or make(name))()

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        return await asyncio.gather(*map(serve, orders.pop(0))), interrupt("?")

    going_on(flow)(0)
    with pytest.raises(ReplayError, match="cannot be told apart"):
        going_on(flow)(YES)
    assert going_on(flow)(None) == (["b", "a"], "yes")


def test_a_log_or_a_counter_in_a_closure_is_no_change():
    log, calls, saver = [], 0, InMemorySaver()

    def build():
        outer = task(lambda: log.append("outer"))

        @entrypoint(checkpointer=saver)
        def flow(_):
            @task
            def inner():
                nonlocal calls
                calls += 1
                log.append("inner")

            return outer().result(), inner().result(), interrupt("?")

        return flow

    build().invoke(0, THREAD)
    build().invoke(YES, THREAD)
    assert (log, calls) == (["outer", "inner"], 1)


@dataclass
class Service:
    key: str
    paid: list

    def pay(self, n):
        self.paid.append(n)


def with_settings(key, paid, saver):
    """A workflow whose tasks hold build-time settings in every usual way."""
    service = Service(key, paid)
    beforehand = task(lambda n: key and paid.append(n))
    namesake = task(lambda n: service.pay(n))

    def for_customer(n):
        return task(lambda: key and paid.append(n))

    @task
    def outer(n):
        return task(lambda: key and paid.append(n))().result()

    @entrypoint(checkpointer=saver)
    def flow(n, config, runtime):
        inner = task(lambda: key and config and runtime and service.pay(n))
        beforehand(1).result(), namesake(2).result(), inner().result()
        for_customer(4)().result(), task(service.pay)(5).result(), outer(6).result()
        return interrupt("?")

    return flow


@pytest.mark.filterwarnings("error")
def test_settings_may_change_during_a_pause_and_leave_no_trace_in_the_journal():
    slots = []
    for key in ("one", "another"):
        paid, saver = [], InMemorySaver()
        with_settings(key, paid, saver).invoke(3, THREAD | {"key": key}, context={"key": key})
        assert with_settings("rotated", paid, saver).invoke(YES, THREAD) == "yes"
        assert paid == [1, 2, 3, 4, 5, 6]
        slots.append([record.get("slot") for record in saver.records("1")])
    assert slots[0] == slots[1]


SERVICE = Service("", [])


def pay_through(state, service):
    return task(lambda: service.pay(state["n"]))().result(), interrupt("?")


def paying_by_a_global(state):
    return [task(SERVICE.pay)(n).result() for n in [state["n"]]], interrupt("?")


def paying_by_a_helper(state):
    return pay_through(state, SERVICE)


@pytest.mark.parametrize(
    "node", [paying_by_a_global, partial(pay_through, service=SERVICE), paying_by_a_helper]
)
def test_a_global_or_a_bound_service_may_change_during_a_pause(node):
    SERVICE.paid.clear()
    app = saved(graph("^>a", a=lambda state: {"value": node(state)}))
    app.invoke({"n": 5}, THREAD)
    assert (app.invoke(YES, THREAD)["value"][1], SERVICE.paid) == ("yes", [5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edits", [False, True])
def test_what_the_run_supplies_is_no_data_of_a_call(edits):
    paid = []
    pay = task(name="pay")(lambda n, *rest, config: paid.append(n))
    outer = task(name="outer")(lambda given: (pay(3, config=given).result(), interrupt("?")))

    def node(state, config, runtime, writer, store):
        pay(1, runtime, writer, store, config["configurable"], config=config).result()
        task(lambda: writer(store) or paid.append(2))().result()
        return {"value": outer(config).result()[1]}

    app = saved(graph("^>x x>a", a=node), store=InMemoryStore())
    app.invoke({"n": 0}, THREAD | {"metadata": {"request": 1}}, context={"key": "one"})
    if edits:
        app.update_state(THREAD, {"n": 1})
    assert (app.invoke(YES, THREAD)["value"], paid) == ("yes", [1, 2, 3])


class Counted(TypedDict, total=False):
    n: int
    connection: Annotated[str | None, Scratch]
    remaining_steps: RemainingSteps


class CountedModel(BaseModel):
    n: int
    connection: Annotated[str | None, Scratch] = None
    remaining_steps: RemainingSteps = 0


@pytest.mark.parametrize("schema", [Counted, CountedModel])
def test_the_keys_of_the_state_that_are_never_saved_do_not_count(schema):
    ran = []

    def node(state):
        task(ran.append)(state).result(), task(lambda: ran.append(state))().result()
        return {"n": interrupt("?")}

    app = saved(graph("^>x x>a", schema, x=lambda state: None, a=node))
    app.invoke({"n": 1, "connection": "open"}, THREAD)
    assert (app.invoke(Command(resume=2), THREAD)["n"], len(ran)) == (2, 2)


def test_namesakes_whose_settings_changed_are_refused_with_the_fix():
    def build(key):
        tasks = [task(closure(name + key, [])) for name in "ab"]
        return entrypoint(saver)(lambda _: ([each().result() for each in tasks], interrupt("?")))

    saver = InMemorySaver()
    build("1").invoke(0, THREAD)
    with pytest.raises(ReplayError, match="its own name="):
        build("2").invoke(YES, THREAD)


def test_a_task_that_is_gone_keeps_nothing_alive():
    row = Row("a")
    task(closure(row, []))
    reference = weakref.ref(row)
    del row
    gc.collect()
    assert reference() is None
