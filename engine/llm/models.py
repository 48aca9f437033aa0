"""`ChatModel`: what a user holds. It gathers settings, and call.py does the work."""

from collections.abc import AsyncGenerator, Generator, Sequence
from copy import copy
from dataclasses import fields
from typing import Any, Literal, Self

from ..context import streams_messages
from ..messages import AIMessage, to_messages
from ..plain import NotOffered
from .call import ChatCall
from .endpoint import Endpoint
from .errors import SetupError, check_number
from .exchange import Exchange, PayloadHandler
from .request import ChatRequest
from .responses import UNSUPPORTED_FIELDS, ResponsesExchange
from .schema import strict_tool
from .settings import CONFIG_KEYS, Labels, merge_params
from .streaming import AIMessageChunk
from .structured import AnswerSchema, Method, StructuredModel
from .tokens import Usage, count_tokens
from .transport import Stepper, Steps, Transport
from .values import Json, as_dict, as_list, as_text

_CONNECTION_SETTINGS = frozenset(field.name for field in fields(Endpoint))


class ModelClient:
    """A model at an endpoint. Threads, event loops and forked processes may share it.

    Its copies, such as `bind` makes, share its connections, its usage and its adaptations.
    """

    def __init__(self, model: str, base_url: str | None, api_key: Any, settings: Json) -> None:
        """Takes the connection settings out of `settings`."""
        if not isinstance(model, str) or not model.strip():
            raise SetupError("The model has no name", "Give the name that the server knows it by.")
        connection = {key: settings.pop(key) for key in _CONNECTION_SETTINGS & settings.keys()}
        self.model = model
        self._endpoint = Endpoint(base_url, api_key, **connection)
        self._transport = Transport(self._endpoint)

    @property
    def base_url(self) -> str:
        """The endpoint's address, without any password or query."""
        return self._endpoint.address

    @property
    def usage(self) -> Usage:
        """The total of every request so far, failed ones included."""
        return dict(self._endpoint.usage)

    @property
    def adaptations(self) -> dict[str, str]:
        """Each change that this server has made necessary, with its cause."""
        return {str(change): cause for change, cause in self._endpoint.changes.items()}

    def list_models(self) -> list[str]:
        """The names that the endpoint lists. Not every server has such a list."""
        exchange = Exchange(self._endpoint, self._endpoint.deadline())
        listed = as_list(self._transport.run(exchange.run("/models", None)).get("data"))
        return [self._endpoint.quote(as_text(as_dict(item).get("id"))) for item in listed]

    def close(self) -> None:
        """Close idle connections now, and not when the model is collected."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r}, base_url={self.base_url!r})"


class ChatModel(ModelClient):
    """A model behind any OpenAI-compatible endpoint.

    `settings` are body fields such as `temperature` and `max_tokens`, the connection settings of
    `Endpoint`, and `tags` and `metadata`. `timeout` is the deadline in seconds for a whole call,
    retries included. Unless `use_responses_api` chooses a wire format, the model speaks chat
    completions until the server asks for the Responses API.
    """

    batch = abatch = NotOffered("Call invoke in threads, or ainvoke with asyncio.gather.")
    with_retry = NotOffered("Give the model max_retries.")
    with_fallbacks = NotOffered("Catch ModelError, and call the other model.")

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        context_size: int | None = None,
        text_tool_calls: bool = False,
        use_responses_api: bool | None = None,
        disable_streaming: bool | Literal["tool_calling"] = False,
        **settings: Any,
    ) -> None:
        super().__init__(model, base_url, api_key, settings)
        if context_size is not None:
            check_number("context_size", context_size, least=1)
        self.context_size, self.text_tool_calls = context_size, text_tool_calls
        self.use_responses_api, self.disable_streaming = use_responses_api, disable_streaming
        for name in ("streaming", "stream_usage"):  # LangChain's switches; neither is needed here
            settings.pop(name, None)
        config = {key: settings.pop(key) for key in CONFIG_KEYS if key in settings}
        self._labels = Labels().adding(config)
        self._params = merge_params(settings.pop("model_kwargs", None) or {}, settings)

    def invoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        """Reply to a string, a message, a list of messages or a prompt value.

        `config` may hold `tags` and `metadata`. `params` are body fields for this call alone.
        """
        return self._transport.run(self._call(input, config, params))

    def __call__(self, input: Any, config: Any = None) -> AIMessage:
        """As `invoke`. LangChain chains any callable, so `prompt | model` works."""
        return self.invoke(input, config)

    async def ainvoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        return await self._transport.arun(self._call(input, config, params))

    def stream(
        self, input: Any, config: Any = None, **params: Any
    ) -> Generator[AIMessageChunk, None, None]:
        """As `invoke`, but yield the reply in chunks as it is written."""
        return self._transport.drive(Stepper(self._call(input, config, params, stream=True)))

    def astream(
        self, input: Any, config: Any = None, **params: Any
    ) -> AsyncGenerator[AIMessageChunk, None]:
        return self._transport.adrive(Stepper(self._call(input, config, params, stream=True)))

    @property
    def bound_tools(self) -> list[Json]:
        """The tools that this model offers, in OpenAI's form."""
        return list(self._params.get("tools", ()))

    @property
    def secrets(self) -> list[str]:
        """The key and any other credential, for code that must take them out of a text."""
        return list(self._endpoint.secrets)

    def holds_key(self, text: str) -> bool:
        """Whether a text, such as an environment variable's value, holds this model's key."""
        return any(secret in text for secret in self._endpoint.secrets)

    def with_config(self, config: Any = None, **settings: Any) -> Self:
        """A copy whose calls have these `tags` and `metadata`."""
        labelled = copy(self)
        labelled._labels = self._labels.adding(config).adding(settings)
        return labelled

    def bind(self, **params: Any) -> Self:
        """A copy that sends these body fields with every call."""
        bound = copy(self)
        bound._params = merge_params(self._params, params)
        return bound

    def bind_tools(
        self,
        tools: Sequence[Any],
        *,
        tool_choice: Any = None,
        strict: bool | None = None,
        **params: Any,
    ) -> Self:
        """A copy that offers `tools`. `tool_choice` is "auto", "none", "required" or a name."""
        tools = [strict_tool(tool) if strict else tool for tool in tools]
        return self.bind(tools=tools, tool_choice=tool_choice or None, **params)

    def with_structured_output(
        self,
        schema: Any,
        *,
        method: Method = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        reasks: int = 2,
    ) -> StructuredModel:
        """A model that answers with a valid instance of a pydantic class or a JSON schema."""
        check_number("reasks", reasks, least=0)
        answer = AnswerSchema(schema)
        return StructuredModel(
            make_request=self._request,
            send=self._send,
            transport=self._transport,
            labels=self._labels,
            answer=answer,
            params=answer.params(method, strict is not False),
            include_raw=include_raw,
            reasks=int(reasks),
        )

    def get_num_tokens(self, text: str) -> int:
        return count_tokens(text, self.model)

    def get_num_tokens_from_messages(self, messages: Sequence[Any]) -> int:
        """What `trim_messages` calls when it is given a model to count with."""
        return count_tokens(list(messages), self.model)

    def _call(
        self, input: Any, config: Any, params: Json, stream: bool = False
    ) -> Steps[AIMessage]:
        request = self._request(input, self._labels.adding(config), params)
        request.stream |= stream
        call = ChatCall(request, self._endpoint, self._send, self._endpoint.deadline())
        return (yield from call.run())

    def _request(self, input: Any, labels: Labels, params: Json) -> ChatRequest:
        if not (messages := to_messages(input)):
            raise SetupError("There are no messages to send", "Give at least one.")
        labels = labels.with_inherited_tags()
        return ChatRequest(
            self.model,
            self.base_url,
            messages,
            merge_params(self._params, params),
            stream=streams_messages() and not labels.is_private,
            labels=labels,
            context_size=self.context_size,
            text_tool_calls=self.text_tool_calls,
            use_responses_api=self.use_responses_api,
            disable_streaming=self.disable_streaming,
        )

    def _send(
        self, request: ChatRequest, body: Json, deadline: float, handle: PayloadHandler
    ) -> Steps[Any]:
        """The one place where a request leaves. `ScriptedModel` replaces it."""
        if not request.uses_responses:
            return Exchange(self._endpoint, deadline).run("/chat/completions", body, handle)
        for name in request.params.keys() & UNSUPPORTED_FIELDS - {"stop"}:  # that is applied here
            self._endpoint.warn_once(f"The Responses API has no `{name}`, so it is not sent.")
        return ResponsesExchange(self._endpoint, deadline).run("/responses", body, handle)
