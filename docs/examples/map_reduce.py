"""Count the words of several texts side by side, then name the commonest."""

import operator
from collections import Counter
from typing import Annotated, TypedDict

from steploop.engine import START, Send, StateGraph


class Corpus(TypedDict, total=False):
    texts: list[str]
    counts: Annotated[Counter[str], operator.add]
    commonest: str


class Piece(TypedDict):
    text: str


def split(corpus: Corpus) -> list[Send]:
    return [Send("count", Piece(text=text)) for text in corpus["texts"]]


def count(piece: Piece) -> Corpus:
    return {"counts": Counter(piece["text"].split())}


def summarize(corpus: Corpus) -> Corpus:
    return {"commonest": corpus["counts"].most_common(1)[0][0]}


builder = StateGraph(Corpus).add_node(count).add_node(summarize)
builder.add_conditional_edges(START, split, ["count"]).add_edge("count", "summarize")

texts = ["heat the flask", "cool the flask", "weigh the product"]
result = builder.compile().invoke({"texts": texts}, {"max_concurrency": 2})
print(result["commonest"])
assert result["commonest"] == "the"
