"""`@entrypoint` and `@task`. A test that takes `api` holds for LangGraph too."""

import asyncio
import operator
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Annotated, TypedDict

import pytest

from steploop.engine import (
    START,
    Command,
    InMemorySaver,
    JournalReader,
    RetryPolicy,
    StateGraph,
    UnstorableValueError,
    entrypoint,
    interrupt,
    task,
)
from support.processes import wait_until

THREAD = {"configurable": {"thread_id": "1"}}
Log = TypedDict("Log", {"log": Annotated[list, operator.add]})


def questions(result):
    return [each.value for each in result["__interrupt__"]]


def test_a_task_before_a_pause_runs_once(api):
    sent = []

    @api.task
    def send(text):
        sent.append(text)
        return len(sent)

    @api.task
    def review(number):
        return api.interrupt(f"keep {number}?")

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def flow(text):
        first = review(send(text).result()).result()
        return [first, review(send(text * 2).result()).result(), api.interrupt("done?")]

    assert questions(flow.invoke("a", THREAD)) == ["keep 1?"]
    state = flow.get_state(THREAD)
    assert (state.values, state.next, state.interrupts[0].value) == (None, ("flow",), "keep 1?")
    assert questions(flow.invoke(api.Command(resume="yes"), THREAD)) == ["keep 2?"]
    assert questions(flow.invoke(api.Command(resume="no"), THREAD)) == ["done?"]
    assert flow.invoke(api.Command(resume="ok"), THREAD) == ["yes", "no", "ok"]
    assert sent == ["a", "aa"]
    history = [(each.values, each.next) for each in flow.get_state_history(THREAD)]
    assert history == [(["yes", "no", "ok"], ()), (None, ("flow",))]


def test_previous_is_what_the_last_call_saved(api):
    @api.entrypoint(checkpointer=api.InMemorySaver())
    def total(number, *, previous=None):
        return api.entrypoint.final(value=previous, save=(previous or 0) + number)

    assert [total.invoke(number, THREAD) for number in (3, 0, 4, 1)] == [None, 3, 3, 7]
    assert total.invoke(1, {"configurable": {"thread_id": "other"}}) is None
    assert total.get_state(THREAD).values == 7
    total.update_state(THREAD, 100)
    assert total.invoke(1, THREAD) == 100


def test_tasks_run_side_by_side_and_may_call_tasks(api):
    together = threading.Barrier(3, timeout=60)

    @api.task
    def double(number):
        return number * 2

    @api.task
    def meet(number):
        together.wait()
        return double(number).result()

    @api.entrypoint()
    def flow(numbers):
        return [future.result() for future in [meet(number) for number in numbers]]

    assert flow.invoke([1, 2, 3], {"max_concurrency": 10}) == [2, 4, 6]


def test_parallel_questions_are_asked_one_by_one(api):
    @api.task
    def ask(question):
        return api.interrupt(question)

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def flow(_):
        return [future.result() for future in [ask("a"), ask("b")]]

    result = flow.invoke(0, THREAD)
    for _ in "ab":
        question = result["__interrupt__"][0]
        result = flow.invoke(api.Command(resume={question.id: question.value * 2}), THREAD)
    assert result == ["aa", "bb"]


def test_async_tasks_are_awaited_and_run_once(api):
    ran = []

    @api.task
    async def fetch(number):
        ran.append(number)
        return number

    @api.task
    def blocking(numbers):
        ran.append("sum")
        return sum(numbers)

    @api.entrypoint(checkpointer=api.InMemorySaver())
    async def flow(count):
        total = await blocking(await asyncio.gather(*map(fetch, range(count))))
        return total + api.interrupt("add?")

    async def main():
        assert questions(await flow.ainvoke(3, THREAD)) == ["add?"]
        return [chunk async for chunk in flow.astream(api.Command(resume=10), THREAD)]

    assert asyncio.run(main()) == [{"flow": 13}]
    assert ran == [0, 1, 2, "sum"]


def test_retries_and_resuming_skip_the_tasks_that_finished(api):
    ran = []
    twice = api.RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)

    @api.task
    def steady():
        ran.append("steady")

    @api.task(retry_policy=twice)
    def flaky():
        ran.append("flaky")
        if ran.count("flaky") < 4:
            raise ConnectionError
        return "through"

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def flow(_):
        steady().result()
        return flaky().result()

    with pytest.raises(ConnectionError):
        flow.invoke(0, THREAD)
    assert flow.invoke(None, THREAD) == "through"
    assert ran == ["steady"] + ["flaky"] * 4


