"""`instrument`, with OpenTelemetry's own SDK."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Annotated, TypedDict

import pytest

from steploop.agents import create_react_agent
from steploop.engine import (
    START,
    Command,
    InMemorySaver,
    RetryPolicy,
    Scratch,
    Send,
    entrypoint,
    instrument,
    interrupt,
    llm,
    task,
)
from steploop.tools import ToolException, tool
from support.endpoint import Endpoint, Error, Reply, call
from support.graphs import THREAD, graph, saved

sdk = pytest.importorskip("opentelemetry.sdk.trace")
from opentelemetry import trace  # noqa: E402
from opentelemetry.sdk.trace.export import SimpleSpanProcessor  # noqa: E402
from opentelemetry.sdk.trace.export.in_memory_span_exporter import (  # noqa: E402
    InMemorySpanExporter,
)


class Spans(InMemorySpanExporter):
    def __init__(self):
        super().__init__()
        self.provider = sdk.TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self))
        self.own = self.provider.get_tracer("user").start_as_current_span

    def paths(self):
        """Each span by the last words of its ancestors' names and its own, as in "graph/a"."""
        by_id = {span.context.span_id: span for span in self.get_finished_spans()}

        def path(span):
            above = path(by_id[span.parent.span_id]) + "/" if span.parent else ""
            return above + span.name.split()[-1]

        return sorted(map(path, by_id.values()))

    def named(self, name):
        return [span for span in self.get_finished_spans() if span.name == name]

    def facts(self, name):
        (span,) = self.named(name)
        return dict(span.attributes)

    def statuses(self):
        return {each.name: each.attributes["steploop.status"] for each in self.get_finished_spans()}

    def failed(self):
        return sorted(each.name for each in self.get_finished_spans() if not each.status.is_ok)

    def text(self):
        return "".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def spans(caplog):
    spans = Spans()
    stop = instrument(tracer_provider=spans.provider)
    yield spans
    stop()
    assert not trace.get_current_span().get_span_context().is_valid
    logged = caplog.get_records("call")  # such as a context that could not be detached
    assert [each.message for each in logged if each.name.startswith("opentelemetry")] == []


async def collect(chunks):
    return [chunk async for chunk in chunks]


@pytest.fixture(params=["invoke", "stream", "live stream", "ainvoke", "astream"])
def run(request):
    return {
        "invoke": lambda app, *given: app.invoke(*given),
        "stream": lambda app, *given: list(app.stream(*given)),
        "live stream": lambda app, *given: list(app.stream(*given, stream_mode="messages")),
        "ainvoke": lambda app, *given: asyncio.run(app.ainvoke(*given)),
        "astream": lambda app, *given: asyncio.run(collect(app.astream(*given))),
    }[request.param]


def asks(state):
    llm.ScriptedModel(["Yes"], "m").invoke("Well?")


@tool
def look_up(word: str) -> str:
    """Find a word."""
    return f"{word} means tea"


# Nesting


def test_spans_nest_through_threads_subgraphs_tasks_and_routers(spans, run):
    @task
    def fetch():
        asks(None)

    def calls(state):
        with spans.own("mine"):
            fetch().result()
        inner.invoke({})

    inner = graph("^>x", x=asks).compile(name="inner")
    builder = graph("^>a ^>b", a=inner, b=calls, c=lambda _: look_up.invoke({"word": "cha"}) and {})
    builder.add_conditional_edges(START, lambda _: asks(None) or [Send("c", 1), Send("c", 2)])
    with spans.own("request"):
        run(builder.compile(), {})
    inside = "a a/inner a/inner/x a/inner/x/m b b/inner b/inner/x b/inner/x/m b/mine b/mine/fetch "
    inside += "b/mine/fetch/m c c c/look_up c/look_up m"
    assert spans.paths() == ["request", "request/graph"] + [
        f"request/graph/{path}" for path in inside.split()
    ]
    assert spans.failed() == []


def test_runs_side_by_side_on_one_loop_keep_to_their_own_traces(spans):
    @task
    async def work(number):
        await asyncio.sleep(0)
        await llm.ScriptedModel(["Yes"], f"m{number}").ainvoke("Well?")

    @entrypoint()
    async def flow(number):
        await asyncio.gather(work(number), work(number))

    async def request(number):
        with spans.own(f"r{number}"):
            await flow.ainvoke(number)

    async def main():
        await asyncio.gather(*map(request, range(3)))

    asyncio.run(main())
    calls = [path for path in spans.paths() if path.count("/") == 4]
    assert calls == [f"r{n}/flow/flow/work/m{n}" for n in (0, 0, 1, 1, 2, 2)]


def test_a_readers_own_spans_are_not_put_under_a_stream(spans):
    model = llm.ScriptedModel(["two words"], "m")
    for chunks in (graph("^>a a>b").compile().stream({}), model.stream("Hi")):
        for _ in chunks:
            with spans.own("mine"):
                pass
    assert set(spans.paths()) == {"graph", "graph/a", "graph/b", "m", "mine"}


