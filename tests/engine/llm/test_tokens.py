import base64
import json
import os
import random
import subprocess
import sys
from string import ascii_lowercase

import pytest

from steploop.engine.llm import count_tokens, counts_are_estimates, estimate_tokens
from steploop.engine.llm.tokens import clip_tokens, has_vocabulary, vocabulary_path
from steploop.engine.messages import AIMessage, HumanMessage

rng = random.Random(0)
SAMPLES = [
    "The yield rose with temperature until the product began to decompose. " * 50,
    "催化剂在二百二十摄氏度时收率最高，超过这个温度之后产物会分解。" * 50,
    "Катализатор даёт наибольший выход при умеренной температуре. " * 50,
    json.dumps([{"t": rng.random(), "p": rng.randrange(999)} for _ in range(200)]),
    "def area(radius):\n    return math.pi * radius**2\n\n" * 50,
    base64.b64encode(rng.randbytes(3000)).decode(),
    "🧪🔥✅" * 50,
    "촉매는 이백이십 도에서 수율이 가장 높고 그 이상에서는 생성물이 분해됩니다. " * 50,
    *("".join(rng.choices(a, k=3000)) for a in (ascii_lowercase, ascii_lowercase + "    ", "acgt")),
    *("".join(map(chr, rng.choices(range(a, a + 9000), k=999))) for a in (0x80, 0x4E00, 0xAC00)),
]
needs_vocabulary = pytest.mark.skipif(
    not (os.environ.get("TIKTOKEN_CACHE_DIR") and has_vocabulary("o200k_base")),
    reason="needs the vocabulary in TIKTOKEN_CACHE_DIR",
)


@needs_vocabulary
@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_the_count_is_tiktokens_and_the_estimate_is_above_it(text):
    import tiktoken

    exact = len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))
    assert not counts_are_estimates("any/name:7b")
    assert count_tokens(text, "any/name:7b") == pytest.approx(exact, rel=0.005)
    assert exact <= estimate_tokens(text) <= 2.5 * exact


@pytest.mark.parametrize("text", [" " * 1_000_000, "<|endoftext|>", "\ud800"], ids=range(3))
def test_awkward_text_is_counted(text):
    assert 0 < count_tokens(text) <= 3 * len(text)


@pytest.mark.parametrize("state", ["missing", "damaged", "off"])
def test_without_a_sound_vocabulary_tiktoken_is_never_called(monkeypatch, tmp_path, state):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "" if state == "off" else str(tmp_path))
    monkeypatch.setitem(sys.modules, "tiktoken", object())
    if state == "damaged":
        (tmp_path / os.path.basename(vocabulary_path("o200k_base"))).write_bytes(b"half")
    assert counts_are_estimates()
    assert count_tokens(SAMPLES[1]) == estimate_tokens(SAMPLES[1]) >= len(SAMPLES[1])


def test_messages_count_their_calls_and_not_their_image_bytes():
    call = {"name": "f", "args": {"text": SAMPLES[0]}, "id": "1"}
    assert count_tokens([AIMessage(tool_calls=[call])]) > count_tokens(SAMPLES[0])
    image = {"type": "image_url", "image_url": {"url": SAMPLES[5] * 10}}
    assert 1000 <= count_tokens(HumanMessage([image])) < 1010
    assert count_tokens("") == count_tokens([]) == 0


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys, steploop.engine.llm as m; m.ChatModel('m'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert not {"httpx", "pydantic", "tiktoken", "asyncio"} & set(loaded)


@pytest.mark.parametrize("count", [count_tokens, estimate_tokens])
@pytest.mark.parametrize("text", ["plain words " * 500, "催化剂" * 500, "3.14, " * 500])
def test_clipping_keeps_a_start_that_nearly_fills_the_limit(text, count):
    clipped = clip_tokens(text, 100, count)
    assert text.startswith(clipped) and 85 <= count(clipped) <= 100
    assert clip_tokens(text, 10_000, count) == text and clip_tokens(text, -1, count) == ""
