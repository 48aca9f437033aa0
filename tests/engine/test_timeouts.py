"""Timeouts and error handlers. A test that takes `api` holds for LangGraph too."""

import asyncio
import operator
import time
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest

from steploop import engine

THREAD = {"configurable": {"thread_id": "1"}}
Log = TypedDict("Log", {"log": Annotated[list, operator.add]})


def one_node(api, action, **options):
    return api.StateGraph(Log).add_node("work", action, **options).add_edge(api.START, "work")


def logs(word):
    return lambda state: {"log": [word]}


def run(app, input=None):
    return asyncio.run(app.ainvoke(input or {"log": []}, THREAD))


async def hang(state):
    await asyncio.Event().wait()


def fail(state):
    raise ValueError("broken")


@pytest.mark.parametrize("timeout", [0.02, timedelta(milliseconds=20)])
def test_a_timeout_stops_a_node(api, timeout):
    with pytest.raises(api.NodeTimeoutError) as caught:
        run(one_node(api, hang, timeout=timeout).compile())
    error = caught.value
    assert (error.node, error.kind, error.timeout, error.idle_timeout) == (
        "work",
        "run",
        0.02,
        None,
    )
    assert error.elapsed >= 0.019


def test_each_retry_gets_the_whole_timeout_and_then_the_handler_runs(api):
    cancelled = []

    async def work(state):
        try:
            await hang(state)
        finally:
            cancelled.append(True)

    def handler(state, error: api.NodeError):
        return {"log": [error.node, type(error.error).__name__]}

    retry = api.RetryPolicy(initial_interval=0, jitter=False)
    builder = one_node(api, work, timeout=0.2, retry_policy=retry, error_handler=handler)
    assert run(builder.compile()) == {"log": ["work", "NodeTimeoutError"]}
    assert len(cancelled) == 3


@pytest.mark.parametrize(
    ("refresh_on", "sign", "kind"),
    [("auto", "chunk", "run"), ("heartbeat", "chunk", "idle"), ("heartbeat", "heartbeat", "run")],
)
def test_progress_holds_off_the_idle_timeout_but_not_the_run_timeout(api, refresh_on, sign, kind):
    async def work(state, runtime):
        while True:
            runtime.heartbeat() if sign == "heartbeat" else runtime.stream_writer("busy")
            await asyncio.sleep(0)

    policy = api.TimeoutPolicy(run_timeout=0.8, idle_timeout=0.5, refresh_on=refresh_on)
    with pytest.raises(api.NodeTimeoutError) as caught:
        run(one_node(api, work, timeout=policy).compile())
    assert caught.value.kind == kind


def test_a_nodes_own_timeout_error_is_left_as_it_is(api):
    async def work(state):
        raise TimeoutError("its own")

    with pytest.raises(TimeoutError, match="its own"):
        run(one_node(api, work, timeout=60).compile())


def test_a_timeout_needs_async_code_and_a_positive_number(api):
    with pytest.raises(ValueError, match="async"):
        one_node(api, fail, timeout=1).compile()
    with pytest.raises(ValueError, match="async"):
        api.task(timeout=1)(fail)
    with pytest.raises(ValueError, match="timeout"):
        one_node(api, hang, timeout=0)


@pytest.mark.parametrize(("on_task", "on_entrypoint"), [(0.02, None), (None, 0.02)])
def test_tasks_and_entrypoints_have_timeouts(api, on_task, on_entrypoint):
    @api.entrypoint(timeout=on_entrypoint)
    async def flow(_):
        await api.task(timeout=on_task)(hang)(None)

    with pytest.raises(api.NodeTimeoutError) as caught:
        run(flow)
    assert caught.value.node == ("hang" if on_task else "flow")


def test_a_step_timeout_is_not_handled_and_keeps_what_finished(api):
    async def quick(state):
        return {"log": ["quick"]}

    builder = one_node(api, hang, error_handler=logs("handled"))
    app = builder.add_node(quick).add_edge(api.START, "quick").compile(api.InMemorySaver())
    app.step_timeout = 0.3
    with pytest.raises(TimeoutError):
        run(app)
    state = app.get_state(THREAD)
    assert (state.values, state.next) == ({"log": ["quick"]}, ("work",))


def test_under_invoke_a_step_timeout_warns_and_fails_late(api):
    app = one_node(api, lambda state: time.sleep(0.3)).compile()
    app.step_timeout = 0.01
    with pytest.warns(Warning, match="step_timeout"), pytest.raises(TimeoutError):
        app.invoke({"log": []})


