"""The model that a turn asks: fixed when the agent is built, or chosen by a function each turn."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...engine import get_runtime
from ...engine.hints import signature_of
from ...engine.llm import ChatModel, count_tokens, init_chat_model
from ...engine.llm.providers import OPENAI
from ...engine.llm.signature import tool_definition
from ...tools.errors import InputError
from .context import budget_for
from .history import as_json


@dataclass(frozen=True)
class BoundModel:
    """A model with and without its tools, and the size of the requests that it may be sent."""

    with_tools: Any
    without_tools: Any
    tool_tokens: int  # what the tools' schemas take of each request
    context_tokens: int | None

    def choose(self, state: dict[str, Any]) -> "BoundModel":
        """A fixed model stands where a ModelChooser would, and always chooses itself."""
        return self

    async def achoose(self, state: dict[str, Any]) -> "BoundModel":
        return self


def bind(model: Any, tools: Sequence[Any], context_tokens: int | None) -> BoundModel:
    """A model that is offered exactly these tools."""
    return _measured(model, model.bind_tools(tools) if tools else None, tools, context_tokens)


def as_chat_model(model: Any) -> Any:
    """A model, or the one that a name stands for: at OPENAI_BASE_URL, or else by its prefix."""
    if isinstance(model, str):
        if OPENAI.urls_in_environment():
            return ChatModel(model.removeprefix("openai:"))
        return init_chat_model(model)
    if not hasattr(model, "invoke"):
        raise InputError(f"model must be a ChatModel or its name, not a {type(model).__name__}.")
    return model


def schema_tokens(tool: Any) -> int:
    return count_tokens(as_json(tool_definition(tool))) + 2


def _measured(
    model: Any, with_tools: Any, tools: Sequence[Any], context_tokens: int | None
) -> BoundModel:
    without_tools = model.bind_tools([]) if isinstance(model, ChatModel) else model
    budget = context_tokens and budget_for(model, context_tokens)
    tool_tokens = sum(map(schema_tokens, tools))
    return BoundModel(with_tools or without_tools, without_tools, tool_tokens, budget)


@dataclass(frozen=True)
class ModelChooser:
    """The user's function from the state, and the Runtime if it takes one, to a model.

    The function binds the user's tools itself, so that it can hold some back. A model that has
    any is given the agent's own as well.
    """

    function: Callable[..., Any]
    own_tools: Sequence[Any]
    context_tokens: int | None

    def choose(self, state: dict[str, Any]) -> BoundModel:
        model = self._call(state)
        if inspect.iscoroutine(model):
            model.close()
            raise TypeError("The function that gives the model is async. Use ainvoke or astream.")
        return self._bind(model)

    async def achoose(self, state: dict[str, Any]) -> BoundModel:
        model = self._call(state)
        return self._bind(await model if inspect.isawaitable(model) else model)

    def _call(self, state: dict[str, Any]) -> Any:
        try:
            signature_of(self.function).bind(state, None)
        except TypeError:
            return self.function(state)
        return self.function(state, get_runtime())

    def _bind(self, chosen: Any) -> BoundModel:
        model = as_chat_model(chosen)
        if isinstance(model, ChatModel) and model.bound_tools:
            tools = [*model.bound_tools, *self.own_tools]
            return _measured(model, model.bind(tools=tools), tools, self.context_tokens)
        return _measured(model, None, [], self.context_tokens)
