"""`ChatModel`: what a user holds. It gathers settings, and call.py does the work."""

from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from copy import copy
from dataclasses import fields, replace
from typing import Any, Literal, Self

from ..messages import AIMessage
from ..plain import NotOffered
from .call import ChatCall, Invokable
from .endpoint import Endpoint
from .errors import SetupError, check_number
from .exchange import Exchange
from .providers import provider_and_model
from .reply import AIMessageChunk
from .request import ChatRequest, merge_params
from .responses import UNSUPPORTED_FIELDS, ResponsesExchange
from .signature import tool_definition
from .structured import AnswerSchema, Method, StructuredModel
from .tokens import Usage, count_tokens
from .transport import Steps, Transport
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
        if not connection.get("provider"):
            connection["provider"], model = provider_and_model(model, base_url)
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


class ChatModel(ModelClient, Invokable[AIMessage]):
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
        for name in ("streaming", "stream_usage"):  # LangChain's switches; neither is needed here
            settings.pop(name, None)
        labels = {key: settings.pop(key, None) for key in ("tags", "metadata", "callbacks")}
        params = merge_params(settings.pop("model_kwargs", None) or {}, settings)
        options = context_size, text_tool_calls, use_responses_api, disable_streaming
        self._request = ChatRequest(model, self.base_url, *options, params).with_labels(labels)

    def stream(
        self, input: Any, config: Any = None, **params: Any
    ) -> Generator[AIMessageChunk, None, None]:
        """As `invoke`, but yield the reply in chunks as it is written."""
        request = self._request.asking(input, config, params, stream=True)
        return self._transport.drive(self._call(request))

    def astream(
        self, input: Any, config: Any = None, **params: Any
    ) -> AsyncGenerator[AIMessageChunk, None]:
        request = self._request.asking(input, config, params, stream=True)
        return self._transport.adrive(self._call(request))

    @property
    def context_size(self) -> int | None:
        return self._request.context_size

    @property
    def bound_tools(self) -> list[Json]:
        """The tools that this model offers, in OpenAI's form."""
        return list(self._request.tools)

    @property
    def secrets(self) -> list[str]:
        """The key and any other credential, for code that must take them out of a text."""
        return list(self._endpoint.secrets)

    def holds_key(self, text: str) -> bool:
        """Whether a text, such as an environment variable's value, holds this model's key."""
        return any(secret in text for secret in self._endpoint.secrets)

    def bind(self, **params: Any) -> Self:
        """A copy that sends these body fields with every call."""
        bound = copy(self)
        bound._request = self._request.with_params(params)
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
        tools = [tool_definition(tool, bool(strict)) for tool in tools]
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
        forms = answer.forms(method, strict is not False)
        request = replace(self._request, schema=answer.schema, forms=forms)
        return StructuredModel(request, self._transport, self._send, answer, include_raw, reasks)

    def get_num_tokens(self, text: str) -> int:
        return count_tokens(text, self.model)

    def get_num_tokens_from_messages(self, messages: Sequence[Any]) -> int:
        """What `trim_messages` calls when it is given a model to count with."""
        return count_tokens(list(messages), self.model)

    def _call(self, request: ChatRequest) -> Steps[AIMessage]:
        call = ChatCall(request, self._endpoint, self._send, self._endpoint.deadline())
        return (yield from call.run())  # so that a stream's deadline starts when it is first read

    def _send(self, request: ChatRequest, body: Json, deadline: float) -> Iterable[Any]:
        """The one place where a request leaves. `ScriptedModel` replaces it."""
        if not request.uses_responses:
            return Exchange(self._endpoint, deadline).run("/chat/completions", body)
        for name in request.params.keys() & UNSUPPORTED_FIELDS - {"stop"}:  # that is applied here
            self._endpoint.warn_once(f"The Responses API has no `{name}`, so it is not sent.")
        return ResponsesExchange(self._endpoint, deadline).run("/responses", body)