@pytest.mark.parametrize("goto", [[], ["undo"]])
def test_a_handler_leads_on_only_by_its_command(api, goto):
    builder = one_node(
        api, fail, error_handler=lambda _: api.Command(update={"log": [1]}, goto=goto)
    )
    for name in ("next", "routed", "joined", "undo"):
        builder.add_node(name, logs(name))
    builder.add_edge("work", "next").add_edge(["work"], "joined")
    builder.add_conditional_edges("work", lambda state: "routed")
    assert list(builder.compile().stream({"log": []})) == [
        {"__error_handler__work": {"log": [1]}},
        *({name: {"log": [name]}} for name in goto),
    ]


def test_a_handled_failure_stays_handled_while_a_sibling_waits(api):
    builder = one_node(api, fail, error_handler=logs("handled"))
    builder.add_node("ask", lambda state: {"log": [api.interrupt("?")]}).add_edge(api.START, "ask")
    builder.add_node("next", logs("next")).add_edge("work", "next")
    app = builder.compile(api.InMemorySaver())
    app.invoke({"log": []}, THREAD)
    assert sorted(app.invoke(api.Command(resume="yes"), THREAD)["log"]) == ["handled", "yes"]


def test_a_handler_may_ask_and_the_node_is_not_run_again(api):
    attempts = []

    def work(state):
        attempts.append(1)
        fail(state)

    def handler(state, error: api.NodeError):
        return {"log": [api.interrupt("refund?"), "broken" in str(error.error)]}

    app = one_node(api, work, error_handler=handler).compile(api.InMemorySaver())
    assert app.invoke({"log": []}, THREAD)["__interrupt__"][0].value == "refund?"
    assert app.invoke(api.Command(resume="yes"), THREAD) == {"log": ["yes", True]}
    assert attempts == [1]


def test_a_pause_is_no_error_and_a_handlers_error_is_raised(api):
    asking = one_node(api, lambda state: api.interrupt("?"), error_handler=fail)
    assert "__interrupt__" in asking.compile(api.InMemorySaver()).invoke({"log": []}, THREAD)
    with pytest.raises(ZeroDivisionError):
        one_node(api, fail, error_handler=lambda state: 1 / 0).compile().invoke({"log": []})


def test_a_handler_does_not_get_the_answer_that_its_node_got():
    def work(state):
        fail(engine.interrupt("node?"))

    builder = one_node(
        engine, work, error_handler=lambda _: {"log": [engine.interrupt("handler?")]}
    )
    app = builder.compile(engine.InMemorySaver())
    app.invoke({"log": []}, THREAD)
    assert app.invoke(engine.Command(resume=1), THREAD)["__interrupt__"][0].value == "handler?"
    assert app.invoke(engine.Command(resume=2), THREAD) == {"log": [2]}


def test_a_subgraphs_steps_are_progress():
    async def spin(state):
        await asyncio.sleep(0)

    endless = one_node(engine, spin).add_edge("work", "work").compile()
    app = one_node(engine, endless, timeout=engine.TimeoutPolicy(0.8, 0.5)).compile()
    with pytest.raises(engine.NodeTimeoutError, match="run timeout"):
        run(app.with_config(recursion_limit=10**9))


async def stubborn(state):
    with suppress(asyncio.CancelledError):
        await hang(state)
    return {"log": ["late"]}


def test_a_node_that_catches_its_cancellation_has_still_timed_out(api):
    app = one_node(api, stubborn, timeout=0.02, error_handler=lambda state: None).compile()
    assert run(app) == {"log": []}
    app = one_node(api, stubborn).compile()
    app.step_timeout = 0.02
    with pytest.raises(TimeoutError):
        run(app)


@pytest.mark.parametrize("crash", [OSError, KeyboardInterrupt])
def test_a_failed_node_is_not_run_again_because_its_handler_crashed(crash):
    ran = []

    def work(state):
        ran.append("work")
        fail(state)

    def handler(state, error):
        ran.append("handler")
        if len(ran) < 4:
            raise crash
        return {"log": [str(error.error)]}

    app = one_node(engine, work, error_handler=handler).compile(engine.InMemorySaver())
    for input in ({"log": []}, None):
        with pytest.raises(crash):
            app.invoke(input, THREAD)
    assert app.invoke(None, THREAD) == {"log": ["ValueError: broken"]}
    assert ran == ["work", "handler", "handler", "handler"]
