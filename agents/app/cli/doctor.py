"""`steploop doctor`: find out what an endpoint supports, and how to fix the rest."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from ....engine import llm
from ....engine.llm.reply import was_cut
from ....engine.messages import HumanMessage, ToolMessage
from ....tools.errors import InputError
from ....tools.experiments import load_spec
from ....tools.search import Candidate
from ...campaign.state import new_state
from ...experiment.planning.advisor import for_decisions
from ...experiment.session import Situation
from ...experiment.view import Campaign
from .models import client, model_place, place_of
from .terminal import print_json, show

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


# A campaign with each kind of parameter, so that its schema has every keyword that one may have.
_SPEC = {
    "parameters": {"heat": {"low": 0.5, "high": 9}, "layers": [1, 2], "gas": ["air", "argon"]},
    "metrics": {"purity": "maximize"},
}
_DECIDE = "The campaign is over. Answer with the action FINISH and a reason of three words."
# Checks start cheap. A reasoning model then gets room, and at last whatever the server allows.
_OUTPUT_CAPS = (100, 16_000)


class CheckResult(NamedTuple):
    """How one check went, and what the user can do about it."""

    status: Literal["ok", "partly", "failed", "skipped"]
    detail: str
    fix: str = ""


_SKIPPED = CheckResult("skipped", "cannot tell until the failure is fixed")


def doctor(args: Namespace) -> int:
    """Succeeds if the model can chat at all. The other checks are of optional features."""
    if not (place := model_place(args)):
        raise InputError("No model to check. Add --model NAME or set STEPLOOP_MODEL.")
    name, limits = place["model"], {"timeout": args.timeout, "max_retries": 0}
    embedder = place_of(args.embedding_model or name, args.base_url)
    embedder["provider"] = embedder["provider"] or place["provider"]
    model = client(llm.ChatModel, **place, **limits)
    embeddings = client(llm.Embeddings, **embedder, **limits)

    if not args.json:
        show(f"{name} at {model.base_url}")
    checks = {}
    for check, result in probe(model, embeddings):
        checks[check] = result._asdict()
        if not args.json:
            show(f"  {result.status:8}{check:13}{result.detail}")
            if result.fix:
                show(f"{'Fix: ':>28}{result.fix}")
    works = checks["model"]["status"] == "ok"
    if args.json:
        about = {"model": name, "base_url": model.base_url, "ok": works}
        print_json({**about, "checks": checks, "adaptations": model.adaptations})
    return 0 if works else 1


def probe(model: llm.ChatModel, embeddings: llm.Embeddings) -> Iterator[tuple[str, CheckResult]]:
    """Each check's name and result, as soon as it is known."""
    basics = _basics(model)
    yield from basics.items()
    features = {"streaming": _streaming, "json_schema": _json_schema, "tool_calls": _tool_calls}
    checks: dict[str, Callable[[], CheckResult]] = {
        **{name: partial(_with_room, check, model) for name, check in features.items()},
        "embeddings": partial(_embeddings, embeddings),
        "usage": partial(_usage, model),
    }
    for name, check in checks.items():
        try:
            yield name, check() if basics["model"].status == "ok" else _SKIPPED
        except llm.ModelError as error:
            yield name, _failed(error)
    yield "vocabulary", _vocabulary(model)


def _basics(model: llm.ChatModel) -> dict[str, CheckResult]:
    """One short chat tests three things, and the kind of its error tells which is at fault."""
    reached = CheckResult("ok", "the server answers")
    admitted = CheckResult("ok", "access is allowed")
    try:
        return {"reach": reached, "key": admitted, "model": _with_room(_chat, model)}
    except (llm.AuthenticationError, llm.BillingError) as error:
        reach = reached if error.status else _SKIPPED
        return {"reach": reach, "key": _failed(error), "model": _SKIPPED}
    except llm.ModelTimeoutError as error:
        silent = CheckResult(
            "partly", "the server takes the connection, but did not answer in time"
        )
        return {"reach": silent, "key": _SKIPPED, "model": _failed(error)}
    except llm.ModelError as error:
        if not error.status and isinstance(error, llm.UnreachableError | llm.SetupError):
            return {"reach": _failed(error), "key": _SKIPPED, "model": _SKIPPED}
        with suppress(llm.ModelError):
            if (names := model.list_models()) and model.model not in names:
                error.advice += f" The endpoint lists: {', '.join(names[:20])}."
        return {"reach": reached, "key": _SKIPPED, "model": _failed(error)}


