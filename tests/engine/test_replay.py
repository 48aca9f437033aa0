"""A resumed node gets back only what it asked for: its own answers, subgraphs and tool results."""

import asyncio
import random
import shutil
import time
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TypedDict

import pytest

from steploop.engine import (
    START,
    AIMessage,
    Command,
    InMemorySaver,
    JsonFileSaver,
    RemainingSteps,
    ReplayError,
    RetryPolicy,
    StateGraph,
    entrypoint,
    interrupt,
)
from steploop.tools import ToolNode
from support import paused
from support.graphs import THREAD, graph, questions, saved, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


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


def gathering(coroutine, next_order, **options):
    """A graph whose node runs a coroutine for each letter, in another order each time."""

    async def node(state):
        # Wait for all, as `gather` alone would leave some running when one pauses.
        results = await asyncio.gather(
            *map(coroutine, order := next_order()), return_exceptions=True
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return {"text": " ".join(text for _, text in sorted(zip(order, results, strict=True)))}

    return graph_of(node, **options).compile(InMemorySaver())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("coroutine", [ask_directly, ask_in_a_subgraph])
@pytest.mark.parametrize("seed", range(5))
def test_each_coroutine_gets_its_own_answer(coroutine, seed):
    rng = random.Random(seed)
    app = gathering(coroutine, lambda: rng.sample("abbc", 4))
    assert asyncio.run(answer_all(app)) == ("aA bB bB cC", list("abbc"))


def test_a_coroutine_that_had_not_asked_does_not_get_anothers_answer():
    orders = ["ba", "ba", "a"]
    assert asyncio.run(answer_all(gathering(ask_directly, orders.pop))) == ("aA bB", ["a", "b"])


@pytest.mark.parametrize("orders", [["a", "a"], ["ab", "ab", "ba"], ["ba", "ba", "a"]])
def test_a_coroutines_changing_question_is_known_by_its_key(orders):
    async def ask_with_the_time(text):
        return text + interrupt(f"{text} at {time.time_ns()}", key=text)[0]

    text, questions = asyncio.run(answer_all(gathering(ask_with_the_time, [*orders].pop)))
    assert text == " ".join(letter + letter.upper() for letter in sorted(orders[0]))
    assert len(questions) == len(orders[0])


def test_a_new_call_of_a_subgraph_keeps_clear_of_one_that_came_out_of_turn():
    orders = ["cab", "acb", "bac", "ab"]
    app = gathering(ask_in_a_subgraph, orders.pop)
    assert asyncio.run(answer_all(app)) == ("aA bB cC", ["a", "b", "c"])


def test_a_subgraph_that_had_not_begun_does_not_go_on_from_anothers_state():
    app = gathering(ask_in_a_subgraph, ["ab", "ba", "a"].pop)
    assert asyncio.run(answer_all(app)) == ("aA bB", ["a", "b"])


def test_a_retry_may_call_its_subgraphs_in_any_order():
    orders, attempts = ["ba", "a"], count()
    shouting = graph_of(lambda state: {"text": state["text"].upper()}).compile()

    async def coroutine(text):
        result = await shouting.ainvoke({"text": text})
        if not next(attempts):
            raise ConnectionError
        return result["text"]

    app = gathering(coroutine, orders.pop, retry_policy=AT_ONCE)
    assert asyncio.run(answer_all(app)) == ("A B", [])


def test_unsaved_subgraphs_get_their_own_answers():
    app = gathering(ask_in_an_unsaved_subgraph, ["ab", "ba", "ab"].pop)
    assert asyncio.run(answer_all(app)) == ("aA bB", ["a", "b"])


def test_a_fork_keeps_each_coroutine_with_its_subgraph():
    app = gathering(ask_in_a_subgraph, ["ba", "ab", "ab", "ab"].pop)

    def answer(text, config=THREAD):
        return asyncio.run(app.ainvoke(Command(resume=text), config))["text"]

    asyncio.run(app.ainvoke({"text": ""}, THREAD))
    paused = app.get_state(THREAD).config
    answer("1")
    assert (answer("2"), answer("3", paused)) == ("a1 b2", "a1 b3")


# A question that changes


def asking_in_turn(*texts, key=None):
    """A paused thread, whose node asks the next of the texts on each run."""
    texts = list(texts)

    def node(state):
        return {"log": [text := texts.pop(0), interrupt(text, key=key)]}

    app = saved(graph("^>a", a=node))
    app.invoke({}, THREAD)
    return app


def test_a_changed_question_is_asked_again_and_says_why():
    app = asking_in_turn("5?", "5000?", "5000?")
    with pytest.warns(UserWarning, match=r"changed, from '5\?' to '5000\?'"):
        assert questions(app.invoke(Command(resume="yes"), THREAD)) == ["5000?"]
    assert app.invoke(Command(resume="no"), THREAD)["log"] == ["5000?", "no"]


def test_with_a_key_the_answer_holds():
    app = asking_in_turn("at 9?", "at 10?", key="approve it\n")
    [question] = app.get_state(THREAD).interrupts
    assert app.invoke(Command(resume={question.id: "yes"}), THREAD)["log"] == ["at 10?", "yes"]


@pytest.mark.filterwarnings("ignore:.*asked again", "ignore:.*goes unused")
@pytest.mark.parametrize("going_on", [None, Command(resume="yes")])
def test_a_second_change_in_a_row_is_an_error_and_the_thread_can_go_on(going_on):
    app = asking_in_turn(1, 2, 3, 3, 3)
    app.invoke(Command(resume="yes"), THREAD)
    with pytest.raises(ReplayError, match=r"key=.*@task"):
        app.invoke(Command(resume="yes"), THREAD)
    assert questions(app.invoke(going_on, THREAD)) == [3]
    assert app.invoke(Command(resume="no"), THREAD)["log"] == [3, "no"]


@pytest.mark.parametrize(
    "make", [lambda: float("nan"), lambda: {"a": {1, 9}, "b": AIMessage("hi")}]
)
def test_an_equal_question_is_no_change(make):
    app = asking_in_turn(make(), make())
    assert app.invoke(Command(resume="yes"), THREAD)["log"][1] == "yes"


@pytest.mark.filterwarnings("ignore:.*asked again")
def test_a_retried_node_does_not_get_the_verdict_on_its_old_draft():
    drafts = list("aabbcc")

    def write(state):
        if interrupt(draft := drafts.pop(0)) == "bad":
            raise ConnectionError
        return {"value": draft}

    app = saved(graph("").add_node(write, retry_policy=AT_ONCE).add_edge(START, "write"))
    app.invoke({}, THREAD)
    assert [questions(app.invoke(Command(resume="bad"), THREAD)) for _ in "bc"] == [["b"], ["c"]]
    assert app.invoke(Command(resume="good"), THREAD)["value"] == "c"


@pytest.mark.parametrize("where", ["graph", "subgraph", "around the subgraph"])
def test_after_an_edit_an_answer_holds_only_for_the_same_question(where):
    builder = graph("^>x x>pay", pay=lambda s: {"value": [interrupt(s["n"]), interrupt("sure?")]})
    app = saved(builder if where == "graph" else graph("^>sub", sub=builder.compile()))

    def edit(update):
        inner = app.get_state(THREAD).tasks[0].state
        app.update_state(inner if where == "subgraph" else THREAD, update)

    app.invoke({"n": 5}, THREAD)
    edit({"n": 5000})
    with pytest.warns(UserWarning, match="from 5 to 5000"):
        assert questions(app.invoke(Command(resume="yes to 5"), THREAD)) == [5000]
    edit({"log": ["note"]})
    assert questions(app.invoke(Command(resume="no"), THREAD)) == ["sure?"]
    assert app.invoke(Command(resume="quite"), THREAD)["value"] == ["no", "quite"]


# Subgraphs and tool calls that change


def test_a_subgraph_with_another_input_is_refused_until_the_user_goes_on():
    texts = ["b", "b", "b", "a"]
    app = saved(graph_of(lambda state: ASKING.invoke({"text": texts.pop()})))
    app.invoke({}, THREAD)
    with pytest.raises(ReplayError, match="'subgraph' with other arguments"):
        app.invoke(Command(resume="A"), THREAD)
    assert questions(app.invoke(None, THREAD)) == ["b"]
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state.values == {"text": "b"}
    assert app.invoke(Command(resume="B"), THREAD) == {"text": "bB"}


def test_keys_that_a_subgraph_drops_or_that_are_never_saved_are_no_change_of_its_input():
    schema = TypedDict("Steps", {"text": str, "left": RemainingSteps})
    inner = graph("^>x", schema, x=asking).compile()
    outer = TypedDict("More", {"text": str, "left": RemainingSteps, "n": int})
    app = saved(graph("^>a a>b", outer, a=lambda s: None, b=lambda s: inner.invoke(s)))
    app.invoke({"text": "a", "n": 1}, THREAD)
    assert app.invoke(Command(resume="!", update={"n": 2}), THREAD) == {"text": "a!", "n": 2}


def test_two_graphs_with_one_input_keep_their_own_states_in_any_order():
    other = graph_of(lambda state: {"text": "other" + interrupt("other")}).compile()

    async def call(letter):
        return (await (ASKING if letter == "a" else other).ainvoke({"text": "x"}))["text"]

    app = gathering(call, ["ab", "ba", "ab"].pop)
    assert asyncio.run(answer_all(app)) == ("xX otherOTHER", ["other", "x"])


def test_a_tool_call_does_not_get_the_result_of_another():
    def pay(name: str) -> str:
        """Pay."""
        return f"paid {name}"

    names = ["bob", "bob", "ada"]

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        calls = [{"name": "pay", "args": {"name": name}, "id": "1"} for name in (names.pop(), "cy")]
        results = ToolNode([pay]).invoke([AIMessage("", tool_calls=calls)])
        return results[0].content, interrupt("?")

    flow.invoke(0, THREAD)
    with pytest.raises(ReplayError, match="'pay' with other arguments"):
        flow.invoke(Command(resume=0), THREAD)
    assert flow.invoke(None, THREAD) == ("paid bob", 0)


# Threads that the release paused: the result once every question is answered, and what more ran

CHARGES = [f"charge {n}" for n in range(1, 7)]
RESUMED = {
    paused.tasks: ([*CHARGES, 8, "charge 8", "new", "charge 2"], ["charge"]),
    paused.gathered_tasks: (["A1", "B2", "C3", "new"], []),
    paused.questions: (["old 0", "old 1", "new"], []),
    paused.gathered_questions: (["a: old 0", "b: new", "c: new"], []),
    paused.subgraphs: (["effect 1", "a: old 0", "b: new", "c: new"], ["draft"]),
    paused.gathered_subgraphs: (["a: old 0", "b: new", "c: new"], []),
    paused.tool_calls: (["small", "new"], [9]),
    paused.handler: ({"n": 0, "log": ["refund 2", "new"]}, []),
}


@pytest.mark.parametrize("program", RESUMED)
def test_a_thread_that_the_release_paused_resumes(program, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/paused-v1", tmp_path / "threads")
    app, config = program(JsonFileSaver(folder), ran := ["resumed"]), thread(program.__name__)
    for _ in range(3):
        if app.get_state(config).interrupts:
            result = asyncio.run(app.ainvoke(Command(resume="new"), config))
    assert (result, ran[1:]) == RESUMED[program]


@dataclass
class Refund:
    customer: str
    amount: int = field(compare=False)


def test_a_question_has_changed_although_its_class_calls_it_equal():
    refunds = [Refund("ada", 5), Refund("ada", 5000)]
    app = saved(graph("^>a", a=lambda _: {"value": interrupt(refunds.pop(0))}), types=[Refund])
    app.invoke({"n": 0}, THREAD)
    with pytest.warns(UserWarning, match="has changed"):
        assert questions(app.invoke(Command(resume="yes"), THREAD))[0].amount == 5000


def test_a_retry_gets_the_answer_as_it_was_given():
    seen = []

    def ship(state):
        seen.append(interrupt("Which?").pop())
        if len(seen) == 1:
            raise ConnectionError

    app = saved(graph("").add_node(ship, retry_policy=AT_ONCE).add_edge(START, "ship"))
    app.invoke({"n": 0}, THREAD)
    app.invoke(Command(resume=["tea", "cake"]), THREAD)
    assert seen == ["cake", "cake"]
