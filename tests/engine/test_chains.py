"""A node's concurrent coroutines keep their own answers and subgraphs, in any order."""

import asyncio
import random
import time
from itertools import count
from types import SimpleNamespace
from typing import TypedDict

import pytest

from steploop.engine import START, Command, InMemorySaver, RetryPolicy, StateGraph, interrupt
from steploop.engine.running.async_driver import AsyncDriver
from support.graphs import THREAD


class Text(TypedDict):
    text: str


def graph_of(node, name="node", **options):
    return StateGraph(Text).add_node(name, node, **options).add_edge(START, name)


def asking(state):
    return {"text": state["text"] + interrupt(state["text"])}


ASKING = graph_of(asking).compile()


async def ask_directly(text):
    return text + interrupt(text)


async def ask_in_a_subgraph(text):
    return (await ASKING.ainvoke({"text": text}))["text"]


async def ask_in_an_unsaved_subgraph(text):
    return (await graph_of(asking).compile(checkpointer=False).ainvoke({"text": text}))["text"]


async def answer_all(app):
    """Answer each question with itself in capitals. Give the last text, and the questions."""
    result, questions = await app.ainvoke({"text": ""}, THREAD), []
    while waiting := result.get("__interrupt__"):
        questions += [each.value for each in waiting]
        assert len(questions) < 20
        answers = {each.id: each.value.upper() for each in waiting}
        result = await app.ainvoke(Command(resume=answers), THREAD)
    return result["text"], sorted(questions)


def gathering(chain, next_order, **options):
    """A graph whose node runs a chain for each letter, in another order each time."""

    async def node(state):
        # Wait for all, as `gather` alone would leave some chains running when one pauses.
        results = await asyncio.gather(*map(chain, order := next_order()), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return {"text": " ".join(text for _, text in sorted(zip(order, results, strict=True)))}

    return graph_of(node, **options).compile(InMemorySaver())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chain", [ask_directly, ask_in_a_subgraph])
@pytest.mark.parametrize("seed", range(5))
def test_each_chain_gets_its_own_answer(chain, seed):
    rng = random.Random(seed)
    app = gathering(chain, lambda: rng.sample("abbc", 4))
    assert asyncio.run(answer_all(app)) == ("aA bB bB cC", list("abbc"))


def test_a_chain_that_had_not_asked_does_not_get_anothers_answer():
    orders = ["ba", "ba", "a"]
    with pytest.warns(UserWarning, match="another question than before"):
        assert asyncio.run(answer_all(gathering(ask_directly, orders.pop))) == ("aA bB", ["a", "b"])


@pytest.mark.parametrize("orders", [["a", "a"], ["ab", "ab", "ba"], ["ba", "ba", "a"]])
@pytest.mark.filterwarnings("ignore:A coroutine asks another question")
def test_a_question_that_changes_on_every_run_gets_its_chains_answer(orders):
    async def ask_with_the_time(text):
        return text + interrupt(f"{text} at {time.time_ns()}")[0]

    text, questions = asyncio.run(answer_all(gathering(ask_with_the_time, [*orders].pop)))
    assert text == " ".join(letter + letter.upper() for letter in sorted(orders[0]))
    assert len(questions) == len(orders[0])


def test_chains_that_look_alike_do_not_share_an_answer():
    class Letter(SimpleNamespace):  # no data that a digest can see
        async def ask(self):
            if self.text == "b" and not resumed:
                await asyncio.sleep(60)
            return self.text + interrupt(self.text)

    async def node(state):
        return {"text": " ".join(await asyncio.gather(*(Letter(text=x).ask() for x in "ba")))}

    app, resumed = graph_of(node).compile(InMemorySaver()), False
    assert asyncio.run(app.ainvoke({"text": ""}, THREAD))["__interrupt__"][0].value == "a"
    resumed = True
    with pytest.warns(UserWarning, match="another question than before"):
        result = asyncio.run(app.ainvoke(Command(resume="A"), THREAD))
    assert [each.value for each in result["__interrupt__"]] == ["b"]


def test_a_new_call_of_a_subgraph_keeps_clear_of_one_that_came_out_of_turn():
    orders = ["cab", "acb", "bac", "ab"]
    app = gathering(ask_in_a_subgraph, orders.pop)
    assert asyncio.run(answer_all(app)) == ("aA bB cC", ["a", "b", "c"])


def test_a_subgraph_whose_input_has_changed_goes_on_by_order():
    orders = ["x", "a"]
    assert asyncio.run(answer_all(gathering(ask_in_a_subgraph, orders.pop))) == ("aA", ["a"])


def test_a_subgraph_that_went_to_the_wrong_chain_stops_the_run():
    orders = ["ba", "a"]
    with pytest.raises(RuntimeError, match="gone on from another's state"):
        asyncio.run(answer_all(gathering(ask_in_a_subgraph, orders.pop)))


def test_a_retry_may_call_its_subgraphs_in_any_order():
    orders, attempts = ["ba", "a"], count()
    shouting = graph_of(lambda state: {"text": state["text"].upper()}).compile()

    async def chain(text):
        result = await shouting.ainvoke({"text": text})
        if not next(attempts):
            raise ConnectionError
        return result["text"]

    retries = RetryPolicy(initial_interval=0, jitter=False)
    app = gathering(chain, orders.pop, retry_policy=retries)
    assert asyncio.run(answer_all(app)) == ("A B", [])


@pytest.mark.parametrize("chain", [ask_directly, ask_in_a_subgraph])
def test_a_journal_without_digests_goes_on_by_order(chain, monkeypatch):
    app = gathering(chain, lambda: "a")
    with monkeypatch.context() as old:
        old.setattr(AsyncDriver, "digest_in_chain", lambda self, value: "")
        asyncio.run(app.ainvoke({"text": ""}, THREAD))
    assert asyncio.run(app.ainvoke(Command(resume="!"), THREAD)) == {"text": "a!"}


@pytest.mark.filterwarnings("error")
def test_unsaved_subgraphs_get_their_own_answers():
    app = gathering(ask_in_an_unsaved_subgraph, ["ab", "ba", "ab"].pop)
    assert asyncio.run(answer_all(app)) == ("aA bB", ["a", "b"])


def test_a_fork_keeps_each_chain_with_its_subgraph():
    app = gathering(ask_in_a_subgraph, ["ba", "ab", "ab", "ab"].pop)

    def answer(text, config=THREAD):
        return asyncio.run(app.ainvoke(Command(resume=text), config))["text"]

    asyncio.run(app.ainvoke({"text": ""}, THREAD))
    paused = app.get_state(THREAD).config
    answer("1")
    assert (answer("2"), answer("3", paused)) == ("a1 b2", "a1 b3")
