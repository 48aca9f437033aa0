import random
import subprocess
import sys

import pytest

from steploop.tools.errors import InputError
from steploop.tools.tables.units import is_unit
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


def test_a_short_legacy_file_is_mostly_read_right():
    samples = [(text, "gbk") for text in CHINESE] + [(text, "cp1252") for text in WESTERN]
    wrong = [text for text, encoding in samples if decode_text(text.encode(encoding)) != text]
    assert len(wrong) <= 4, wrong


@pytest.mark.parametrize(
    ("encoding", "notes"),
    [
        ("cp1252", ["trüb"]),
        ("cp1252", ["5 €"]),
        ("cp1252", ["°C", "µL"]),
        ("cp1252", ["déjà testé", "à refaire", "10 × 5"]),
        ("gbk", ["°C"]),
        ("gbk", ["沉淀"]),
        ("cp932", ["黄色の固体", "沈殿あり"]),
        ("big5", ["黃色固體", "無色", "混濁"]),
        ("cp1251", ["жёлтый осадок", "мутный"]),
    ],
)
def test_a_few_words_late_in_a_long_table_tell_the_encoding(encoding, notes):
    text = "".join("60,THF,52.5,\n" * 20_000 + f"1,water,41.5,{note}\n" for note in notes)
    is_right = decode_text(text.encode(encoding)) == text
    assert is_right


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "cp932", "big5", "cp949", "cp1250"])
@pytest.mark.parametrize("word", ["°C", "℃", "µL", "μL", "cm³", "W/m²·K", "醇", "naïve"])
def test_a_word_that_matters_is_read_right_or_refused(encoding, word, tmp_path):
    data = f'unit = "{word}"\n'.encode(encoding, "replace")
    (tmp_path / "f").write_bytes(data)
    try:
        assert read_text(tmp_path / "f", confirms=is_unit) == data.decode(encoding)
    except InputError as error:
        assert "--encoding" in str(error) and (word, encoding) != ("°C", "gbk")


def test_utf8_needs_no_detector_and_may_have_colours():
    code = "import sys; from steploop.tools.text import decode; decode(b'\\xc2\\xb0C', 'f')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'chardet' not in sys.modules"], check=True
    )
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