def _with_room(check: Callable[[llm.ChatModel], CheckResult], model: llm.ChatModel) -> CheckResult:
    """Run a check, and again with a higher output cap for as long as the cap is what stops it."""
    for cap in _OUTPUT_CAPS:
        try:
            return check(model.bind(max_tokens=cap))
        except llm.ModelError as error:
            if not _is_about_the_cap(error):
                raise
    return check(model)


def _is_about_the_cap(error: llm.ModelError) -> bool:
    if isinstance(error, llm.TruncatedError | llm.EmptyReplyError | llm.ContextOverflowError):
        return True
    if error.reply and was_cut(error.reply):
        return True
    return bool(re.search(r"max.?(completion.|output.)?tokens|budget.tokens", error.cause, re.I))


def _chat(model: llm.ChatModel) -> CheckResult:
    return CheckResult("ok", f"it replied {model.invoke(_GREETING).text.strip()[:40]!r}")


def _streaming(model: llm.ChatModel) -> CheckResult:
    chunks = list(model.stream("Count from one to five in words."))
    if (pieces := sum(bool(chunk.text) for chunk in chunks)) > 1:
        return CheckResult("ok", f"the reply came in {pieces} pieces")
    if was_cut(chunks[-1]):
        raise llm.TruncatedError("The output limit cut the reply short")
    return CheckResult("partly", "the reply came in one piece", "Turn off buffering in any proxy.")


def _json_schema(model: llm.ChatModel) -> CheckResult:
    """Whether the server applies a simple schema, and takes the two that a campaign sends."""
    before = model.usage["requests"]
    # The question does not hint at the schema, so only a server that applies it passes at once.
    model.with_structured_output(_ANSWER, reasks=1).invoke("Pick one.")
    applies_schemas = model.usage["requests"] == before + 1
    refusals = _refusals_of_campaign_schemas(model)
    if applies_schemas and not refusals:
        return CheckResult("ok", "the server applies a schema, and takes a campaign's")
    subject = "a campaign's schema" if applies_schemas else "the schema"
    detail = f"{subject} has to go in the prompt; answers are still checked here"
    return CheckResult("partly", ". ".join([detail, *refusals[:1]]))


def _refusals_of_campaign_schemas(model: llm.ChatModel) -> list[str]:
    """Ask for a decision as a campaign does, in both schemas. Gives why any had to be changed."""
    candidate = Candidate({"heat": 1.0, "layers": 1, "gas": "air"}, "initial")
    situation = Situation(Campaign(load_spec(_SPEC), new_state()), [candidate])
    known = model.adaptations
    for full in (False, True):
        if error := for_decisions(model, situation, full).invoke(_DECIDE)["parsing_error"]:
            raise error
    return [cause for change, cause in model.adaptations.items() if change not in known]


def _tool_calls(model: llm.ChatModel) -> CheckResult:
    question = HumanMessage("Use the tool to read the temperature in the room named lab.")
    reply = model.bind_tools([_TOOL], tool_choice="required").invoke([question])
    if not reply.tool_calls and was_cut(reply):
        raise llm.TruncatedError("The output limit cut the call short")
    if not reply.tool_calls:
        fix = "Use a model that is trained to call tools, and the server's tool parser for it."
        return CheckResult("failed", reply.invalid_tool_calls[0]["error"], fix)
    results = [ToolMessage("21 °C", tool_call_id=call["id"]) for call in reply.tool_calls]
    model.bind_tools([_TOOL]).invoke([question, reply, *results])
    return CheckResult("ok", "the model called a tool and took its result")


def _embeddings(embeddings: llm.Embeddings) -> CheckResult:
    try:
        vectors = embeddings.embed_documents(["one", "two"])
    except llm.ModelError as error:
        fix = f"Name an embedding model with --embedding-model. {error.advice}"
        return CheckResult("failed", error.cause, fix)
    return CheckResult("ok", f"vectors of {len(vectors[0])} dimensions")


def _usage(model: llm.ChatModel) -> CheckResult:
    if model.usage["estimated"]:
        return CheckResult(
            "partly", "some replies came without token counts, so those are estimated"
        )
    return CheckResult("ok", f"reported by the server: {model.usage['total_tokens']} tokens so far")


def _vocabulary(model: llm.ChatModel) -> CheckResult:
    if llm.counts_are_estimates(model.model):
        return CheckResult(
            "partly", "local token counts are estimates", "Run `steploop vocabulary`."
        )
    return CheckResult("ok", "tokens are counted with tiktoken")


def _failed(error: llm.ModelError) -> CheckResult:
    if isinstance(error, llm.ModelTimeoutError):
        return CheckResult(
            "failed", error.cause, "Raise --timeout: the server may be busy or loading."
        )
    return CheckResult("failed", error.cause, error.advice)
