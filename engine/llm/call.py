"""One chat call from start to finish: send, adapt, retry, account, record."""

import time
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Generic, Self

from ..context import emit_message, is_private, observable, record_event
from ..messages import AIMessage, all_calls, new_message_id
from .adaptations import FOR_ONE_CALL, changes_for, worth_remembering
from .endpoint import Endpoint
from .errors import ContextOverflowError, MissingToolCallError, ModelError, ModelTimeoutError
from .exchange import with_retries
from .reply import AIMessageChunk, ReplyBuilder, StreamPreview, check_reply
from .request import ChatRequest
from .tokens import (
    Usage,
    add_usage,
    count_tokens,
    make_usage,
    read_usage,
    sign_of_cut,
    was_surely_cut,
)
from .transport import Steps, T, Transport
from .values import REASONING, Json

# Sends a request's body before a deadline. The response's payloads come among its steps.
Sender = Callable[[ChatRequest, Json, float], Iterable[Any]]
_WINDOW_ADVICE = (
    "Enlarge its context window (for Ollama, set OLLAMA_CONTEXT_LENGTH), "
    "or set context_size to match."
)


class Invokable(Generic[T]):
    """The ways to call a model, whether it answers with a message or with a structured value."""

    _transport: Transport
    _request: ChatRequest  # the settings that every call starts from

    def invoke(self, input: Any, config: Any = None, **params: Any) -> T:
        """Reply to a string, a message, a list of messages or a prompt value.

        `config` may hold `tags` and `metadata`. `params` are body fields for this call alone.
        """
        return self._transport.run(self._call(self._request.asking(input, config, params)))

    def __call__(self, input: Any, config: Any = None) -> T:
        """As `invoke`. LangChain chains any callable, so `prompt | model` works."""
        return self.invoke(input, config)

    async def ainvoke(self, input: Any, config: Any = None, **params: Any) -> T:
        return await self._transport.arun(self._call(self._request.asking(input, config, params)))

    def with_config(self, config: Any = None, **settings: Any) -> Self:
        """A copy whose calls have these `tags` and `metadata`."""
        labelled = copy(self)
        labelled._request = self._request.with_labels(config).with_labels(settings)
        return labelled

    def _call(self, request: ChatRequest) -> Steps[T]:
        raise NotImplementedError


