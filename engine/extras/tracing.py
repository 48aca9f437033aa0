"""`instrument`: an OpenTelemetry span for each run, node, `@task`, model call and tool call.

Each method of `_Spans` is an observer (run.py). It is given the real function, and calls it
inside a span. Spans nest because OpenTelemetry keeps the current one in a context variable, which
follows the code into threads and asyncio tasks. Names follow the GenAI semantic conventions, and
what they have no name for starts with `steploop.`.
"""

import json
import reprlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from types import coroutine
from typing import TYPE_CHECKING, Any

from ..context import observable
from ..kernel.control import START, Command, GraphInterrupt
from ..kernel.run import Position, Tasks, Watcher
from ..kernel.task import describe
from ..messages import BaseMessage, ToolMessage
from ..plain import without_surrogates
from ..run import FullRun, FullTask, ParentCommand, observers
from .streams import StreamingDriver
from .transcripts import OPENAI_ROLES

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

Attributes = dict[str, Any]
Steps = Generator[Any, Any, Any]

_SETTINGS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_PROVIDER_NAMES = {"google_genai": "gcp.gemini", "mistralai": "mistral_ai", "xai": "x_ai"}


def instrument(*, content: bool = False, tracer_provider: Any = None) -> Callable[[], None]:
    """Make spans from now on, by default with the global provider. Returns a function that stops.

    With `content`, spans also hold state, messages, tools' arguments and results, and the text of
    errors, which may quote any of those. A second call takes the place of the first.
    """
    try:
        from opentelemetry import trace
    except ImportError:
        raise ImportError(
            "instrument() needs OpenTelemetry. Install steploop with its extra 'otel', "
            "or: pip install opentelemetry-api."
        ) from None
    spans = _Spans(trace.get_tracer("steploop", tracer_provider=tracer_provider), content)
    observers.update(
        run=spans.run, task=spans.task, chat=spans.chat, embed=spans.embed, tool=spans.tool
    )
    return observers.clear


class _Spans:
    """Makes the spans, with one method for each kind of work.

    The runtime imports neither the client nor the tools, so their objects are `Any` here.
    """

    def __init__(self, tracer: "Tracer", content: bool) -> None:
        self._tracer, self._content = tracer, content

    async def run(self, super_steps: Any, run: FullRun, input: Any) -> Any:
        thread = run.config["configurable"].get("thread_id")
        about = {
            "gen_ai.workflow.name": run.blueprint.name,
            "gen_ai.conversation.id": None if thread is None else str(thread),
        }
        with self._span("invoke_workflow", run.blueprint.name, about) as span:
            self._show(span, "steploop.input", lambda: _without_scratch(run, input))
            run.task_class, run.watchers = _ObservedTask, [*run.watchers, _Pause(span)]
            is_stream = isinstance(run.driver, StreamingDriver)  # which yields nothing but chunks
            output = await _inside(span, super_steps(run, input).__await__(), lambda _: is_stream)
            self._show(span, "steploop.output", lambda: _without_scratch(run, output))
            return output

    async def task(self, perform: Any, task: FullTask) -> None:
        if task.status == "done" or (task.name == START and not task.is_subtask):
            await perform(task)  # an earlier run finished it, or it is the input and no node
            return
        name = getattr(task, "title", task.name)
        about = {"steploop.node": task.name, "steploop.step": task.position.step + 1}
        with self._span("task" if task.is_subtask else "node", name, about) as span:
            await _inside(span, perform(task).__await__())
            span.set_attributes(_known({"steploop.retries": task.retries or None}))
            if task.failure:  # `perform` keeps it for the loop, and does not raise it
                self._cut_short(span, task.failure)
            elif task.status == "paused":
                span.set_attribute("steploop.status", "paused")
            else:
                writes = dict(task.writes)
                span.set_attribute("steploop.status", "recovered" if task.error else "done")
                self._show(span, "steploop.output", lambda: _without_scratch(task.run, writes))

    def chat(self, run: Any, call: Any) -> Steps:
        request, params = call.request, call.request.params
        about = _about_model(request.model, call.endpoint) | {
            **{f"gen_ai.request.{name}": params.get(name) for name in _SETTINGS},
            "gen_ai.request.max_tokens": params.get("max_tokens")
            or params.get("max_completion_tokens"),
            "gen_ai.request.stream": request.stream or None,
            "gen_ai.output.type": None if request.schema is None else "json",
        }
        with self._span("chat", request.model, about) as span:
            self._show(span, "gen_ai.input.messages", lambda: [*map(_turn, request.prompt())])
            try:
                return (yield from _inside(span, run(call), lambda s: isinstance(s, BaseMessage)))
            finally:  # a call that fails may have cost tokens too
                span.set_attributes(_known(_about_usage(call.usage)))
                if reply := call.message:
                    span.set_attributes(_known(_about_reply(reply.response_metadata)))
                    ending = {"finish_reason": reply.response_metadata.get("finish_reason", "")}
                    self._show(span, "gen_ai.output.messages", lambda: [_turn(reply) | ending])

    def embed(self, run: Any, model: Any, texts: list[str], cost: Attributes) -> Steps:
        about = _about_model(model.model, model._endpoint)
        with self._span("embeddings", model.model, about) as span:
            self._show(span, "steploop.input", lambda: texts)
            try:
                return (yield from _inside(span, run(model, texts, cost)))
            finally:
                usage = _about_usage(cost)
                del usage["gen_ai.usage.output_tokens"]
                usage["gen_ai.embeddings.dimension.count"] = model.dimensions
                span.set_attributes(_known(usage))

    @contextmanager
    def tool(self, calling: Any, tool: Any, input: Any) -> Iterator[Any]:
        from opentelemetry.trace import use_span

        with calling(tool, input) as call:  # outside the span, which so sees a handled error too
            about = {
                "gen_ai.tool.name": tool.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": call.id,
            }
            with self._span("execute_tool", tool.name, about) as span:
                self._show(span, "gen_ai.tool.call.arguments", lambda: call.args)
                with use_span(span, record_exception=False, set_status_on_exception=False):
                    yield call
                result = call.reply.content if isinstance(call.reply, ToolMessage) else call.reply
                if isinstance(result, Command):  # it may write a Scratch key
                    result = "Command"
                self._show(span, "gen_ai.tool.call.result", lambda: result)

    @contextmanager
    def _span(self, operation: str, name: str, about: Attributes) -> Iterator["Span"]:
        """A span under the current one. It does not become current itself."""
        from opentelemetry.trace import SpanKind

        kind = SpanKind.CLIENT if "server.address" in about else SpanKind.INTERNAL
        if operation not in ("node", "task"):  # the conventions know neither
            about["gen_ai.operation.name"] = operation
        known = _known(about | {"steploop.status": "done"})
        span = self._tracer.start_span(f"{operation} {name}", kind=kind, attributes=known)
        try:
            yield span
        except BaseException as error:
            self._cut_short(span, error)
            raise
        finally:
            span.end()

    def _cut_short(self, span: "Span", error: BaseException) -> None:
        """Say what ended the span. A pause, a cancellation or a closed stream is no error."""
        from opentelemetry.trace import StatusCode

        if not isinstance(error, Exception):
            statuses = {GraphInterrupt: "paused", ParentCommand: "done"}
            span.set_attribute("steploop.status", statuses.get(type(error), "stopped"))
            return
        kind = type(error).__name__
        span.set_attributes({"steploop.status": "failed", "error.type": kind})
        span.set_status(StatusCode.ERROR, describe(error) if self._content else kind)
        if self._content:
            span.record_exception(error)
        else:
            span.add_event("exception", {"exception.type": kind})

    def _show(self, span: "Span", name: str, find: Callable[[], Any]) -> None:
        """The one way in which content gets into an attribute: as JSON, and only if asked for."""
        if self._content and span.is_recording():
            value = find()
            try:
                text = json.dumps(value, ensure_ascii=False, default=repr)
            except Exception:  # any value may be state, and none may make the run fail here
                text = reprlib.repr(value)
            span.set_attribute(name, without_surrogates(text))


