"""What the agent keeps. `messages` holds everything; only the view sent to the model is cut."""

from typing import Annotated, Any

from ...engine import MessagesState


def merge_notes(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in (old | new).items() if text}


def latest(old: Any, new: Any) -> Any:
    """A reducer that keeps the last write. Unlike a plain key, it allows two in one step."""
    return new


class AgentState(MessagesState, total=False):
    """The conversation, what the model remembers of it, and the counters of the current task."""

    notes: Annotated[dict[str, str], merge_notes]
    summary: str
    summarized: int  # how many rounds the summary covers
    llm_input_messages: Any  # what a pre_model_hook wants sent in place of `messages`
    # The rest is about the current task, which starts at the newest human message.
    task_id: str | None
    turns: int
    tokens: int
    turn_limit: Annotated[int | None, latest]  # the model's own
    context_limit: int | None  # learned from an overflow
    stop_reason: str | None
    sent_back: bool  # a node asked for another turn after the last answer, so the run ends
