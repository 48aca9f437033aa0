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
from .context import as_json, budget_for


class BoundModel:
    """A model with and without its tools, and the size of the requests that it may be sent."""

    def __init__(self, model: Any, tools: Sequence[Any], context_tokens: int | None) -> None:
        """It is offered these tools, as it has them bound, and keeps any that its provider runs."""
        if isinstance(model, ChatModel):  # as in LangGraph, `strict` and `tool_choice` stay
            bound = {t["function"]["name"]: t for t in model.bound_tools if "function" in t}
            tools = [bound.get(getattr(tool, "name", ""), tool) for tool in tools]
            tools += [t for t in model.bound_tools if "function" not in t and t not in tools]
            self.with_tools, self.without_tools = model.bind(tools=tools), model.bind_tools([])
        else:
            self.with_tools = model.bind_tools(tools) if tools else model
            self.without_tools = model
        self.tool_tokens = sum(count_tokens(as_json(tool_definition(tool))) + 2 for tool in tools)
        self.context_tokens = context_tokens and budget_for(model, context_tokens)


def as_chat_model(model: Any) -> Any:
    """A model, or the one that a name stands for: at OPENAI_BASE_URL, or else by its prefix."""
    if isinstance(model, str):
        if OPENAI.urls_in_environment():
            return ChatModel(model.removeprefix("openai:"))
        return init_chat_model(model)
    if not hasattr(model, "invoke"):
        raise InputError(f"model must be a ChatModel or its name, not a {type(model).__name__}.")
    return model


@dataclass(frozen=True)
class ModelChooser:
    """The user's function from the state, and the Runtime if it takes one, to a model.

    The function binds the user's tools itself, so that it can hold some back. A model that has
    any is given the agent's own as well.
    """

    function: Callable[..., Any]
    own_tools: Sequence[Any]
    context_tokens: int | None

    async def choose(self, state: dict[str, Any], is_async: bool) -> BoundModel:
        try:
            signature_of(self.function).bind(state, None)
            arguments = [state, get_runtime()]
        except TypeError:
            arguments = [state]
        chosen = self.function(*arguments)
        if inspect.iscoroutine(chosen) and not is_async:
            chosen.close()
            raise TypeError("The function that gives the model is async. Use ainvoke or astream.")
        model = as_chat_model(await chosen if is_async and inspect.isawaitable(chosen) else chosen)
        bound = model.bound_tools if isinstance(model, ChatModel) else []
        return BoundModel(model, [*bound, *self.own_tools] if bound else [], self.context_tokens)
