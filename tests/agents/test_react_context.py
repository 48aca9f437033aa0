import json
import random
import re
from dataclasses import replace

import pytest

from steploop.agents import create_react_agent
from steploop.agents.react.context import HistoryView, rounds_of, size_of
from steploop.engine import AIMessage, HumanMessage, JsonFileSaver, ToolMessage, add_messages
from steploop.engine.llm import (
    ChatModel,
    ContextOverflowError,
    RefusalError,
    ScriptedModel,
    count_tokens,
)
from steploop.tools import InputError, tool
from support.endpoint import Endpoint, Error, Reply, call

TASK = {"messages": [("user", "Find the code.")]}
FILLER = "This line of the log says nothing new at all. " * 230


def document(number):
    return f"Page {number}. {FILLER}{'The vault code is 7421. ' * (number == 3)}{FILLER}End."


@tool
def fetch(number: int) -> str:
    """Fetch a page."""
    return document(number)


def calling(name, **args):
    return AIMessage(tool_calls=[{"name": name, "args": args}])


def request_tokens(body):
    """Counted on the whole JSON, which is more than any chat template makes of it."""
    return count_tokens(json.dumps([body["messages"], body.get("tools")], separators=(",", ":")))


def assert_paired(messages):
    waiting = []
    for message in messages:
        if message.type == "tool":
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert waiting == []
            waiting = [each["id"] for each in getattr(message, "tool_calls", [])]
    assert waiting == []