def test_a_tasks_error_can_be_caught(api):
    @api.entrypoint()
    def flow(_):
        try:
            return api.task(lambda: 1 / 0)().result()
        except ZeroDivisionError:
            return "caught"

    assert flow.invoke(0) == "caught"


def test_a_tasks_update_is_streamed_while_the_workflow_runs(api):
    seen = threading.Event()

    @api.task(name="renamed")
    def first():
        return 1

    @api.entrypoint()
    def flow(_):
        return first().result(), seen.wait(60)

    stream = flow.stream(0)
    assert next(stream) == {"renamed": 1}
    seen.set()
    assert list(stream) == [{"flow": (1, True)}]


def test_custom_chunks_messages_and_injected_arguments(api):
    @api.task
    def reply(config):
        return api.AIMessage(config["configurable"]["word"])

    @api.entrypoint(store="any object")
    def flow(_, writer, store):
        writer(store)
        return reply().result().content

    modes = ["custom", "messages", "values"]
    custom, (_, (message, about)), values = flow.stream(0, {"word": "hi"}, stream_mode=modes)
    assert (custom, values) == (("custom", "any object"), ("values", "hi"))
    assert (message.content, about["langgraph_node"]) == ("hi", "reply")


def test_the_tasks_stream_shows_each_call(api):
    flow = api.entrypoint()(lambda number: api.task(name="t")(lambda n: -n)(number).result())
    _, start, end, _ = flow.stream(1, stream_mode="tasks")
    assert (start["name"], start["input"], start["id"]) == ("t", ((1,), {}), end["id"])
    assert (end["result"], end["error"]) == ({"__return__": -1}, None)


def test_a_graph_inside_a_task_resumes_where_it_paused(api):
    ran = []
    builder = api.StateGraph(Log).add_node("once", lambda state: ran.append(1))
    builder.add_node("ask", lambda state: {"log": [api.interrupt("a"), api.interrupt("b")]})
    inner = builder.add_edge(api.START, "once").add_edge("once", "ask").compile()

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def flow(_):
        return api.task(lambda: inner.invoke({"log": []}))().result()

    assert questions(flow.invoke(0, THREAD)) == ["a"]
    assert questions(flow.invoke(api.Command(resume=1), THREAD)) == ["b"]
    assert (flow.invoke(api.Command(resume=2), THREAD), ran) == ({"log": [1, 2]}, [1])


def test_tasks_inside_a_node(api):
    ran = []

    @api.task
    def charge():
        ran.append("charge")
        return "receipt"

    def pay(state):
        return {"log": [charge().result(), api.interrupt("ship?")]}

    builder = api.StateGraph(Log).add_node(pay).add_edge(api.START, "pay")
    app = builder.compile(api.InMemorySaver())
    update, pause = app.stream({"log": []}, THREAD)
    assert (update, questions(pause)) == ({"charge": "receipt"}, ["ship?"])
    assert app.invoke(api.Command(resume="yes"), THREAD) == {"log": ["receipt", "yes"]}
    assert ran == ["charge"]


def test_workflows_and_graphs_call_each_other(api):
    @api.entrypoint()
    def inner(state):
        return {"log": [api.interrupt("inner?")]}

    middle = api.StateGraph(Log).add_node("inner", inner).add_edge(api.START, "inner").compile()

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def outer(word):
        return middle.invoke({"log": [word]})["log"]

    assert questions(outer.invoke("a", THREAD)) == ["inner?"]
    assert outer.invoke(api.Command(resume="b"), THREAD) == ["a", "b"]


def test_a_run_waits_for_a_task_that_nobody_asked_about(api):
    returned, ran = threading.Event(), []

    @api.entrypoint()
    def flow(_):
        api.task(lambda: ran.append(returned.wait(60)))()
        returned.set()

    assert (flow.invoke(0), ran) == (None, [True])


def test_a_task_needs_a_run(api):
    with pytest.raises(RuntimeError):
        api.task(print)()


# Ours alone


@dataclass
class Receipt:
    number: int


def test_a_result_of_the_modules_own_class_comes_back_exactly():
    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(_):
        return task(lambda: (Receipt(1),))().result(), interrupt("?")

    def node(state):
        return {"log": [task(lambda: Receipt(2))().result().number, interrupt("?")]}

    flow.invoke(0, THREAD)
    assert flow.invoke(Command(resume=0), THREAD) == ((Receipt(1),), 0)
    assert "part" in [step.kind for step in JournalReader(saver, "1").steps()]

    app = StateGraph(Log).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    app.invoke({"log": []}, THREAD)
    assert app.invoke(Command(resume=0), THREAD) == {"log": [2, 0]}


