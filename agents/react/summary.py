"""The optional `summarize` node: the model folds what is leaving its view into a summary."""

from typing import Any

from ...engine import HumanMessage, SystemMessage
from ...engine.llm import ContextOverflowError, ReplyError
from ...engine.llm.tokens import clip_tokens
from .context import DEFAULT_BUDGET, fair_share, size_of
from .history import text_of
from .own_tools import NOTES_SHARE
from .turn import ModelTurn, tokens_used

_PROMPT = (
    "Update the summary of a conversation with its new messages. Keep facts, figures, decisions "
    "and open questions. Reply with the summary alone, in at most {} words."
)
_LEAST_PER_ROUND = 150  # tokens


def summarize(turn: ModelTurn) -> dict[str, Any] | None:
    """Extend the summary, if the coming turn would leave out rounds that it does not cover."""
    state = turn.state
    turn.request()  # only to learn how many rounds it leaves out
    history, done = turn.view.history, state.get("summarized", 0)
    if turn.gave_last_answer or turn.hidden <= done:
        return None
    budget = turn.budget or DEFAULT_BUDGET
    # Folding half of what is still in view as well spares the next turns this call.
    end = min((turn.hidden + len(history)) // 2, done + budget // _LEAST_PER_ROUND)
    messages = [message for round_ in history[done:end] for message in round_]
    room = budget * 3 // 4 - 100
    share = fair_share([size_of([message], room) for message in messages], room)
    new = "\n".join(
        clip_tokens(f"{message.type}: {text_of(message)}", share) for message in messages
    )
    old = clip_tokens(state.get("summary", "(none)"), budget // NOTES_SHARE)
    request = [
        SystemMessage(_PROMPT.format(budget // NOTES_SHARE // 2)),
        HumanMessage(f"Summary:\n{old}\n\nNew messages:\n{clip_tokens(new, room)}"),
    ]
    try:
        reply = turn.bound.without_tools.invoke(request)
    except (ReplyError, ContextOverflowError):
        return None  # the turn can do without, and the next one tries again
    tokens = turn.counters["tokens"] + tokens_used(request, reply)
    return {**turn.counters, "tokens": tokens, "summary": reply.text, "summarized": end}
