"""Structured output: ask for a schema, check the answer here, and ask again if it is wrong."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..messages import AIMessage, HumanMessage, all_calls
from .adaptations import Change, StepDown
from .call import ChatCall, Invokable, Sender
from .errors import ModelError, SetupError, StructuredOutputError, TruncatedError
from .reply import was_cut
from .request import ChatRequest, schema_instruction
from .schema import for_pydantic, json_schema, resolve, rewrite, strict_schema, wrap_in_object
from .tokens import add_usage, make_usage
from .transport import Steps, Transport
from .validate import SchemaValidator, describe_faults
from .values import Json, as_dict, bracketed, from_json, is_json, to_json

Method = Literal["json_schema", "json_mode", "function_calling", "prompt"]


@dataclass(repr=False, eq=False)
class StructuredModel(Invokable[Any]):
    """What `with_structured_output` returns. Its streams yield one item: the checked answer."""

    _request: ChatRequest
    _transport: Transport
    send: Sender
    answer: "AnswerSchema"
    include_raw: bool
    reasks: int

    def stream(self, input: Any, config: Any = None, **params: Any) -> Iterator[Any]:
        yield self.invoke(input, config, **params)

    async def astream(self, input: Any, config: Any = None, **params: Any) -> AsyncIterator[Any]:
        yield await self.ainvoke(input, config, **params)

    def _call(self, request: ChatRequest) -> Steps[Any]:
        try:
            raw, parsed = yield from self._ask_until_valid(request)
        except StructuredOutputError as error:
            if not self.include_raw:
                raise
            return {"raw": error.reply, "parsed": None, "parsing_error": error}
        return {"raw": raw, "parsed": parsed, "parsing_error": None} if self.include_raw else parsed

    def _ask_until_valid(self, request: ChatRequest) -> Steps[tuple[AIMessage, Any]]:
        endpoint, question = self._transport.endpoint, request.messages
        deadline, usage = endpoint.deadline(), make_usage(requests=0)
        failure: ModelError
        for _ in range(int(self.reasks) + 1):
            call = ChatCall(request, endpoint, self.send, deadline)
            try:
                reply = yield from call.run()
            except ModelError as error:
                error.usage = add_usage(usage, call.usage)
                raise
            usage = add_usage(usage, call.usage)
            reply, text = replace(reply, usage_metadata=usage), _answer_text(reply)
            if was_cut(reply) and not is_json(text):
                failure = TruncatedError("The output limit cut the answer short")
                break
            try:
                return reply, self.answer.read(text)
            except ValueError as error:
                problem = endpoint.quote(str(error))
            failure = StructuredOutputError(f"The answer does not fit the schema: {problem}")
            advice = self._advice(call.request, text)
            correction = HumanMessage(f"That is not valid: {problem}. {advice}")
            request = replace(request, messages=[*question, AIMessage(text[:4000]), correction])
        failure.reply, failure.usage = reply, usage
        raise failure

    def _advice(self, sent: ChatRequest, text: str) -> str:
        """What to tell a model whose answer was wrong.

        The server may have accepted the schema and not applied it, so now the model is shown it.
        """
        if sent.server_enforces_schema():
            if is_json(text):
                return schema_instruction(self.answer.schema)
            self._transport.endpoint.learn(
                sent.model, {Change.SCHEMA_IN_PROMPT: "It ignored response_format."}
            )
        return "Answer again, correctly."


class AnswerSchema:
    """The answer that the caller wants: how to ask for it, and how to read it."""

    def __init__(self, wanted: Any) -> None:
        self.adapter = None
        if isinstance(wanted, Mapping):
            wanted = wanted.get("function") or wanted.get("json_schema") or wanted  # as on the wire
            name = wanted.get("title") or wanted.get("name")
            self.original = as_dict(wanted.get("schema") or wanted.get("parameters")) or {**wanted}
        else:
            from pydantic import TypeAdapter

            self.adapter = TypeAdapter(for_pydantic(wanted))
            name, self.original = getattr(wanted, "__name__", None), json_schema(wanted)
        self.name = re.sub(r"[^\w-]", "_", str(name or "answer"), flags=re.ASCII)[:64]
        # A broken reference is refused now, before any request.
        rewrite(self.original, lambda node: resolve(node.get("$ref", "#"), self.original))
        self.schema, self.wrapped = wrap_in_object(self.original)

    def forms(self, method: Method, strict: bool) -> dict[StepDown, Json]:
        """The body fields of each way to ask, the best first. After the last comes the prompt."""
        closed = strict_schema(self.schema) if strict and method == "json_schema" else None
        spec = {"name": self.name, "schema": closed or self.schema, "strict": bool(closed)}
        by_schema = {"response_format": {"type": "json_schema", "json_schema": spec}}
        json_mode = {StepDown("json_object"): {"response_format": {"type": "json_object"}}}
        tool = {"tools": [{"name": self.name, "parameters": self.schema}], "tool_choice": self.name}
        methods: dict[Method, dict[StepDown, Json]] = {
            "json_schema": {StepDown("json_schema", self.name): by_schema, **json_mode},
            "json_mode": json_mode,
            "function_calling": {StepDown("tool", self.name): tool},
            "prompt": {},
        }
        if method not in methods:
            raise SetupError(f"Unknown method {method!r}", f"Use one of {tuple(methods)}.")
        return methods[method]

    def read(self, text: str) -> Any:
        """The answer in `text`, or a ValueError with a message that the model can act on."""
        value = _find_json(text)
        if self.wrapped and as_dict(value).keys() == {"value"}:
            value = value["value"]
        validator = SchemaValidator(self.original)
        value = validator.without_placeholders(value, self.original)
        if self.adapter is None:
            return validator.check(value)
        from pydantic import ValidationError

        try:
            return self.adapter.validate_json(to_json(value))
        except ValidationError as error:
            raise ValueError(describe_faults(error.errors()[:10])) from None


def _answer_text(reply: AIMessage) -> str:
    if not (calls := all_calls(reply)):
        return reply.text
    arguments = calls[0]["args"]
    return arguments if isinstance(arguments, str) else to_json(arguments)


def _find_json(text: str) -> Any:
    """The whole text if it is JSON; otherwise its last object, list or code block that is."""
    spans = sorted(bracketed(text), key=lambda span: span.startswith("{"))
    blocks = [block.removeprefix("json") for block in text.split("```")[1::2]]
    found = next(filter(is_json, reversed([*blocks, *spans, text])), None)
    try:
        return from_json(found or max(spans, key=len, default=text))
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