class _ObservedTask(FullTask):
    perform = observable("task")(FullTask.perform)


class _Pause(Watcher[FullRun]):
    """Notes in a run's span that it has paused, at a question or at a breakpoint."""

    def __init__(self, span: "Span") -> None:
        self._span = span

    async def run_pauses(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        self._span.set_attribute("steploop.status", "paused")


@coroutine
def _inside(span: "Span", steps: Steps, is_chunk: Callable[[Any], bool] = lambda _: False) -> Steps:
    """As `yield from steps`, with the span current, except while a stream's reader has a chunk.

    A generator shares its reader's context, so the reader's own spans would land under ours.
    """
    from opentelemetry import context, trace

    inner = trace.set_span_in_context(span)
    token, step = context.attach(inner), None
    resume: Callable[[Any], Any] = steps.send
    try:
        while True:
            step = resume(step)
            if leaves := is_chunk(step):
                context.detach(token)
            try:
                resume, step = steps.send, (yield step)
            except BaseException as error:
                resume, step = steps.throw, error
            if leaves:
                token = context.attach(inner)
    except StopIteration as end:
        return end.value
    finally:
        context.detach(token)


# Attributes


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _about_model(model: str, endpoint: Any) -> Attributes:
    url, provider = endpoint.parts, endpoint.provider_name
    return {
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model,
        "server.address": url.hostname,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def _about_usage(usage: Attributes) -> Attributes:
    sent, received = usage["input_token_details"], usage["output_token_details"]
    return {
        "gen_ai.usage.input_tokens": usage["input_tokens"],
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": sent["cache_read"] or None,
        "gen_ai.usage.cache_creation.input_tokens": sent["cache_creation"] or None,
        "gen_ai.usage.reasoning.output_tokens": received["reasoning"] or None,
        "steploop.usage.estimated": usage["estimated"],
        "steploop.requests": usage["requests"],
    }


def _about_reply(facts: Attributes) -> Attributes:
    reason = facts.get("finish_reason")
    return {
        "gen_ai.response.id": facts.get("id"),
        "gen_ai.response.model": facts.get("model_name"),
        "gen_ai.response.finish_reasons": [reason] if reason else None,
    }


def _turn(message: BaseMessage) -> Attributes:
    """A message in the conventions' form. Images and other media are left out."""
    parts: list[Attributes] = [{"type": "text", "content": message.text}] if message.text else []
    if isinstance(message, ToolMessage):
        parts = [
            {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        ]
    parts += [
        {"type": "tool_call", "id": call.get("id"), "name": call["name"], "arguments": call["args"]}
        for call in getattr(message, "tool_calls", ())
    ]
    return {"role": OPENAI_ROLES.get(message.type, message.type), "parts": parts}


def _without_scratch(run: FullRun, values: Any) -> Any:
    """A Scratch key is never saved, so it is never exported either."""
    scratch = run.blueprint.state.scratch
    while run.parent:  # a subgraph is handed its parent's keys
        run = run.parent.run
        scratch = scratch | run.blueprint.state.scratch
    if isinstance(values, Mapping):
        return {key: values[key] for key in values if key not in scratch}
    return type(values).__name__ if scratch else values  # a Command or a state object may hold one