def test_a_hundred_turns_stay_in_budget_and_turn_three_is_still_reachable(tmp_path):
    assert count_tokens(document(1)) >= 5000

    def script(body):
        turn, last = len(endpoint.requests), body["messages"][-1]["content"]
        if turn == 4:
            return Reply("", [call("save_note", {"key": "lead", "text": "page 3 looked odd"})])
        if turn <= 100:
            return Reply("", [call("fetch", {"number": turn})])
        if turn == 101:
            return Reply("", [call("search_history", {"query": "vault code"})])
        if turn == 102:
            ref, offset = map(int, re.search(r"ref=(\d+), offset=(\d+)", last).groups())
            return Reply("", [call("read_back", {"ref": ref, "offset": offset})])
        return re.search(r"code is (\d+)", last)[1]

    thread = {"configurable": {"thread_id": "t"}}
    with Endpoint(script) as endpoint:
        model, saver = ChatModel("m", base_url=endpoint.url), JsonFileSaver(tmp_path)
        agent = create_react_agent(
            model, [fetch], prompt="Look.", max_turns=110, checkpointer=saver
        )
        assert agent.invoke(TASK, thread)["messages"][-1].text == "7421"
    for turn, body in enumerate(endpoint.requests):
        system, task, *rest = body["messages"]
        assert request_tokens(body) <= 8000
        assert system["content"].startswith("Look.") and task["content"] == "Find the code."
        # The client would mend a broken pair, but with a text of its own.
        assert [m["role"] for m in rest] == ["assistant", "tool"] * (len(rest) // 2)
        for reply, result in zip(rest[::2], rest[1::2], strict=True):
            assert reply["tool_calls"][0]["id"] == result["tool_call_id"]
            assert "has no result" not in result["content"]
        if 4 < turn <= 100:
            assert rest[-1]["content"] == document(turn) and "read_back(ref=" in str(rest[:-1])
    assert "7421" not in str(endpoint.requests[100])
    assert "page 3 looked odd" in endpoint.requests[100]["messages"][0]["content"]
    assert agent.get_state(thread).values["messages"][6].text == document(3)
    # Each page is stored once. Each prompt adds the starts of the older pages that it showed.
    assert sum(f.stat().st_size for f in tmp_path.rglob("*")) < 160 * len(document(1))


def test_a_result_over_the_budget_can_be_read_back_whole():
    pieces = []

    def script(messages):
        last = messages[-1]
        if last.type == "human":
            return calling("fetch", number=3)
        pieces.append(re.sub(r"\n\[(Cut|More).*\]$", "", last.text))
        if more := re.search(r"ref=(\d+), offset=(\d+)\)\]$", last.text):
            return calling("read_back", ref=int(more[1]), offset=int(more[2]))
        return "Done"

    create_react_agent(ScriptedModel(script), [fetch], context_tokens=3000).invoke(TASK)
    assert len(pieces) > 3 and "".join(pieces) == document(3)


def test_any_history_fits_and_stays_paired():
    rng = random.Random(0)

    def text():
        return rng.choice(["word ", "温度", "😀", "x", "\n "]) * rng.choice([0, 3, 100, 3000])

    for _ in range(60):
        messages = []
        for _ in range(rng.randint(1, 3)):
            task = HumanMessage("Task " + text())
            messages.append(task)
            for _ in range(rng.randint(0, 4)):
                ids = [f"call_{n}" for n in range(rng.choice([0, 1, 1, 3, 30]))]
                calls = [{"name": "f", "args": {"a": text()}, "id": each} for each in ids]
                messages.append(AIMessage(text(), tool_calls=calls))
                kept = [each for each in [*ids, "stray"] if rng.random() < 0.8]
                messages += [ToolMessage(text(), tool_call_id=each) for each in kept]
        messages, room = add_messages([], messages), rng.choice([300, 700, 4000])
        history = rounds_of(messages)
        view, _ = HistoryView(history, messages).fit(room, rng.choice([None, 1]))
        assert size_of(view) <= room and view[0].type == "human"
        assert_paired(view)
        assert task.id in {message.id for message in view}
        if len(history[-1]) > 1:
            assert view[-1].tool_call_id == history[-1][-1].tool_call_id


def chat(turns):
    pairs = [[("user", f"Question {n}"), ("assistant", f"Answer {n}")] for n in range(turns)]
    return {"messages": [*(message for pair in pairs for message in pair), ("user", "Last")]}


@pytest.mark.parametrize("budget", [8000, None])
def test_a_window_keeps_the_last_turns(budget):
    model = ScriptedModel("Ok")
    create_react_agent(model, window=1, context_tokens=budget).invoke(chat(5))
    assert [message.text for message in model.prompts[0]] == ["Question 4", "Answer 4", "Last"]
    assert "tools" not in model.requests[0]


def test_a_rolling_summary_covers_every_turn_that_leaves_the_view():
    numbers, folded = iter(range(20)), []

    def script(messages):
        if "Update the summary" in messages[0].text:
            folded.extend(re.findall(r"Page (\d+)", messages[1].text))
            assert len(folded) < 8 or "Summary up to" in messages[1].text
            return f"Summary up to {folded[-1]}"
        shown = re.findall(
            r'"number": ?(\d+)', json.dumps([getattr(m, "tool_calls", 0) for m in messages])
        )
        number = next(numbers, None)
        assert {*folded, *shown} == set(map(str, range(20 if number is None else number)))
        return "Done" if number is None else calling("fetch", number=number)

    model = ScriptedModel(script)
    state = create_react_agent(
        model, [fetch], summarize=True, window=6, context_tokens=2500
    ).invoke(TASK)
    assert state["summary"] in model.prompts[-1][0].text and len(folded) == len(set(folded))
    assert max(map(request_tokens, model.requests)) <= 2500 and len(model.requests) < 30
    assert state["tokens"] == model.usage["total_tokens"]


def test_notes_are_capped_and_can_be_deleted():
    notes = [("a", "one"), ("b", "word " * 2000), ("c", "two"), ("a", "")]
    model = ScriptedModel([*(calling("save_note", key=k, text=t) for k, t in notes), "Ok"])
    state = create_react_agent(model, [fetch]).invoke(TASK)
    assert state["notes"] == {"c": "two"} and "notes are full" in state["messages"][4].text


@pytest.mark.parametrize(("limit", "words"), [(4000, "Too long"), (1500, "context length is 1500")])
def test_an_overflow_is_trimmed_once_and_remembered(limit, words):
    def script(body):
        if request_tokens(body) > limit:
            return Error(400, words, "context_length_exceeded")
        turn = len(endpoint.requests)
        return Reply("", [call("fetch", {"number": turn})]) if turn < 5 else "Done"

    with Endpoint(script) as endpoint:
        state = create_react_agent(ChatModel("m", base_url=endpoint.url), [fetch]).invoke(TASK)
    assert state["stop_reason"] == "answered"
    assert sum(request_tokens(body) > limit for body in endpoint.requests) == 1


def test_a_second_overflow_is_raised():
    model = ScriptedModel(lambda messages: ContextOverflowError("Too long"))
    with pytest.raises(ContextOverflowError):
        create_react_agent(model).invoke(chat(200))
    first, second = map(count_tokens, model.prompts)
    assert second < 0.6 * first


def test_full_notes_never_crowd_out_the_task():
    model = ScriptedModel("Ok")
    agent = create_react_agent(
        model, [fetch], prompt="Be brief. " * 200, context_tokens=2000, summarize=True
    )
    agent.invoke({**TASK, "notes": {"a": FILLER}, "summary": FILLER})
    assert request_tokens(model.requests[0]) <= 2000
    assert model.prompts[0][-1].text == "Find the code."


def test_read_back_gives_pieces_that_fit_a_small_model():
    replies = [calling("fetch", number=1), calling("read_back", ref=2), "Done"]
    model = ScriptedModel(replies, context_size=3000)
    create_react_agent(model, [fetch]).invoke(TASK)
    assert "[More: " in model.prompts[-1][-1].text
    assert max(map(request_tokens, model.requests)) <= 2250


def test_a_long_chat_grows_linearly_on_disk(tmp_path):
    def script(messages):
        return calling("fetch", number=1) if messages[-1].type == "human" else "Done"

    def fetch(number: int):
        """Fetch."""
        return FILLER[:800]

    saver, sizes = JsonFileSaver(tmp_path), []
    agent = create_react_agent(
        ScriptedModel(script), [fetch], context_tokens=2000, checkpointer=saver
    )
    for _ in range(45):
        agent.invoke(TASK, {"configurable": {"thread_id": "t"}})
        sizes.append((tmp_path / "t.jsonl").stat().st_size)
    assert sizes[44] - sizes[34] < 1.05 * (sizes[19] - sizes[9])


def reading(*turns):
    """A task, then for each turn one call for each file, whose size is given in sentences."""
    messages = [HumanMessage("Read.")]
    for turn, sizes in enumerate(turns):
        ids = [f"{turn}.{n}" for n in range(len(sizes))]
        messages.append(AIMessage(tool_calls=[{"name": "f", "args": {}, "id": i} for i in ids]))
        for call_id, size in zip(ids, sizes, strict=True):
            text = "This line of the log says nothing new at all. " * size
            messages.append(ToolMessage(text, tool_call_id=call_id))
    return add_messages([], messages)


def test_older_results_shrink_with_age_and_the_oldest_go_whole():
    messages = reading(*[[150]] * 30)
    view, hidden = HistoryView(rounds_of(messages), messages).fit(7000)
    lengths = [len(message.text) for message in view if message.type == "tool"]
    assert view[0] == messages[0] and view[-2:] == messages[-2:] and len(lengths) >= 8
    assert lengths[0] < lengths[-4] < lengths[-3] <= lengths[-1]
    assert [m.id for m in view[1:]] == [m.id for m in messages[2 * hidden - 1 :]]
    assert all(m in messages or "read_back(ref=" in m.text for m in view)


def test_short_results_stay_whole_beside_one_that_is_cut():
    messages = reading([2, 2000, 3], [3, 2000])
    view, _ = HistoryView(rounds_of(messages), messages).fit(4000)
    assert [m in messages for m in view if m.type == "tool"] == [True, False, True, True, False]


def test_calls_that_cannot_all_be_shown_are_said_to_have_been_made():
    messages = reading([1] * 40)
    view, _ = HistoryView(rounds_of(messages), messages).fit(1000)
    assert f"{40 - len(view[2:])} more calls were made" in view[1].text


def test_a_task_is_cut_only_if_the_model_can_read_the_rest():
    model, task = ScriptedModel("Ok"), {"messages": document(1) * 2}
    with pytest.raises(InputError, match="too long"):
        create_react_agent(model).invoke(task)
    create_react_agent(model, [fetch]).invoke(task)
    [[shown]] = model.prompts
    assert "read_back(ref=0" in shown.text


@pytest.mark.parametrize("keeps_ids", [True, False])
@pytest.mark.parametrize("option", ["prompt", "pre_model_hook"])
def test_the_model_cannot_look_up_what_the_users_code_hides(option, keeps_ids):
    def redact(state):
        task, *rest = state["messages"]
        text = task.text.replace("4111", "****")
        shown = [replace(task, content=text) if keeps_ids else ("user", text), *rest]
        return shown if option == "prompt" else {"llm_input_messages": shown}

    script = [calling("read_back", ref=0), calling("search_history", query="card"), "Ok"]
    model = ScriptedModel(script)
    state = create_react_agent(model, [fetch], **{option: redact}).invoke({"messages": "Card 4111"})
    assert not any("Card 4111" in message.text for sent in model.prompts for message in sent)
    assert ["Card ****" in state["messages"][at].text for at in (2, 4)] == [keeps_ids] * 2


def test_a_cut_does_not_point_to_a_tool_that_the_model_lacks():
    model = ScriptedModel([calling("fetch", number=1), "Done"])
    create_react_agent(model, [fetch], own_tools=False, context_tokens=2000).invoke(TASK)
    assert model.prompts[1][-1].text.endswith("[Cut.]") and len(model.requests[0]["tools"]) == 1


def test_an_agent_that_must_send_everything_cuts_nothing_after_an_overflow():
    model = ScriptedModel([ContextOverflowError("Too long"), "An answer to half of it"])
    with pytest.raises(ContextOverflowError):
        create_react_agent(model, context_tokens=None).invoke(chat(200))


def test_images_that_do_not_fit_are_never_dropped_in_silence():
    images = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}] * 9

    def scan():
        """Scan the receipts."""
        return images

    model = ScriptedModel([calling("scan"), "Done"])
    agent = create_react_agent(model, [scan])
    with pytest.raises(InputError, match="context_tokens"):
        agent.invoke({"messages": [("user", ["Which is the largest?", *images])]})
    agent.invoke(TASK)
    assert "9 images or files did not fit" in model.prompts[-1][-1].text


def test_a_refusal_of_the_last_answer_is_raised():
    model = ScriptedModel([calling("fetch", number=1), RefusalError("No")])
    with pytest.raises(RefusalError):
        create_react_agent(model, [fetch], max_turns=1).invoke(TASK)


def test_what_the_model_refused_to_summarize_is_not_sent_again():
    asked = []

    def script(messages):
        if messages[0].text.startswith("Update the summary"):
            asked.append(messages[1].text)
            return RefusalError("No")
        return calling("fetch", number=len(model.prompts)) if len(asked) < 2 else "Done"

    model = ScriptedModel(script)
    state = create_react_agent(model, [fetch], window=1, summarize=True).invoke(TASK)
    assert state["stop_reason"] == "answered"
    assert "human:" in asked[0] and "human:" not in asked[1]
