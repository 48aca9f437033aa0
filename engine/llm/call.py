"""One chat call from start to finish: send, adapt, retry, account, record."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..context import emit_message, record_event
from ..messages import AIMessage, new_message_id
from . import errors
from .exchange import with_retries
from .reply import AIMessageChunk, Preview, Reply, check_reply
from .request import CALL_IN_PROMPT, CAPS, Request, changes_for
from .tokens import Usage, add_usage, count_tokens, make_usage, read_usage
from .tool_calls import all_calls
from .transport import Steps
from .values import REASONING, Json, as_text, to_json

if TYPE_CHECKING:
    from .models import ChatModel


class Call:
    """`run` retries `_ask`, which adapts `_attempt`, which is one request."""

    def __init__(self, model: "ChatModel", request: Request, deadline: float) -> None:
        self.model, self.endpoint, self.deadline = model, model._endpoint, deadline
        self.request = replace(request, changes=dict(self.endpoint.changes))
        self.id = new_message_id()
        self.usage = make_usage(requests=0)
        self.message: AIMessage | None = None  # from the latest attempt
        self.shown = False

    def run(self) -> Steps[AIMessage]:
        started = time.monotonic()
        problem: str | None = "The call was abandoned."
        try:
            message = yield from with_retries(self._ask, self.endpoint.max_retries, self.deadline)
            problem = None
        except errors.ModelError as error:
            error.usage, error.reply, problem = self.usage, self.message, str(error)
            raise
        finally:
            record_event(
                "model",
                model=self.request.model,
                prompt=self.request.prompt(),
                reply=self.message,
                usage=self.usage,
                seconds=time.monotonic() - started,
                error=problem,
            )
        if self.request.stream:
            yield self._shown(self.preview.last_chunk(message))
        return message

    def _ask(self) -> Steps[AIMessage]:
        """Send the request, changing it for as long as the server's objections suggest how."""
        while True:
            body = self.request.body()
            try:
                message = yield from self._attempt(body)
            except errors.ModelError as error:
                if self.shown:  # a second try would show the text twice
                    error.retryable = False
                if self.shown or not self._adapt(error, body):
                    raise
            else:
                self.endpoint.learn(self.request.model, self.request.changes)  # they have worked
                return message

    def _adapt(self, error: errors.ModelError, body: Json) -> bool:
        """Take up the first change that makes a difference, if there is one."""
        options = [CALL_IN_PROMPT] if isinstance(error, errors.MissingToolCallError) else []
        if isinstance(error, errors.RequestError):
            options += changes_for(error, body)
        for change in options:
            changed = replace(self.request, changes={**self.request.changes, change: error.cause})
            if changed.body() != body:
                self.request = changed
                return True
        return False

    def _attempt(self, body: Json) -> Steps[AIMessage]:
        self._check_size(body)
        reply, whole, self.preview = Reply(self.endpoint), False, Preview(self.endpoint)
        try:
            listen = partial(self._listen, reply)
            yield from self.model._send(self.request, body, self.deadline, listen)
            whole = True
        except errors.ModelTimeoutError:
            reply.started = True  # the server may well have done the work
            raise
        finally:
            message = self._settle(reply, whole)
        self.endpoint.starts_in_thought = reply.lacks_opening_tag()
        check_reply(message, self.endpoint)
        required = self.request.required_tools
        if required and not any(call["name"] in required for call in all_calls(message)):
            raise errors.MissingToolCallError(f"The model did not call {' or '.join(required)}")
        return message

    def _listen(self, reply: Reply, payload: Json) -> Iterator[AIMessageChunk]:
        reasoning, text = reply.add(payload)
        # A reply that must hold a call may have to be asked for again, so its text is held back.
        if self.request.stream and not self.request.required_tools:
            reasoning, text = self.preview.feed(reasoning, text)
            if reasoning or text:
                extras = {REASONING: reasoning} if reasoning else {}
                yield self._shown(AIMessageChunk(text, id=self.id, additional_kwargs=extras))

    def _shown(self, chunk: AIMessageChunk) -> AIMessageChunk:
        self.shown = True
        emit_message(chunk)
        return chunk

    def _settle(self, reply: Reply, whole: bool) -> AIMessage:
        """Build an attempt's message and count its cost, however the attempt ended."""
        tools = self.request.tool_names
        message = reply.message(bool(tools), tools if self.model.text_tool_calls else (), whole)
        usage = self._cost(reply, message)
        self.endpoint.count(usage)
        self.usage = add_usage(self.usage, usage)
        message.id, message.usage_metadata = self.id, self.usage
        self.message = message if reply.started else None
        return message

    def _cost(self, reply: Reply, message: AIMessage) -> Usage:
        """What the server reported, with estimates for what it did not."""
        if reported := read_usage(reply.metadata.get("token_usage", {})):
            self._check_nothing_was_dropped(reported["input_tokens"])
        if not reply.started or (reported and reported["output_tokens"]):
            return reported or make_usage()
        sent = reported or make_usage(self._prompt_tokens())
        received = count_tokens(message, self.request.model)
        return add_usage(sent, make_usage(0, received, estimated=True, requests=0))

    def _prompt_tokens(self) -> int:
        tools, model = self.request.params.get("tools"), self.request.model
        count = count_tokens(self.request.prompt(), model)
        return count + (count_tokens(to_json(tools), model) if tools else 0)

    def _check_size(self, body: Json) -> None:
        if limit := self.model.context_size:
            needed = self._prompt_tokens() + sum(body.get(cap, 0) for cap in CAPS)
            if needed > limit:
                cause = f"The request needs about {needed:,} tokens, and context_size is {limit:,}"
                raise errors.ContextOverflowError(cause)

    def _check_nothing_was_dropped(self, read: int) -> None:
        size = sum(len(as_text(m.content).encode(errors="replace")) for m in self.request.messages)
        # Counting is slow, so first rule out most requests by their size.
        if size > max(8000, 7 * read) and (sent := self._prompt_tokens()) > 2 * read:
            errors.warn(
                f"The endpoint read {read:,} prompt tokens of about {sent:,}, so it may have "
                "dropped messages. Enlarge its context window, or set context_size to match."
            )