class ChatCall:
    """One question, asked until there is a usable reply or no hope of one.

    It is three loops, one inside the other. `run` tries again after a failure that may pass. `_ask`
    changes the request after a refusal. `_attempt` sends one request and reads its reply.
    """

    def __init__(
        self, request: ChatRequest, endpoint: Endpoint, send: Sender, deadline: float
    ) -> None:
        self.request = replace(request, changes=dict(endpoint.changes))
        self.endpoint, self.send, self.deadline = endpoint, send, deadline
        self.id = new_message_id()
        self.usage = make_usage(requests=0)
        self.message: AIMessage | None = None  # from the latest attempt
        self.has_shown_chunks = False
        self.tries = 0

    @observable("chat")
    def run(self) -> Steps[AIMessage]:
        """Every chat call passes through here: sync or async, streamed or whole, or structured."""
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
                model=self.request.model,
                prompt=self.request.prompt(),
                reply=self.message,
                usage=self.usage,
                seconds=time.monotonic() - started,
                error=problem,
            )
        if self.request.stream:
            yield self._show(self.preview.last_chunk(message))
        return message

    def _ask(self) -> Steps[AIMessage]:
        """Send the request, changing it for as long as the server's objections suggest how."""
        self.tries += 1
        while True:
            body = self.request.body()
            try:
                message = yield from self._attempt(body)
            except ModelError as error:
                if self.has_shown_chunks:  # a second try would show the text twice
                    error.retryable = False
                if self.has_shown_chunks or not self._adapt(error, body):
                    raise
            else:
                self._report_changes()
                return message

    def _adapt(self, error: ModelError, body: Json) -> bool:
        """Take up the first change that makes a difference, if there is one."""
        request, keeps_failing = self.request, self.tries > self.endpoint.max_retries > 0
        for change in changes_for(error, body, request.form, keeps_failing):
            changed = replace(request, changes={**request.changes, change: error.cause})
            if changed.body() != body:
                self.request = changed
                return True
        return False

    def _report_changes(self) -> None:
        """The request has worked. Later calls start with the changes that made it work."""
        model, changes = self.request.model, self.request.changes
        self.endpoint.learn(model, worth_remembering(changes))
        for change in changes.keys() & FOR_ONE_CALL:
            warning = f"A call to {model} had to {change}."
            self.endpoint.warn_once(warning, changes[change])

    def _attempt(self, body: Json) -> Steps[AIMessage]:
        self.request.check_fits()
        endpoint, arrived_whole = self.endpoint, False
        reply = ReplyBuilder(self.request, endpoint)
        if self.request.stream:
            hidden = [*endpoint.secrets, *self.request.unsent_stops]
            self.preview = StreamPreview(reply.tags, hidden, endpoint.lone_closing_tag)
        try:
            for item in self.send(self.request, body, self.deadline):
                if isinstance(item, dict):
                    yield from self._receive(reply, item)
                else:
                    yield item  # a step, for the transport
            arrived_whole = True
        except ModelTimeoutError:
            reply.started = True  # the server may well have done the work
            raise
        finally:
            message = self._account_for(reply, arrived_whole)
        endpoint.lone_closing_tag = reply.lone_closing_tag()
        check_reply(message, endpoint)
        self._check_prompt_was_read(reply)
        required = self.request.required_tools
        if required and not any(call["name"] in required for call in all_calls(message)):
            raise MissingToolCallError(f"The model did not call {' or '.join(required)}")
        return message

    def _check_prompt_was_read(self, reply: ReplyBuilder) -> None:
        """An answer to part of a prompt is an error. A mere sign of one gets a warning."""
        request, usage = self.request, read_usage(reply.metadata.get("token_usage", {}))
        if usage and (sign := sign_of_cut(request.messages, request.model, usage["input_tokens"])):
            self.endpoint.warn_once(f"{sign}. {_WINDOW_ADVICE}")
            if not request.context_size and was_surely_cut(request.messages, usage):
                raise ContextOverflowError(sign, _WINDOW_ADVICE)

    def _receive(self, reply: ReplyBuilder, payload: Json) -> Iterator[AIMessageChunk]:
        """Add a payload to the reply, and give the chunk that it lets us show, if any."""
        reasoning, text = reply.add(payload)
        # A reply that must hold a call may have to be asked for again, so its text is held back.
        if self.request.stream and not self.request.required_tools:
            reasoning, text = self.preview.feed(reasoning, text)
            if reasoning or text:
                extras = {REASONING: reasoning} if reasoning else {}
                yield self._show(AIMessageChunk(text, id=self.id, additional_kwargs=extras))

    def _show(self, chunk: AIMessageChunk) -> AIMessageChunk:
        """Send a chunk to the graph's `messages` stream, on its way to the caller."""
        self.has_shown_chunks = True
        if not is_private(self.request.tags):
            tags = {"tags": list(self.request.tags)} if self.request.tags else {}
            emit_message(chunk, self.request.metadata | tags)
        return chunk

    def _account_for(self, reply: ReplyBuilder, arrived_whole: bool) -> AIMessage:
        """Build an attempt's message and count its cost, however the attempt ended."""
        message = reply.message(arrived_whole)
        usage = self._cost(reply, message)
        self.endpoint.count(usage)
        self.usage = add_usage(self.usage, usage)
        message.id, message.usage_metadata = self.id, self.usage
        self.message = message if reply.started else None
        return message

    def _cost(self, reply: ReplyBuilder, message: AIMessage) -> Usage:
        """What the server reported, with estimates for what it did not."""
        reported = read_usage(reply.metadata.get("token_usage", {}))
        if not reply.started or (reported and reported["output_tokens"]):
            return reported or make_usage()
        sent = reported or make_usage(self.request.prompt_tokens())
        received = count_tokens(message, self.request.model)
        return add_usage(sent, make_usage(0, received, estimated=True, requests=0))