def test_a_stream_may_be_read_from_a_new_context_each_time(spans):
    chunks = graph("^>a a>b", b=asks).compile().stream({})
    with ThreadPoolExecutor(1) as pool:
        while pool.submit(Context().run, next, chunks, None).result():
            pass
    assert spans.paths() == ["graph", "graph/a", "graph/b", "graph/b/m"]


def test_an_http_clients_spans_go_under_the_model_call(spans):
    import httpx

    def sending(request):
        with spans.own("POST"):
            pass

    with Endpoint() as server, httpx.Client(event_hooks={"request": [sending]}) as client:
        list(llm.ChatModel("m", server.url, http_client=client).stream("Hi"))
    assert spans.paths() == ["m", "m/POST"]


# How work ends


def test_a_pause_is_no_error_and_finished_work_gets_no_second_span(spans, run):
    @tool
    def approve() -> str:
        """Ask."""
        return interrupt("Sure?")

    inner = graph("^>x", x=lambda state: {"value": approve.invoke({})}).compile(name="inner")
    app = saved(graph("^>a ^>b", a=inner))
    run(app, {}, THREAD)
    assert spans.statuses() == {
        "invoke_workflow graph": "paused",
        "node a": "paused",
        "node b": "done",
        "invoke_workflow inner": "paused",
        "node x": "paused",
        "execute_tool approve": "paused",
    }
    assert spans.failed() == []
    assert spans.facts("invoke_workflow graph")["gen_ai.conversation.id"] == "t"
    spans.clear()
    run(app, Command(resume="yes"), THREAD)
    assert set(spans.statuses().values()) == {"done"} and not spans.named("node b")


def test_a_breakpoint_is_a_pause_and_an_edit_is_no_run(spans):
    app = saved(graph("^>a"), interrupt_before=["a"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, {"n": 1})
    assert len(spans.paths()) == 1 and spans.statuses() == {"invoke_workflow graph": "paused"}


def test_a_command_for_the_parent_is_no_error(spans):
    inner = graph("^>x", x=lambda state: Command(graph=Command.PARENT, goto="b")).compile()
    graph("^>a", a=inner, b=asks).compile().invoke({})
    assert set(spans.statuses().values()) == {"done"} and spans.named("node b")


def test_a_failure_marks_its_node_and_its_run(spans, run):
    with pytest.raises(ZeroDivisionError):
        run(graph("^>a a>b", b=lambda state: 1 / 0).compile(), {})
    assert spans.failed() == ["invoke_workflow graph", "node b"]
    assert spans.facts("node b")["error.type"] == "ZeroDivisionError"


def test_a_node_that_is_retried_or_handled_has_one_span(spans):
    divisors, again = [1, 0], RetryPolicy(0, jitter=False, retry_on=ZeroDivisionError)
    builder = graph("").add_node("a", lambda _: {"n": 1 // divisors.pop()}, retry_policy=again)
    builder.add_node("b", lambda _: 1 / 0, error_handler=asks).add_edge("a", "b")
    builder.add_edge(START, "a").compile().invoke({})
    assert spans.facts("node a")["steploop.retries"] == 1
    assert spans.statuses()["node b"] == "recovered" and spans.failed() == []


def test_a_closed_stream_and_a_cancelled_run_end_their_spans(spans):
    async def waits(state):
        await asyncio.Event().wait()

    for chunks in (graph("^>a a>b").compile().stream({}), llm.ScriptedModel(["a b"]).stream("?")):
        next(chunks)
        chunks.close()
    slow = graph("^>waits", waits=waits).compile(name="slow")
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow.ainvoke({}), 0.05))
    stopped = ["invoke_workflow graph", "chat scripted", "invoke_workflow slow", "node waits"]
    assert spans.statuses() == {"node a": "done"} | dict.fromkeys(stopped, "stopped")
    assert spans.failed() == []


def test_an_error_that_a_tool_handles_is_still_seen(spans):
    @tool
    def broken() -> str:
        """Fail."""
        raise ToolException("no")

    broken.handle_tool_error = True
    assert broken.invoke({}) == "no"
    assert spans.facts("execute_tool broken")["error.type"] == "ToolException"


# Model calls


def test_a_chat_call_has_the_conventions_attributes(spans, run):
    usage = {"prompt_tokens": 11, "completion_tokens": 5}
    usage["prompt_tokens_details"] = {"cached_tokens": 8}
    with Endpoint(Reply("Hello", usage=usage)) as server:
        model = llm.ChatModel("m", server.url, temperature=0.0, max_tokens=9)
        run(graph("^>a", a=lambda state: {"value": model.invoke("Hi")}).compile(), {})
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 8,
        "server.address": "127.0.0.1",
    }
    facts = spans.facts("chat m")
    assert {name: facts[name] for name in expected} == expected
    assert f":{facts['server.port']}" in server.url
    assert spans.named("chat m")[0].kind == trace.SpanKind.CLIENT


