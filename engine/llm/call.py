"""One chat call from start to finish: send, adapt, retry, account, record. No I/O: see steps.py."""

import time
from typing import TYPE_CHECKING

from ..context import emit_message, record_event
from ..messages import AIMessage, new_message_id
from .adapt import CALL_IN_PROMPT, CAPS, changes_for
from .chunks import REASONING, AIMessageChunk, last_chunk
from .errors import (
    ContextOverflowError,
    MissingToolCallError,
    ModelError,
    ModelTimeoutError,
    RequestError,
)
from .exchange import warn, with_retries
from .history import all_calls
from .reply import Reply, check_reply
from .request import Request, tool_names
from .steps import Steps
from .thinking import Preview
from .tokens import count_tokens
from .usage import Usage, add_usage, make_usage, read_usage
from .values import Json, as_dict, as_text, to_json

if TYPE_CHECKING:
    from .chat import ChatModel


class Call:
    """`run` retries `_ask`, which adapts `_attempt`, which is one request."""

    def __init__(self, model: "ChatModel", request: Request, deadline: float) -> None:
        self.model, self.request, self.deadline = model, request, deadline
        self.endpoint, self.learned = model._endpoint, model._learned
        self.id = new_message_id()
        self.changes = dict(self.learned.changes)  # remembered only once they have worked
        self.usage = make_usage(requests=0)
        self.message: AIMessage | None = None  # from the latest attempt
        self.preview = Preview(self.endpoint.secrets, self.learned.starts_in_thought)
        self.shown = False

    def run(self) -> Steps[AIMessage]:
        started = time.monotonic()
        problem: str | None = "The call was abandoned."
        try:
            message = yield from with_retries(self._ask, self.endpoint.max_retries, self.deadline)
            problem = None
        except ModelError as error:
            error.usage, error.reply, problem = self.usage, self.message, str(error)
            raise
        finally:
            record_event(
                "model",
                model=self.model.model,
                prompt=self.request.prompt(self.changes),
                reply=self.message,
                usage=self.usage,
                seconds=time.monotonic() - started,
                error=problem,
            )
        if self.request.stream:
            text, thoughts = self.preview.answer.passed, self.preview.thoughts.passed
            yield from self._show(last_chunk(message, "".join(text), "".join(thoughts)))
        return message

    def _ask(self) -> Steps[AIMessage]:
        """Send the request, changing it for as long as the server's objections suggest how."""
        while True:
            body = self._body()
            try:
                message = yield from self._attempt(body)
            except ModelError as error:
                if self.shown:  # a second try would show the text twice
                    error.retryable = False
                if self.shown or not self._adapt(error, body):
                    raise
            else:
                for change, cause in self.changes.items():
                    self.model._learn(change, cause)
                return message

    def _adapt(self, error: ModelError, body: Json) -> bool:
        """Take up the first change that is new and makes a difference, if there is one."""
        options = [CALL_IN_PROMPT] if isinstance(error, MissingToolCallError) else []
        if isinstance(error, RequestError):
            options += changes_for(error, body)
        for change in options:
            changes = {**self.changes, change: error.cause}
            if self.request.body(self.model.model, self.endpoint.address, changes) != body:
                self.changes = changes
                return True
        return False

    def _body(self) -> Json:
        body = self.request.body(self.model.model, self.endpoint.address, self.changes)
        if limit := self.model.context_size:
            needed = self._prompt_tokens() + sum(body.get(cap, 0) for cap in CAPS)
            if needed > limit:
                raise ContextOverflowError(
                    f"The request needs about {needed:,} tokens, and context_size is {limit:,}"
                )
        return body

    def _attempt(self, body: Json) -> Steps[AIMessage]:
        reply, whole = Reply(self.endpoint), False
        try:
            yield from self._receive(body, reply)
            whole = True
        except ModelTimeoutError:
            reply.started = True  # the server may well have done the work
            raise
        finally:
            message = self._settle(reply, whole)
        self.learned.starts_in_thought = reply.lacks_opening_tag()
        check_reply(message, self.endpoint)
        required, called = self.request.required_tools, all_calls(message)
        if required and not any(call["name"] in required for call in called):
            raise MissingToolCallError(f"The model did not call {' or '.join(required)}")
        return message

    def _receive(self, body: Json, reply: Reply) -> Steps[None]:
        exchange = self.model._exchange(self.request, self.deadline)
        self.preview = Preview(self.endpoint.secrets, self.learned.starts_in_thought)
        # A reply that must hold a call may have to be asked for again, so its text is held back.
        live = self.request.stream and not self.request.required_tools
        yield from exchange.send("/chat/completions", body)
        while (payload := (yield from exchange.receive())) is not None:
            reasoning, text = reply.add(payload)
            exchange.complete |= "finish_reason" in reply.metadata
            if live:
                yield from self._show_piece(*self.preview.feed(reasoning, text))

    def _show_piece(self, reasoning: str, text: str) -> Steps[None]:
        if reasoning or text:
            extras = {REASONING: reasoning} if reasoning else {}
            yield from self._show(AIMessageChunk(text, id=self.id, additional_kwargs=extras))

    def _show(self, chunk: AIMessageChunk) -> Steps[None]:
        self.shown = True
        emit_message(chunk)
        yield chunk

    def _settle(self, reply: Reply, whole: bool) -> AIMessage:
        """Build an attempt's message and count its cost, however the attempt ended."""
        tools = tool_names(self.request.params.get("tools", []))
        message = reply.message(bool(tools), tools if self.model.text_tool_calls else (), whole)
        usage = self._cost(reply, message)
        self.model._count(usage)
        self.usage = add_usage(self.usage, usage)
        message.id, message.usage_metadata = self.id, self.usage
        self.message = message if reply.started else None
        return message

    def _cost(self, reply: Reply, message: AIMessage) -> Usage:
        """What the server reported, with estimates for what it did not."""
        reported = read_usage(as_dict(reply.metadata.get("token_usage")))
        if reported:
            self._check_nothing_was_dropped(reported)
        if not reply.started or (reported and reported["output_tokens"]):
            return reported or make_usage()
        sent = reported or make_usage(self._prompt_tokens())
        received = count_tokens(message, self.model.model)
        return add_usage(sent, make_usage(0, received, estimated=True, requests=0))

    def _prompt_tokens(self) -> int:
        tools = self.request.params.get("tools")
        count = count_tokens(self.request.prompt(self.changes), self.model.model)
        return count + (count_tokens(to_json(tools), self.model.model) if tools else 0)

    def _check_nothing_was_dropped(self, usage: Usage) -> None:
        read = usage["input_tokens"]
        size = sum(len(as_text(m.content).encode(errors="replace")) for m in self.request.messages)
        # Counting is slow, so first rule out most requests by their size.
        if size > max(8000, 7 * read) and (sent := self._prompt_tokens()) > 2 * read:
            warn(
                f"The endpoint read {read:,} prompt tokens of about {sent:,}, so it may have "
                "dropped messages. Enlarge its context window, or set context_size to match."
            )
