"""What the agent keeps. `messages` holds everything; only the view sent to the model is cut."""

from typing import Annotated, Any, TypedDict

from ...engine import MessagesState
from ...engine.hints import OWN_KEY, hints_of
from ...tools.errors import InputError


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
    withheld: dict[str, str]  # by id, what a look-up finds of a message that the user's code hid
    # The rest is about the current task, which starts at the newest human message.
    task_id: str | None
    turns: int
    tokens: int
    turn_limit: Annotated[int | None, latest]  # the model's own
    context_limit: int | None  # learned from an overflow
    stop_reason: str | None
    sent_back: bool  # a node asked for another turn after the last answer, so the run ends


def state_schemas(users: Any, response: Any, summarize: bool, share: bool) -> tuple[Any, Any]:
    """The agent's whole state, and the part of it that is its input and its result.

    The whole is AgentState, the `users` keys and the structured `response`. As a node, the agent
    shares its own keys only with a state that extends AgentState, so it overwrites no namesake.
    """
    if users is not None and not (isinstance(users, type) and issubclass(users, dict)):
        raise InputError("state_schema must be a TypedDict, such as a subclass of MessagesState.")
    keys, ours = dict(hints_of(users or AgentState)), dict(hints_of(AgentState))
    extends_ours = keys.keys() >= ours.keys()
    if not summarize:  # then the user may have keys of these names
        del ours["summary"], ours["summarized"]
    for key in sorted(keys.keys() & ours.keys() - {"messages", "llm_input_messages"}):
        if not extends_ours or keys[key] != ours[key]:
            raise InputError(f"The agent keeps its own {key!r}. Rename that key in state_schema.")
    if response:
        keys["structured_response"] = response if isinstance(response, type) else Any
    whole = keys | ours
    private = {"task_id", "withheld"} if share else ours.keys() - {"messages"}
    shared = {key: hint for key, hint in whole.items() if key not in private}
    shared |= {key: Annotated[ours[key], OWN_KEY] for key in ours.keys() - private - {"messages"}}
    return _typed_dict("State", whole), _typed_dict("Shared", shared)


def _typed_dict(name: str, keys: dict[str, Any]) -> Any:
    return TypedDict(name, keys, total=False)  # type: ignore[operator]
