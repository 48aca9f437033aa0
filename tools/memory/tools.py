"""Tools that give any agent a long-term memory."""

from ...engine import RunnableConfig
from ..errors import InputError
from ..function_tool import Tool, tool
from .store import Memory


def user_of(config: RunnableConfig, default: str) -> str:
    """Whose memory a run uses. It comes from the config, so that the model cannot choose it."""
    configurable = config.get("configurable", {})
    if "user_id" not in configurable:
        return default
    if configurable["user_id"] in (None, ""):  # falling back would pool everyone who is unnamed
        raise InputError("user_id is empty. Name the user, or leave user_id out.")
    return str(configurable["user_id"])


def memory_tools(memory: Memory, user: str = "default") -> list[Tool]:
    """`remember` and `recall`, for `user` or for the `user_id` in a run's `configurable`."""

    @tool
    def remember(fact: str, config: RunnableConfig) -> str:
        """Store one lasting fact or preference for later conversations."""
        memory.add(fact, user=user_of(config, user), source="remember")
        return "Stored."

    @tool
    def recall(query: str, config: RunnableConfig) -> str:
        """Search what was stored in earlier conversations."""
        hits = memory.search(query, user=user_of(config, user))
        return "\n\n".join(f"{hit.entry.time:%Y-%m-%d}: {hit.text}" for hit in hits) or "Nothing."

    return [remember, recall]
