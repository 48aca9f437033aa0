"""The tools with which the model manages its own context and turns."""

from typing import Annotated, Any

from ...engine import BaseMessage, Command, ToolMessage
from ...engine.llm.tokens import clip_tokens, count_tokens
from ...engine.messages import all_calls
from ...tools import InjectedState, InjectedToolCallId, Tool, tool
from ...tools.errors import InputError
from ...tools.retrieval import Index, chunk
from .context import text_of
from .state import merge_notes

WholeState = Annotated[dict[str, Any], InjectedState]
CallId = Annotated[str, InjectedToolCallId]
LOOK_UPS = {"read_back", "search_history"}
NOTES_SHARE = 8  # notes may take this part of the context: an eighth


def render_notes(notes: dict[str, str]) -> str:
    return "\n".join(f"- {key}: {text}" for key, text in notes.items())


def make_own_tools(budget: int, max_turns: int | None) -> list[Tool]:
    """The four tools, sized for requests of `budget` tokens."""

    @tool
    def read_back(state: WholeState, ref: int, offset: int = 0) -> str:
        """Read a piece of an earlier message that was cut."""
        if not 0 <= ref < len(state["messages"]):
            raise InputError(f"There is no ref {ref}. Find one with search_history.")
        text = _readable(state, state["messages"][ref])
        if not 0 <= offset <= len(text):
            raise InputError(f"Give an offset from 0 to {len(text)}.")
        piece = clip_tokens(text[offset:], budget // 4)
        end = offset + len(piece)
        return piece + (f"\n[More: read_back(ref={ref}, offset={end})]" if end < len(text) else "")

    @tool
    def search_history(state: WholeState, query: str) -> str:
        """Search all earlier messages and tool results, even those no longer shown."""
        texts = ["" if _is_look_up(each) else _readable(state, each) for each in state["messages"]]
        return _search(texts[:-1], query) or "Nothing matches. Try other words."

    @tool
    def save_note(state: WholeState, call_id: CallId, key: str, text: str) -> Command[Any]:
        """Keep a key fact in view: old messages will fade. Empty text deletes the note."""
        notes = merge_notes(state.get("notes", {}), {key: text})
        if text and count_tokens(render_notes(notes)) > budget // NOTES_SHARE:
            raise InputError("The notes are full. Shorten this one, or delete another first.")
        done = ToolMessage("Saved.", tool_call_id=call_id, name="save_note")
        return Command(update={"notes": {key: text}, "messages": [done]})

    @tool
    def set_turn_limit(call_id: CallId, turns: int) -> Command[Any]:
        """Limit how many turns this task may take in all."""
        limit = max(1, min(turns, max_turns or turns))
        done = ToolMessage(f"The limit is {limit}.", tool_call_id=call_id, name="set_turn_limit")
        return Command(update={"turn_limit": limit, "messages": [done]})

    return [read_back, search_history, save_note, set_turn_limit]


def _readable(state: dict[str, Any], message: BaseMessage) -> str:
    """A message's text, less what a hook or a prompt function has kept from the model."""
    return str(state.get("withheld", {}).get(message.id, text_of(message)))


def _search(texts: list[str], query: str) -> str:
    passages = [(ref, part) for ref, text in enumerate(texts) for part in chunk(text, 400)]
    best = [passages[at] for at, _ in Index([part for _, part in passages]).search(query)]
    return "\n\n".join(f"[ref={ref}, offset={texts[ref].find(part)}] {part}" for ref, part in best)


def _is_look_up(message: BaseMessage) -> bool:
    """Whether this is an earlier look-up or its result, which would crowd out what it quotes."""
    names = {call["name"] for call in all_calls(message)} or {message.name}
    return names <= LOOK_UPS
