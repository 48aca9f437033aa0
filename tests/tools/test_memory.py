import multiprocessing
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from steploop.engine.llm import Embeddings
from steploop.tools import memory_tools
from steploop.tools.errors import InputError
from steploop.tools.memory import EmbeddingChangedError, Memory
from steploop.tools.retrieval import Index
from support.endpoint import Endpoint, Error, word_vector
from support.graphs import graph


@pytest.fixture
def memory(tmp_path):
    return Memory(tmp_path / "new" / "memory.sqlite")


def found(memory, query, user="a", **options):
    return [hit.text for hit in memory.search(query, user=user, **options)]


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def test_a_long_text_is_found_by_its_passage(memory):
    text = "Routine filler sentence. " * 200 + "\n\n催化剂可以降低最佳温度。"
    memory.add(text, user="a", source="notes.md")
    [hit] = memory.search("最佳温度是多少", user="a")
    assert len(hit.text) <= 800 and "催化剂" in hit.text
    assert (hit.entry.text, hit.entry.sources) == (text, ("notes.md",))


def test_filters_apply_before_the_best_are_chosen(memory):
    memory.add_many([f"yield yield {n}" for n in range(80)], user="a", time=year(2020))
    rare = "the yield was mentioned once in this longer text"
    memory.add(rare, user="a", type="conclusion", source="run", time=year(2024))
    for filters in [{"type": "conclusion"}, {"source": "run"}, {"since": year(2024)}]:
        assert found(memory, "yield", **filters) == [rare]
    assert len(memory.entries(user="a", until=year(2024))) == 80
    assert memory.entries(user="a", limit=1)[0].text == rare
    with pytest.raises(TypeError, match="'kind'"):
        memory.search("yield", user="a", kind="note")


def test_duplicates_merge_and_different_facts_do_not(memory):
    first = memory.add("Use pathlib.", user="a", source="one", time=year(2020))
    assert memory.add(" Use  pathlib ", user="a", source="two", time=year(2021)) == first
    [entry] = memory.entries(user="a", source="one")
    assert (entry.sources, entry.time) == (("one", "two"), year(2021))
    facts = ["Set it to 5", "Set it to -5", "Set it to 10²", "Set it to 102"]
    facts += ["5 mW", "5 MW", "Co", "CO", "n", "n!", "if a:\n b\nc", "if a:\n b\n c"]
    assert len(set(memory.add_many(facts, user="a"))) == len(facts)


def test_the_tools_act_only_for_a_user_who_was_named(memory):
    def use(name, text, user=None, **call):
        tools = {each.name: each for each in memory_tools(memory, user)}
        args = {"fact" if name == "remember" else "query": text}
        builder = graph("^>a", a=lambda s, config: {"value": tools[name].invoke(args, config)})
        return builder.compile().invoke({}, **call)["value"]

    use("remember", "Likes tea", context=SimpleNamespace(user_id="ada"))
    as_ada = {"config": {"configurable": {"user_id": "ada"}}}
    for call in (as_ada, {"context": {"user_id": "ada"}}, {"user": "ada"}):
        assert "Likes tea" in use("recall", "tea", **call)
    assert use("recall", "tea", context={"user_id": "bob"}) == "Nothing."
    for call in ({}, as_ada | {"user": "bob"}, as_ada | {"context": {"user_id": "bob"}}):
        with pytest.raises(InputError, match="user_id"):
            use("recall", "tea", **call)


def test_users_share_nothing_not_even_scores(memory):
    secret = memory.add("the vault code is 7421", user="a")
    before = memory.search("vault", user="a")
    for other in ["A", "a ", "%", "' OR 1=1 --", "a\x00b"]:
        assert found(memory, "vault", other) == memory.entries(user=other) == []
        memory.add(f"vault of {other}", user=other)
        assert memory.forget(secret, user=other) == 0
    assert memory.search("vault", user="a") == before != []


def test_what_is_forgotten_leaves_the_file(memory):
    memory.add("keep this", user="a")
    before = memory.search("keep", user="a")
    gone = memory.add("zebracrossword " * 300, user="a", source="zebracrossword")
    assert memory.forget(gone, gone, 10**30, user="a") == 1
    assert b"zebracrossword" not in memory.path.read_bytes()
    assert memory.search("keep zebracrossword", user="a") == before
    assert memory.add("new", user="a") > gone


