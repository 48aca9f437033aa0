import random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.text import decode, legacy_encoding, read_text


def decode_text(data):
    return decode(data, "f").text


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
def test_unicode_is_read_with_no_note(encoding, tmp_path, caplog):
    for text in CHINESE + WESTERN:
        (tmp_path / "f").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "f") == text
    assert not caplog.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp932", "溶媒,温度,収率\nエタノール,20,41\n"),
        ("gbk", "温度,压力,产率\n220,5,85\n"),
        ("big5", "溶劑,溫度,產率\n黃色固體,1,2\n"),
        ("cp949", "용매,온도\n물,1\n"),
        ("cp1251", "среда,выход\nвода,1\n"),
        ("cp1250", "wydajność,ciśnienie\n1,2\n"),
        ("cp1252", "volume (µL),température\n1,2\n"),
    ],
)
def test_a_legacy_encoding_is_detected_and_named(encoding, text, tmp_path, caplog):
    (tmp_path / "f").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "f") == text
    assert "was read as" in caplog.text and "--encoding" in caplog.text


def test_an_accent_at_the_end_of_a_long_file_and_colours_in_a_short_one():
    data = ("60,THF,52.5\n" * 30_000 + "1,trüb,2\n").encode("cp1252")
    with legacy_encoding("cp1252"):
        assert decode_text(data).endswith("trüb,2\n")
    assert decode_text(b"\x1b[31mred\x1b[0m\n") == "\x1b[31mred\x1b[0m\n"


def test_a_named_encoding_is_used_with_no_note():
    assert decode("酶".encode("gbk"), "f", encoding="GBK") == ("酶", "")
    with legacy_encoding("koi8-r"):
        assert decode("вода".encode("koi8-r"), "f") == ("вода", "")
        assert decode_text("вода".encode()) == "вода"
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
        (b"\xff\xfea\x00b", "save the file as UTF-8"),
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
    assert decoded > 100
