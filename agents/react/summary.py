"""The optional `summarize` node: the model folds what is leaving its view into a summary."""

from typing import Any

from ...engine import HumanMessage, SystemMessage
from ...engine.llm import ContextOverflowError, ReplyError
from .context import DEFAULT_BUDGET, clip, fair_share, size_of
from .history import text_of
from .own_tools import NOTES_SHARE
from .turn import Agent, Turn, tokens_used

_PROMPT = (
    "Update the summary of a conversation with its new messages. Keep facts, figures, decisions "
    "and open questions. Reply with the summary alone, in at most {} words."
)
_LEAST_PER_EXCHANGE = 150  # tokens


def summarize(agent: Agent, state: dict[str, Any]) -> dict[str, Any] | None:
    turn = Turn(agent, state)
    turn.request()
    history, done = turn.context.history, state.get("summarized", 0)
    if turn.exhausted or turn.hidden <= done:
        return None
    budget = turn.budget or DEFAULT_BUDGET
    # Folding half of what is still in view as well spares the next turns this call.
    end = min((turn.hidden + len(history)) // 2, done + budget // _LEAST_PER_EXCHANGE)
    messages = [message for exchange in history[done:end] for message in exchange]
    room = budget * 3 // 4 - 100
    share = fair_share([size_of([message], room) for message in messages], room)
    new = "\n".join(clip(f"{message.type}: {text_of(message)}", share) for message in messages)
    old = clip(state.get("summary", "(none)"), budget // NOTES_SHARE)
    request = [
        SystemMessage(_PROMPT.format(budget // NOTES_SHARE // 2)),
        HumanMessage(f"Summary:\n{old}\n\nNew messages:\n{clip(new, room)}"),
    ]
    try:
        reply = agent.bare_model.invoke(request)
    except (ReplyError, ContextOverflowError):
        return None  # the turn can do without, and the next one tries again
    tokens = turn.counters["tokens"] + tokens_used(request, reply)
    return {**turn.counters, "tokens": tokens, "summary": reply.text, "summarized": end}