def test_no_copy_is_left_of_a_row_that_sqlite_once_moved(memory):
    rng, kept, gone = random.Random(22), {}, []
    for turn in range(15):
        words = [f"word{turn}x{number}x" for number in range(20)]
        texts = [f"{word} " * rng.choice([1, 5, 30]) for word in words]
        kept |= zip(memory.add_many(texts, user="a"), words, strict=True)
        ids = rng.sample(sorted(kept), 15)
        memory.forget(*ids, user="a")
        gone += map(kept.pop, ids)
    held = memory.path.read_bytes()
    assert [word for word in gone if word.encode() in held] == []


def test_queries_stay_text(memory):
    memory.add("alpha NEAR beta", user="a")
    rng = random.Random(0)
    signs = [*"\"'()*:^-%;?\\\x00\ud800", " AND ", " NOT ", "DROP TABLE entries", "温"]
    for _ in range(100):
        assert found(memory, "".join(rng.choices(signs, k=8)) + " alpha") == ["alpha NEAR beta"]
    assert found(memory, "*") == found(memory, "") == found(memory, "x " * 100_000) == []


def test_it_ranks_as_the_index_in_memory_does(memory):
    rng = random.Random(1)
    words = ["red", "green", "blue", "温度", "压力", "cat", "dog"]
    texts = [f"{n} " + " ".join(rng.choices(words, k=rng.randint(1, 20))) for n in range(40)]
    memory.add_many(texts, user="a")
    expected = {texts[at]: score for at, score in Index(texts).search("red 温度", 40)}
    hits = memory.search("red 温度", user="a", k=40)
    assert {hit.text: hit.score for hit in hits} == pytest.approx(expected)


def test_bad_input_stores_nothing(memory):
    for texts, user in [(["fine", " "], "a"), (["fine", "x" * 5_000_001], "a"), (["fine"], "")]:
        with pytest.raises(InputError):
            memory.add_many(texts, user=user)
    assert memory.entries(user="a") == []


