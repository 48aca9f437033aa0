"""Seeded random tests of the parsers. They run the core by hand, with no socket."""

import json
import random

import pytest

from steploop.engine import llm
from steploop.engine.llm.exchange import EventParser
from steploop.engine.llm.markup import CALL_MARKERS, calls_in_text
from steploop.engine.llm.transport import ReadBody, SendRequest
from steploop.engine.messages import to_message
from support.endpoint import delta

KEY = "sk-made-up-0123456789"
WORDS = [
    "<think>",
    "</think>",
    "<",
    "</th",
    "<tool_call>",
    "<thought>",
    "</thought>",
    "\n",
    " ",
    "催化",
    "\u2028",
    "🧪",
    "a",
    "`",
    KEY,
    "sk-",
]


def split(rng, whole):
    cuts = sorted({0, len(whole), *(rng.randint(0, len(whole)) for _ in range(rng.randrange(40)))})
    return [whole[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007


def play(pieces, status=200, model=None):
    """The chunks and the reply of a streamed call that is sent these pieces."""
    model = model or llm.ChatModel("m", "http://unused.invalid", KEY, max_retries=0)
    request = model._request.asking("Hi", None, {}, stream=True)
    steps, remaining, chunks = model._call(request), iter(pieces), []
    try:
        while step := next(steps):
            if isinstance(step, SendRequest):
                step.outcome = status, {}
            elif isinstance(step, ReadBody):
                step.outcome = next(remaining, b"")
            else:
                chunks.append(step)
    except StopIteration as end:
        return chunks, end.value


def wire(rng, payloads):
    end = rng.choice(["\n", "\r\n", "\r"])
    texts = [json.dumps(payload, ensure_ascii=False) for payload in payloads] + ["[DONE]"]
    lines = [rng.choice(["data: ", "data:", f": alive{end}data: "]) + text for text in texts]
    data = (end * 2).join(lines) + end * rng.randrange(3)
    return (rng.choice(["", "\ufeff", end]) + data).encode("utf-8", "backslashreplace")


def test_events_do_not_depend_on_how_the_bytes_are_split():
    rng = random.Random(1)
    atoms = [
        b"data:",
        b"data: x",
        b"\r",
        b"\n",
        b"\r\n",
        b": c",
        b" ",
        "催\u2028".encode(),
        b"\xff",
    ]
    for _ in range(2000):
        data = b"data:a" + b"".join(rng.choices(atoms, k=rng.randrange(30)))
        results = []
        for pieces in ([data], split(rng, data)):
            parser = EventParser()
            results.append([event for piece in [*pieces, b""] for event in parser.feed(piece)])
        assert results[0] == results[1] != []


def test_any_split_of_text_and_bytes_adds_up_to_the_whole_reply():
    rng = random.Random(2)
    model = llm.ChatModel("m", "http://unused.invalid", KEY, max_retries=0)  # it learns as it goes
    for _ in range(600):
        text, thought = ("".join(rng.choices(WORDS, k=rng.randrange(n))) for n in (9, 3))
        arguments = json.dumps({"x": text})
        call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": arguments}}
        message = {"content": text, "reasoning": thought, "tool_calls": [call]}
        _, whole = play([json.dumps({"choices": [{"message": message}]}).encode()])

        payloads = [delta(reasoning="", tool_calls=[{**call, "function": {"name": "f"}}])]
        payloads += [delta(reasoning=piece) for piece in split(rng, thought)]
        halves = text.replace("🧪", "\ud83e\uddea")  # a pair may be split between two events
        payloads += [delta(content=piece) for piece in split(rng, halves)]
        for piece in split(rng, arguments):
            payloads.append(delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]))
        chunks, reply = play(split(rng, wire(rng, payloads)), model=model)

        whole.id = reply.id
        assert to_message(sum(chunks)) == reply == whole
        assert KEY not in "".join(chunk.content for chunk in chunks) + repr(reply)