def test_embeddings_count_the_tokens_of_all_their_batches(spans):
    with Endpoint() as server, llm.Embeddings("e", server.url, batch_size=2) as model:
        model.embed_query("an earlier call")
        before = model.usage["input_tokens"]
        spans.clear()
        asyncio.run(model.aembed_documents(["one", "two", "three"]))
    facts = spans.facts("embeddings e")
    assert facts["gen_ai.usage.input_tokens"] == model.usage["input_tokens"] - before > 0
    assert (facts["steploop.requests"], facts["gen_ai.embeddings.dimension.count"]) == (2, 64)


@pytest.mark.parametrize("content", [False, True])
def test_a_refused_call_is_an_error_that_holds_no_key(spans, content):
    instrument(content=content, tracer_provider=spans.provider)
    key = "made-up-key-0123456789"
    with Endpoint(Error(401, f"Bad key {key}")) as server, pytest.raises(llm.ModelError):
        llm.ChatModel("m", f"{server.url}?token={key}", key).invoke("Hi")
    assert spans.facts("chat m")["error.type"] == "AuthenticationError"
    assert key not in spans.text() and ("Bad key" in spans.text()) == content


# Content


def converse():
    script = [Reply("", [call("look_up", {"word": "private"}, "c1")]), "It is private"]
    with Endpoint(script) as server:
        agent = create_react_agent(llm.ChatModel("m", server.url), [look_up])
        agent.invoke({"messages": [("user", "A private question")]})


def test_by_default_no_span_holds_content_not_even_in_an_error(spans):
    converse()
    with pytest.raises(ValueError, match="private"):
        graph("^>a", a=lambda state: int(state["value"])).compile().invoke({"value": "private"})
    assert spans.facts("execute_tool look_up")["gen_ai.tool.call.id"] == "c1"
    assert "private" not in spans.text()


def test_content_is_given_when_asked_for(spans):
    instrument(content=True, tracer_provider=spans.provider)
    converse()
    _, last = (span.attributes for span in spans.named("chat m"))
    question, request, result = json.loads(last["gen_ai.input.messages"])
    assert question == {
        "role": "user",
        "parts": [{"type": "text", "content": "A private question"}],
    }
    assert request["parts"][0]["arguments"] == {"word": "private"}
    assert result["parts"][0]["response"] == "private means tea"
    assert json.loads(last["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert spans.facts("execute_tool look_up")["gen_ai.tool.call.result"] == '"private means tea"'


def test_any_state_can_be_shown_but_a_scratch_key_is_not(spans):
    class State(TypedDict):
        value: object
        login: Annotated[str, Scratch]

    instrument(content=True, tracer_provider=spans.provider)
    circle = {(1, 2): "odd"}
    circle["self"] = circle
    app = graph("^>a", State, a=lambda state: {"value": circle, "login": "private"}).compile()
    app.invoke({"value": "half \ud83d", "login": "private"})
    assert "odd" in spans.facts("node a")["steploop.output"]
    assert spans.facts("invoke_workflow graph")["steploop.input"] == '{"value": "half \ufffd"}'
    app.invoke(Command(update={"login": "private"}, goto="a"))
    assert "private" not in spans.text()


def test_a_scratch_key_stays_out_of_the_spans_of_a_subgraph_and_of_a_tool(spans):
    class State(TypedDict):
        value: object
        login: Annotated[str, Scratch]

    @tool
    def log_in():
        """Log in."""
        return Command(update={"login": "private"})

    instrument(content=True, tracer_provider=spans.provider)
    inner = graph("^>a", a=lambda state: {"value": 2}).compile()
    nodes = {"a": lambda state: log_in.invoke({}), "b": lambda state: inner.invoke(state) and None}
    app = graph("^>a a>b b>c", State, **nodes, c=inner).compile()
    assert app.invoke({"value": 1}) == {"value": 2, "login": "private"}
    assert "execute_tool" in spans.text() and "private" not in spans.text()


# On and off


def test_spans_stop_when_told_to(spans):
    @entrypoint(InMemorySaver())
    def flow(_):
        task(asks)(None).result()

    instrument(tracer_provider=spans.provider)()
    flow.invoke(1, THREAD)
    assert spans.paths() == []


def test_it_uses_the_global_provider_and_loads_nothing_until_it_is_called():
    program = """
import sys
from steploop.engine import *
app = StateGraph(dict).add_node("a", dict).add_edge(START, "a").compile()
app.invoke({})
assert "opentelemetry" not in sys.modules
instrument()
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.trace import set_tracer_provider
set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
app.invoke({})
"""
    assert subprocess.check_output([sys.executable, "-c", program]).count(b'"node a"') == 1


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ImportError, match="extra 'otel'"):
        instrument()