def test_processes_create_and_write_one_file_at_once(tmp_path):
    script = (
        "import sys; from steploop.tools.memory import Memory; memory = Memory(sys.argv[1])\n"
        "for n in range(15): memory.add_many([f'{sys.argv[2]} {n}', 'shared'], user='a')"
    )
    path = tmp_path / "memory.sqlite"
    writers = [subprocess.Popen([sys.executable, "-c", script, path, name]) for name in "xyz"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(Memory(path).entries(user="a")) == 46


def test_the_version_2_fixture_opens(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "memory-v2.sqlite"
    memory = Memory(shutil.copy(fixture, tmp_path))
    assert memory.add_many(["Laser: 5 MW.", "Laser: 5 mW."], user="a") == [1, 2]


def test_the_version_1_fixture_opens(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "memory-v1.sqlite"
    memory = Memory(shutil.copy(fixture, tmp_path))
    assert found(memory, "温度", "b") == ["催化剂可以降低最佳温度。"]
    assert "220 °C" in found(memory, "decomposing", type="conclusion")[0]
    assert memory.add("Use pathlib for file paths", user="a", type="preference") == 1
    other = memory.add("use pathlib for file paths", user="a", type="preference")
    assert other != 1 and memory.forget(other, user="a")

    class Embedder:
        model = "fixture-3d"

        def embed_query(self, text):
            return [1.0, float("yield" in text), float("folders" in text)]

    assert found(Memory(memory.path, Embedder()), "folders", k=1) == ["Use pathlib for file paths."]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("user_version = 3", "format 3.*Upgrade"), ("application_id = 7", "not a steploop memory")],
)
def test_a_newer_or_foreign_database_is_refused_untouched(memory, change, complaint):
    with closing(sqlite3.connect(memory.path)) as db:
        db.execute(f"PRAGMA {change}")
    before = memory.path.read_bytes()
    with pytest.raises(InputError, match=complaint):
        Memory(memory.path)
    assert memory.path.read_bytes() == before


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n" * 50, encoding="utf-8")
    for path in [tmp_path / "notes.txt", tmp_path, tmp_path / "notes.txt" / "below"]:
        with pytest.raises(InputError, match="Cannot"):
            Memory(path)


def test_hybrid_search_finds_by_meaning_and_embeds_each_passage_once(memory):
    memory.add_many(["my car broke", "the soup is hot", "error E4711"], user="a")
    memory.add("automobile", user="b")
    with Endpoint(embed=lambda text: word_vector(text.replace("automobile", "car"))) as endpoint:
        hybrid = Memory(memory.path, Embeddings("e", base_url=endpoint.url))
        assert found(memory, "automobile") == []
        assert found(hybrid, "automobile", k=1) == ["my car broke"]
        assert found(hybrid, "E4711", k=1) == ["error E4711"]
        assert found(hybrid, "automobile", type="other") == []
    assert str(endpoint.embedding_requests).count("the soup is hot") == 1


@pytest.mark.parametrize(
    ("name", "embed"),
    [("other", word_vector), ("e", lambda t: word_vector(t)[::-1]), ("e", lambda t: [1, len(t)])],
)
def test_a_changed_embedding_model_is_detected(memory, name, embed):
    memory.add("my car broke", user="a")
    with Endpoint() as old, Endpoint(embed=embed) as new:
        Memory(memory.path, Embeddings("e", base_url=old.url)).search("car", user="a")
        changed = Memory(memory.path, Embeddings(name, base_url=new.url))
        with pytest.raises(EmbeddingChangedError, match="reembed"):
            changed.search("car", user="a")
        changed.reembed()
        assert found(changed, "vehicle") == ["my car broke"]


def test_an_endpoint_without_embeddings_leaves_keyword_search(memory):
    memory.add("my car broke", user="a")
    with Endpoint(embeddings=Error(404)) as endpoint, pytest.warns(match="keyword only"):
        hybrid = Memory(memory.path, Embeddings("e", base_url=endpoint.url))
        assert found(hybrid, "car") == ["my car broke"]


@pytest.mark.skipif("STEPLOOP_TEST_LIVE_URL" not in os.environ, reason="needs a live server")
@pytest.mark.filterwarnings("error")
def test_live_hybrid_search(memory):
    texts = ["The catalyst lowers the temperature.", "Use pathlib for paths.", "Cats like milk."]
    memory.add_many(texts, user="a")
    embeddings = Embeddings("smollm2", base_url=os.environ["STEPLOOP_TEST_LIVE_URL"])
    ranked = found(Memory(memory.path, embeddings), "catalyst")
    assert ranked[0] == texts[0] and len(ranked) == 3  # the other two came by vector alone


@pytest.mark.parametrize("day", ["2020-06-01", date(2020, 6, 1), "2020-06-01T12:00+08:00"])
def test_a_time_may_be_a_date_or_text(tmp_path, day):
    memory = Memory(tmp_path / "memory")
    old, new = memory.add("old tea", user="a", time="2020-01-01"), memory.add("tea", user="a")
    assert [hit.entry.id for hit in memory.search("tea", user="a", since=day)] == [new]
    assert [entry.id for entry in memory.entries(user="a", until=day)] == [old]


def test_wrong_arguments_are_named_and_store_nothing(tmp_path):
    memory = Memory(tmp_path / "memory")
    for mistake, why in [
        (lambda: memory.add_many("tea", user="a"), "list of texts"),
        (lambda: memory.add(None, user="a"), "must be text"),
        (lambda: memory.add("tea", user="a", type=None), "type must be"),
        (lambda: memory.add("tea", user="a", source="\udce9"), "source must be"),
        (lambda: memory.search("tea", user=None), "user must be"),
        (lambda: memory.search("tea", user="a", type=["note"]), "type must be"),
        (lambda: memory.entries(user="a", since="yesterday"), "no date"),
        (lambda: Memory(":memory:"), "temporary folder"),
    ]:
        with pytest.raises(InputError, match=why):
            mistake()
    assert memory.entries(user="a") == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_share_a_memory_that_was_in_use(tmp_path):
    memory = Memory(tmp_path / "m.sqlite")
    memory.add("before the fork", user="a")

    def work(worker):
        for number in range(10):
            entry = memory.add(f"fact{worker}x{number}", user="a")
            assert memory.search(f"fact{worker}x{number}", user="a")[0].entry.id == entry

    workers = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(3)]
    for worker in workers:
        worker.start()
    work("parent")
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert len(memory.entries(user="a")) == 41
