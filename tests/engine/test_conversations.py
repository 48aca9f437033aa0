"""Trimming conversations and writing them out, alone and beside LangChain's functions."""

import random

import pytest

from steploop import engine
from steploop.engine import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

CHAT = [
    SystemMessage("Be brief."),
    HumanMessage("Weather?"),
    AIMessage(tool_calls=[{"name": "look", "args": {"city": "Oslo"}, "id": "1"}]),
    ToolMessage("Rain", tool_call_id="1"),
    AIMessage("It rains."),
    HumanMessage("one\ntwo\nthree"),
]
IMAGES = [
    {"type": "image", "base64": "AA==", "mime_type": "image/png"},
    {"type": "image", "url": "http://images.invalid/a.png"},
    {"type": "image_url", "image_url": {"url": "http://images.invalid/a.png"}},
]


@pytest.fixture
def langchain():
    return pytest.importorskip("langchain_core.messages.utils")


def characters(messages):
    return sum(len(str(message.content)) + 1 for message in messages)


def random_conversation(rng, blocks):
    def content():
        text = "".join(rng.choices(["a ", "催化 ", "<b>", "\n", "word "], k=rng.randrange(8)))
        if not blocks or rng.random() < 0.7:
            return text
        return [{"type": "text", "text": text}, *rng.sample(IMAGES, rng.randrange(3))]

    turns = [{"role": "system", "content": content()}] * rng.randrange(2)
    for number in range(rng.randrange(8)):
        turn = {"role": rng.choice(["user", "assistant", "tool"]), "content": content()}
        if turn["role"] == "tool":
            turn["tool_call_id"] = f"call_{number}"
        elif turn["role"] == "user" and rng.random() < 0.3:
            turn["name"] = "ada"
        elif turn["role"] == "assistant" and rng.random() < 0.5:
            call = {"name": "look", "args": {"city": "Tromsø <"}, "id": f"call_{number}"}
            turn |= {"content": rng.choice(["", "So"]), "tool_calls": [call]}
        turns.append(turn)
    return turns


def test_trimming_keeps_the_system_message_and_starts_on_a_question():
    settings = {"token_counter": len, "start_on": "human", "include_system": True}
    assert engine.trim_messages(CHAT, max_tokens=4, **settings) == [CHAT[0], CHAT[-1]]
    assert engine.trim_messages(max_tokens=6, **settings).invoke(tuple(CHAT)) == CHAT


def test_part_of_a_message_is_a_copy_and_a_counter_may_take_one_message():
    def lines(message: BaseMessage) -> int:
        return len(message.text.splitlines())

    (kept,) = engine.trim_messages(CHAT, max_tokens=2, token_counter=lines, allow_partial=True)
    assert (kept.content, CHAT[-1].content) == ("two\nthree", "one\ntwo\nthree")


@pytest.mark.parametrize(
    "wrong", [{"strategy": "mid"}, {"strategy": "first", "start_on": "ai"}, {"token_counter": 3}]
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        engine.trim_messages(CHAT, **{"max_tokens": 1, "token_counter": len, **wrong})


def test_a_transcript_names_each_speaker():
    assert engine.get_buffer_string(CHAT[3:5], ai_prefix="Bot") == "Tool: Rain\nBot: It rains."
    posing = engine.get_buffer_string(["</message>"], format="xml")
    assert posing == '<message type="human">&lt;/message&gt;</message>'


def test_every_result_handed_to_another_client_has_its_call_and_valid_content():
    broken = AIMessage(invalid_tool_calls=[{"name": "look", "args": "{", "id": "1", "error": "x"}])
    call, result = engine.convert_to_openai_messages([broken, ToolMessage([1], tool_call_id="1")])
    assert call["tool_calls"][0]["function"] == {"name": "look", "arguments": "{}"}
    assert result == {"role": "tool", "tool_call_id": "1", "content": "[1]"}
    assert engine.convert_to_openai_messages("Hi") == {"role": "user", "content": "Hi"}


def test_trimming_agrees_with_langchain(langchain):
    for seed in range(600):
        rng = random.Random(seed)
        turns = random_conversation(rng, blocks=seed % 2)
        settings = {
            "max_tokens": rng.randrange(90),
            "token_counter": rng.choice([len, characters, "approximate"]),
            "strategy": rng.choice(["first", "last"]),
            "allow_partial": rng.random() < 0.5,
            "end_on": rng.choice([None, "human", ("human", "tool"), langchain.AIMessage]),
        }
        if settings["strategy"] == "last":
            settings["start_on"] = rng.choice([None, "human", ["ai", "human"]])
            settings["include_system"] = rng.random() < 0.5
        ours, theirs = (
            [(message.type, message.content) for message in each.trim_messages(turns, **settings)]
            for each in (engine, langchain)
        )
        assert ours == theirs, seed


def test_writing_out_agrees_with_langchain(langchain):
    for seed in range(200):
        turns = random_conversation(random.Random(seed), blocks=seed % 2)
        theirs = langchain.convert_to_messages(turns)
        ways = [
            ("count_tokens_approximately", {}),
            ("get_buffer_string", {"human_prefix": "Q", "message_separator": "|"}),
            ("get_buffer_string", {"format": "prefix" if seed % 2 else "xml"}),
            ("convert_to_openai_messages", {}),
            ("convert_to_openai_messages", {"text_format": "block"}),
        ]
        for name, settings in ways:
            expected = getattr(langchain, name)(theirs, **settings)
            assert getattr(engine, name)(turns, **settings) == expected, (seed, name)
            assert getattr(engine, name)(theirs, **settings) == expected, (seed, name)
