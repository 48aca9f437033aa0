"""The graph behind tests/fixtures/journal-v1, whose thread has every kind of record and value."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import operator
import pathlib
import uuid
from typing import Annotated, NamedTuple

import pydantic

from steploop.engine import AIMessage, Command, MessagesState, Send, interrupt, record_event
from support.graphs import THREAD, graph, saved


class Colour(enum.Enum):
    RED = "red"


class Span(NamedTuple):
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    colour: Colour


class Sample(pydantic.BaseModel):
    point: Point
    span: Span | None = None


class Everything(MessagesState):
    kinds: list[Sample | object]
    log: Annotated[list, operator.add]


KINDS = [
    *(None, True, 1, 1.0, -0.0, 2**70, 10**400, float("inf"), 1j, "\ud800\u2028产率", b"\xff"),
    *(bytearray(b"a"), (1, (2,)), {1}, frozenset({(1, 2)}), range(1, 9, 2), {1: "a", (2,): None}),
    *({"$": "set"}, {"$": "state", "key": "log"}, {"type": "ai", "content": "x"}),
    *(collections.deque([1], 3), collections.OrderedDict(b=1, a=2), collections.Counter("aab")),
    *(collections.defaultdict(list, a=[1]), decimal.Decimal("1.10"), fractions.Fraction(1, 3)),
    *(datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), datetime.date(2026, 1, 2)),
    *(datetime.time(3, 4), datetime.timedelta(1, 2, 3), uuid.UUID(int=5), pathlib.Path("a/b")),
    Sample(point=Point(0.5, Colour.RED), span=Span(1, 2)),
    AIMessage("a", id="1", tool_calls=[{"name": "t", "args": {}, "id": "c"}]),
]


def build():
    def greet(state):
        reply = AIMessage("Hi")
        record_event("model", prompt=state["messages"], reply=reply)
        return {"messages": [reply], "kinds": KINDS}

    def confirm(state):
        return {"log": [interrupt("Ready?"), interrupt("Sure?")]}

    inner = graph("^>inner inner>confirm", confirm=confirm).compile()
    builder = graph(
        "^>greet work>sub", Everything, greet=greet, work=lambda n: {"log": [n]}, sub=inner
    )
    return builder.add_conditional_edges("greet", lambda s: [Send("work", 1), Send("work", 2)])


def write(saver):
    app = saved(build(), saver)
    app.invoke({"messages": "Hello"}, THREAD, interrupt_before=["work"])
    app.update_state(THREAD, {"log": ["edit"]})
    app.invoke(None, THREAD)
    app.invoke(None, app.get_state(THREAD).config)
    app.invoke(Command(resume="first"), THREAD)
