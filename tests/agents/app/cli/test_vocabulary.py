import hashlib
import json
import os
from pathlib import Path

import pytest

from steploop.agents.app.cli.main import main
from steploop.engine.llm import counts_are_estimates, tokens
from support.endpoint import Endpoint, Error, Raw

REAL = os.environ.get("TIKTOKEN_CACHE_DIR") and tokens.vocabulary_path("o200k_base")
DATA = b"a stand-in vocabulary"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.skipif(not (REAL and os.path.exists(REAL)), reason="needs TIKTOKEN_CACHE_DIR")
def test_an_imported_file_is_used_at_once(cache):
    assert counts_are_estimates()
    assert main(["vocabulary", REAL]) == 0
    assert os.listdir(cache) == [os.path.basename(REAL)]
    assert not counts_are_estimates()


def test_what_is_missing_is_fetched_once(monkeypatch, capsys):
    with Endpoint(get=lambda path: Raw(DATA)) as server:
        digest = hashlib.sha256(DATA).hexdigest()
        monkeypatch.setattr(tokens, "VOCABULARIES", {digest: "o200k_base"})
        monkeypatch.setattr(tokens, "VOCABULARY_URL", server.origin + "/{}")
        monkeypatch.setenv("STEPLOOP_API_KEY", "not-for-downloads")
        reports = []
        for flags in (["--check"], [], []):
            assert main(["vocabulary", "--json", *flags]) == 0
            reports.append(json.loads(capsys.readouterr().out)["o200k_base"])
    assert reports[0] is None and Path(reports[1]).read_bytes() == DATA
    assert server.paths == ["/o200k_base"] and "authorization" not in server.headers[0]


@pytest.mark.parametrize(
    "answer, status, words",
    [
        (Raw(b"something else"), 2, "checksum"),
        (Raw(pieces=iter(lambda: b"x" * 65536, None)), 2, "checksum"),
        (Error(404), 1, "steploop vocabulary FILE"),
        (Raw(pieces=iter(lambda: b"x", None), pause=0.05), 1, "within 1 s"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(cache, capsys, answer, status, words):
    flags = ["--timeout", "1"] if "within" in words else []
    with Endpoint(get=lambda path: answer) as server:
        assert main(["vocabulary", server.url, *flags]) == status
    assert words in capsys.readouterr().err and not cache.exists()


def test_a_missing_file_is_named(tmp_path, capsys):
    assert main(["vocabulary", str(tmp_path / "nowhere")]) == 2
    assert "nowhere" in capsys.readouterr().err
