"""The checks behind `steploop doctor`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from ....engine import llm
from ....engine.messages import HumanMessage, ToolMessage

_GREETING = "Reply with the one word: ready"
_ANSWER = {
    "title": "Answer",
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": ["red", "green", "blue"]}},
    "required": ["colour"],
}
_TOOL = {
    "name": "read_thermometer",
    "description": "Read the temperature in a room.",
    "parameters": {"type": "object", "properties": {"room": {"type": "string"}}},
}


class Finding(NamedTuple):
    status: Literal["ok", "partly", "failed", "skipped"]
    detail: str
    fix: str = ""


def probe(model: llm.ChatModel, embeddings: llm.Embeddings) -> Iterator[tuple[str, Finding]]:
    """Each check's name and finding, as soon as it is known."""
    basics = _basics(model)
    yield from basics.items()
    features = {"streaming": _streaming, "json_schema": _json_schema, "tool_calls": _tool_calls}
    checks: dict[str, Callable[[], Finding]] = {
        **{name: partial(_with_room, check, model) for name, check in features.items()},
        "embeddings": partial(_embeddings, embeddings),
        "usage": partial(_usage, model),
    }
    for name, check in checks.items():
        try:
            yield name, check() if basics["model"].status == "ok" else _skipped()
        except llm.ModelError as error:
            yield name, _failed(error)
    yield "vocabulary", _vocabulary(model)


def _basics(model: llm.ChatModel) -> dict[str, Finding]:
    """One short chat tests three things, and the kind of its error tells which is at fault."""
    reached, admitted = Finding("ok", "the server answers"), Finding("ok", "access is allowed")
    try:
        return {"reach": reached, "key": admitted, "model": _with_room(_chat, model)}
    except llm.AuthenticationError as error:
        reach = reached if error.status else _skipped()
        return {"reach": reach, "key": _failed(error), "model": _skipped()}
    except llm.BillingError as error:
        return {"reach": reached, "key": _failed(error), "model": _skipped()}
    except llm.ModelTimeoutError as error:
        silent = Finding("partly", "the server takes the connection, but did not answer in time")
        return {"reach": silent, "key": _skipped(), "model": _failed(error)}
    except llm.ModelError as error:
        if not error.status and isinstance(error, llm.UnreachableError | llm.SetupError):
            return {"reach": _failed(error), "key": _skipped(), "model": _skipped()}
        with suppress(llm.ModelError):
            if (names := model.list_models()) and model.model not in names:
                error.advice += f" The endpoint lists: {', '.join(names[:20])}."
        return {"reach": reached, "key": _skipped(), "model": _failed(error)}


def _with_room(check: Callable[[llm.ChatModel], Finding], model: llm.ChatModel) -> Finding:
    """Keep checks cheap, but give a reasoning model the room that it needs."""
    try:
        return check(model.bind(max_tokens=100))
    except llm.TruncatedError:
        return check(model.bind(max_tokens=4000))


def _chat(model: llm.ChatModel) -> Finding:
    return Finding("ok", f"it replied {model.invoke(_GREETING).text.strip()[:40]!r}")


def _streaming(model: llm.ChatModel) -> Finding:
    pieces = sum(bool(chunk.text) for chunk in model.stream("Count from one to five in words."))
    if pieces > 1:
        return Finding("ok", f"the reply came in {pieces} pieces")
    return Finding("partly", "the reply came in one piece", "Turn off buffering in any proxy.")


def _json_schema(model: llm.ChatModel) -> Finding:
    """The question does not hint at the schema, so only a server that applies it passes at once."""
    before = model.usage["requests"]
    model.with_structured_output(_ANSWER, reasks=1).invoke("Pick one.")
    if model.usage["requests"] == before + 1:
        return Finding("ok", "the server applies a schema")
    return Finding("partly", "the schema has to go in the prompt; answers are still checked here")


def _tool_calls(model: llm.ChatModel) -> Finding:
    question = HumanMessage("Use the tool to read the temperature in the room named lab.")
    reply = model.bind_tools([_TOOL], tool_choice="required").invoke([question])
    if not reply.tool_calls:
        fix = "Use a model that is trained to call tools, and the server's tool parser for it."
        return Finding("failed", reply.invalid_tool_calls[0]["error"], fix)
    results = [ToolMessage("21 °C", tool_call_id=call["id"]) for call in reply.tool_calls]
    model.bind_tools([_TOOL]).invoke([question, reply, *results])
    return Finding("ok", "the model called a tool and took its result")


def _embeddings(embeddings: llm.Embeddings) -> Finding:
    try:
        vectors = embeddings.embed_documents(["one", "two"])
    except llm.ModelError as error:
        fix = f"Name an embedding model with --embedding-model. {error.advice}"
        return Finding("failed", error.cause, fix)
    return Finding("ok", f"vectors of {len(vectors[0])} dimensions")


def _usage(model: llm.ChatModel) -> Finding:
    if model.usage["estimated"]:
        return Finding("partly", "some replies came without token counts, so those are estimated")
    return Finding("ok", f"reported by the server: {model.usage['total_tokens']} tokens so far")


def _vocabulary(model: llm.ChatModel) -> Finding:
    if llm.counts_are_estimates(model.model):
        return Finding("partly", "local token counts are estimates", "Run `steploop vocabulary`.")
    return Finding("ok", "tokens are counted with tiktoken")


def _failed(error: llm.ModelError) -> Finding:
    if isinstance(error, llm.ModelTimeoutError):
        return Finding("failed", error.cause, "Raise --timeout: the server may be busy or loading.")
    return Finding("failed", error.cause, error.advice)


def _skipped() -> Finding:
    return Finding("skipped", "cannot tell until the failure is fixed")
