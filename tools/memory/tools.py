"""Tools that give any agent a long-term memory."""

from collections.abc import Mapping
from contextlib import suppress

from ...engine import RunnableConfig, get_runtime
from ..errors import InputError
from ..function_tool import Tool, tool
from .store import Memory


def user_of(config: RunnableConfig, default: str | None = None) -> str:
    """The `user_id` in the run's context or config, so that the model cannot choose the user."""
    sources = [config.get("configurable", {})]
    with suppress(RuntimeError):  # a tool that is called outside a graph has no context
        sources.append(get_runtime().context)
    named = [each["user_id"] for each in sources if isinstance(each, Mapping) and "user_id" in each]
    named += [each.user_id for each in sources if hasattr(each, "user_id")]
    if None in named or "" in named:
        raise InputError("user_id is empty. Name the user.")
    users = set(map(str, named or filter(None, [default])))
    if len(users) > 1:
        raise InputError("The context and the config have different user_ids. Give only one.")
    if not users:
        raise InputError(
            "The run names no user. Give a user_id in the context or the config of every call, "
            "a resume included. For a single user, give user=… where the tools or agent are made."
        )
    return users.pop()


def memory_tools(memory: Memory, user: str | None = None) -> list[Tool]:
    """`remember` and `recall`, for one `user`, or else for the `user_id` that each run names."""

    def whose(config: RunnableConfig) -> str:
        named = user_of(config, user)
        if user not in (None, named):
            raise InputError("The run's user_id is not the user of these tools. Leave one out.")
        return named

    @tool
    def remember(fact: str, config: RunnableConfig) -> str:
        """Store one lasting fact or preference for later conversations."""
        memory.add(fact, user=whose(config), source="remember")
        return "Stored."

    @tool
    def recall(query: str, config: RunnableConfig) -> str:
        """Search what was stored in earlier conversations."""
        hits = memory.search(query, user=whose(config))
        return "\n\n".join(f"{hit.entry.time:%Y-%m-%d}: {hit.text}" for hit in hits) or "Nothing."

    return [remember, recall]