def test_a_retried_entrypoint_skips_its_finished_tasks():
    ran = []

    @entrypoint(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    def flow(_):
        task(ran.append)("effect").result()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        flow.invoke(0)
    assert ran == ["effect"]


def test_a_result_that_cannot_be_saved_names_its_task():
    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return task(name="connect")(lambda: object())().result()

    with pytest.raises(UnstorableValueError, match="'connect'"):
        flow.invoke(0, THREAD)


def test_a_task_made_from_a_partial_has_its_functions_name():
    flow = entrypoint()(lambda n: task(partial(pow, 2))(n).result())
    assert next(flow.stream(3)) == {"pow": 8}


def test_leaving_a_stream_stops_the_workflow_at_its_next_task():
    ran = []

    @entrypoint(checkpointer=InMemorySaver())
    def flow(count):
        for number in range(count):
            task(ran.append)(number).result()

    stream = flow.stream(10**6, THREAD)
    next(stream)
    stream.close()
    assert len(ran) < 10**6 and flow.get_state(THREAD).next == ("flow",)


def test_max_concurrency_bounds_async_tasks():
    running, most = set(), []

    @task
    async def work(number):
        running.add(number)
        await asyncio.sleep(0)
        most.append(len(running))
        running.remove(number)

    @entrypoint()
    async def flow(count):
        await asyncio.gather(*map(work, range(count)))

    asyncio.run(flow.ainvoke(6, {"max_concurrency": 2}))
    assert max(most) == 2


def test_invoke_works_inside_a_running_event_loop():
    flow = entrypoint()(lambda number: task(abs)(number).result())

    async def notebook_cell():
        return flow.invoke(-1)

    assert asyncio.run(notebook_cell()) == 1


CRASHING = """
import sys, time
from steploop.engine import SqliteSaver, entrypoint, task

@task
def effect(name):
    with open("effects", "a") as file:
        print(name, file=file)
    return name.upper()

@entrypoint(checkpointer=SqliteSaver("threads.db"))
def flow(names):
    done = [future.result() for future in [effect(name) for name in names]]
    if sys.argv[1] == "hang":
        open("hanging", "w").close()
        time.sleep(120)
    return [*done, effect("last").result()]

print(*flow.invoke(["a", "b"] if sys.argv[1] == "hang" else None, {"thread_id": "1"}))
"""


def test_a_killed_process_repeats_no_finished_task(tmp_path):
    command = [sys.executable, "-c", CRASHING]
    with subprocess.Popen([*command, "hang"], cwd=tmp_path) as process:
        try:
            wait_until((tmp_path / "hanging").exists)
        finally:
            process.kill()
    assert subprocess.check_output([*command, "resume"], cwd=tmp_path).split() == [
        b"A",
        b"B",
        b"LAST",
    ]
    assert sorted((tmp_path / "effects").read_text().split()) == ["a", "b", "last"]


@pytest.mark.parametrize("has_saver", [True, False])
def test_a_retry_gets_a_result_without_the_last_attempts_changes(api, has_saver):
    seen = []

    @api.task
    def fetch():
        return {"items": ["fetched"]}

    retries = api.RetryPolicy(initial_interval=0, jitter=False)

    @api.entrypoint(checkpointer=api.InMemorySaver() if has_saver else None, retry_policy=retries)
    def workflow(_):
        result = fetch().result()
        result["items"].append("added")
        seen.append(len(result["items"]))
        if len(seen) < 3:
            raise ConnectionError

    workflow.invoke(1, THREAD)
    assert seen == [2, 2, 2]


def test_a_result_may_be_of_a_class_that_only_the_code_mentions():
    @dataclass
    class Plan:
        steps: int

    @task
    def plan():
        return Plan(3), HTTPStatus.OK  # one from the enclosing function, and one imported

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(_):
        made, status = plan().result()
        interrupt("go?")
        return made.steps, status.phrase

    workflow.invoke(1, THREAD)
    assert workflow.invoke(Command(resume=True), THREAD) == (3, "OK")


def test_langchains_messages_come_back_as_they_were(api):
    messages = pytest.importorskip("langchain_core.messages")
    reply = messages.AIMessage("", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "1"}])

    @api.task
    def ask():
        return reply

    @api.entrypoint(checkpointer=api.InMemorySaver())
    def workflow(chat):
        answer = ask().result()
        api.interrupt("go?")
        return [*chat, answer]

    workflow.invoke([messages.HumanMessage("hi")], THREAD)
    assert workflow.invoke(api.Command(resume=True), THREAD) == [messages.HumanMessage("hi"), reply]