FIELDS = """choices delta message content reasoning reasoning_details tool_calls function name
arguments id index usage prompt_tokens completion_tokens prompt_tokens_details finish_reason refusal
thinking text extra_content error code detail loc metadata raw""".split()  # noqa: SIM905


def junk(rng, depth=0):
    if depth > 4 or rng.random() < 0.3:
        return rng.choice(
            [None, True, 0, -1, 2.5, 1e999, 10**30, "", "a", "{}", "\ud800", "length"]
        )
    if rng.random() < 0.3:
        return [junk(rng, depth + 1) for _ in range(rng.randrange(3))]
    return {key: junk(rng, depth + 1) for key in rng.sample(FIELDS, 4)}


def test_any_payload_gives_a_storable_reply_or_one_of_our_errors():
    rng, replies = random.Random(3), 0
    for _ in range(1000):
        calls = {"content": "a", "tool_calls": [junk(rng, 2), {"function": junk(rng, 3)}]}
        shapes = [junk(rng), {"choices": [junk(rng, 1)]}, {"choices": [{"delta": junk(rng, 1)}]}]
        data = wire(rng, [delta(**calls), rng.choice(shapes)]).replace(b"Infinity", b"1e999")
        status = rng.choice([200, 200, 200, 400])
        try:
            _, reply = play([data if status == 200 else json.dumps(junk(rng)).encode()], status)
        except llm.ModelError as error:
            str(error).encode()
        else:
            replies += bool(json.dumps(vars(reply), allow_nan=False, ensure_ascii=False).encode())
    assert replies > 300


def test_any_response_of_the_second_format_gives_a_reply_or_one_of_our_errors():
    rng, replies = random.Random(4), 0
    model = llm.ChatModel("m", "http://unused.invalid", max_retries=0, use_responses_api=True)
    keys = ["content", "summary", "name", "arguments", "call_id", "encrypted_content", "phase"]
    for _ in range(1000):
        items = [
            {"type": kind, **{key: junk(rng, 3) for key in rng.sample(keys, 4)}}
            for kind in rng.choices(["message", "reasoning", "function_call", None], k=3)
        ]
        text = {"type": "response.output_text.delta", "delta": junk(rng, 4)}
        response = {"output": items, rng.choice(["usage", "status", "id"]): junk(rng, 3)}
        payloads = [text, {"type": "response.completed", "response": response}]
        try:
            _, reply = play([wire(rng, payloads).replace(b"Infinity", b"1e999")], model=model)
        except llm.ModelError:
            continue
        body = model._request.asking(["Hi", reply], None, {}).body()
        replies += bool(json.dumps([vars(reply), body], allow_nan=False))
    assert replies > 300


def test_text_with_pieces_of_calls_is_kept_whole_unless_its_calls_run():
    rng, run = random.Random(5), 0
    pieces = [*CALL_MARKERS, "f>", "</function>", "<parameter=a>", "</parameter>", "\n", "`", "```"]
    pieces += ['{"name": "f", "arguments": {}}', "<function=f>", "<tool_call>"] * 3
    for _ in range(3000):
        text, allowed = "".join(rng.choices(pieces, k=rng.randrange(7))), rng.random() < 0.5
        rest, calls = calls_in_text(text, {"f": {}}, run=allowed)
        runnable = [call.name for call in calls if not call.error]
        assert set(runnable) <= ({"f"} if allowed else set())
        assert rest == text or len(runnable) == len(calls) > 0
        run += bool(runnable)
    assert run > 100


@pytest.mark.parametrize("depth", [300, 900, 970, 990, 100_000])
def test_deep_nesting_is_an_error_and_not_a_crash(depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    with pytest.raises(llm.ModelError):
        play([b'{"choices":[{"message":{"content":"a","extra_content":%s}}]}' % nested.encode()])
    call = {"function": {"name": "f", "arguments": nested}}
    _, reply = play([json.dumps({"choices": [{"message": {"tool_calls": [call]}}]}).encode()])
    assert "deeply" in reply.invalid_tool_calls[0]["error"]
