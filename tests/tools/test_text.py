import random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.text import decode, decode_text, legacy_encoding, read_text

CHINESE = [
    "温度,压力,产率\n220,5,85\n",
    "solvent,yield\n醇,3\n",
    "T (℃),yield\n20,3\n",
    "T (°C),yield\n20,3\n",
    "催化剂Y可使最佳温度降低约50℃。\n",
    "pH值,产率\n7,3\n",
    "solvent,yield\n水,3\n",
    "A相,yield\n1,3\n",
    "胺A,THF溶\n",
    "溫度,yield\n1,3\n",
]
WESTERN = [
    "T (°C),yield\n20,3\n",
    "Größe;Ausbeute\n1;2\n",
    "reação,yield\n1,2\n",
    "volume (µL),température\n1,2\n",
    "it’s 5\xa0°C here\n",
    "café,naïve\n",
    "U (W/m²·K),x\n",
    "REAÇÃO,määrä\n",
    "drift (±°C),x\n",
    "trüb,x\n",
    "São,x\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_read_with_no_note(encoding):
    for text in CHINESE + WESTERN:
        assert decode(text.encode(encoding), "f") == (text, "")


def test_a_short_legacy_file_with_no_spec_is_mostly_read_right_and_always_noted():
    samples = [(text, "gbk") for text in CHINESE] + [(text, "cp1252") for text in WESTERN]
    readings = [(text, decode(text.encode(encoding), "f")) for text, encoding in samples]
    assert all("--encoding" in reading.note for _, reading in readings)
    assert sum(text == reading.text for text, reading in readings) >= len(samples) - 4


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp932", ["溶媒", "エタノール"]),
        ("big5", ["溶劑", "產率"]),
        ("cp949", ["용매", "물"]),
        ("cp1251", ["выход", "вода"]),
        ("cp1250", ["wydajność", "ciśnienie"]),
        ("cp1252", ["año", "Öl"]),
    ],
)
def test_the_specs_words_settle_the_encoding_and_the_note_names_it(encoding, words):
    for word in words:
        text = f"x,{word}\n1,2\n"
        reading = decode(text.encode(encoding), "f.csv", words)
        assert reading.text == text and f"f.csv: was read as {encoding}" in reading.note


def test_expected_words_settle_any_single_character():
    pairs = (bytes([a, b]) for a in range(0xB0, 0xF8) for b in range(0xA1, 0xFF))
    for character in random.Random(0).sample(b"".join(pairs).decode("gbk", "ignore"), 200):
        for encoding in ("gbk", "utf-8"):
            text = f"x\nPd{character},1"
            assert decode_text(text.encode(encoding), expected=[f"Pd{character}"]) == text


def test_a_named_encoding_is_used_with_no_note():
    assert decode("酶".encode("gbk"), "f", encoding="GBK") == ("酶", "")
    with legacy_encoding("koi8-r"):
        assert decode("вода".encode("koi8-r"), "f") == decode("вода".encode(), "f") == ("вода", "")
    for name in ("klingon", "hex"):
        with pytest.raises(InputError, match="is not an encoding"):
            decode(b"a", "f", encoding=name)


@pytest.mark.parametrize("text", ["α,β,µ,Ω", "ø,é,±", "вода", "nước mưa", "˚C", "e\u0327", "Ɛ"])
def test_short_utf8_is_not_taken_for_gbk(text):
    assert decode_text(text.encode()) == text


def test_line_endings_become_newlines():
    assert decode_text(b"a\r\nb\rc\n\x1a") == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x" * 101, "limit of 100 bytes"),
        (b"PK\x03\x04...", "Save it as CSV"),
        (b"\x89PNG\x00\x00\x00\x00\x01", "binary"),
        (b"temperature,yield\n20,5\x00\n30,6\n\n\n", "binary"),
        (b"\xff\xfea\x00b", "Save it as UTF-8"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, message):
    path = tmp_path / "notes.txt"
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"notes\.txt.*{message}"):
        read_text(path, max_bytes=100)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="cannot be read"):
        read_text(tmp_path)


def test_any_bytes_give_text_or_an_input_error():
    rng = random.Random(0)
    decoded = 0
    for _ in range(400):
        try:
            text = decode_text(rng.randbytes(rng.randrange(12)))
        except InputError:
            continue
        assert "\r" not in text and "\x00" not in text
        decoded += 1
    assert decoded > 200


@pytest.mark.parametrize(
    ("encoding", "notes"),
    [
        ("cp1252", ["trüb"]),
        ("cp1252", ["5 €"]),
        ("cp1252", ["déjà testé", "à refaire", "10 × 5"]),
        ("gbk", ["沉淀"]),
        ("cp932", ["黄色の固体", "沈殿あり"]),
        ("big5", ["黃色固體", "無色", "混濁"]),
        ("cp1251", ["жёлтый осадок", "мутный"]),
    ],
)
def test_a_few_words_in_a_long_table_tell_the_encoding(encoding, notes):
    text = "".join(
        f"{n},water,41.5,{note}\n" + "60,THF,52.5,\n" * 200 for n, note in enumerate(notes)
    )
    assert decode_text(text.encode(encoding)) == text
