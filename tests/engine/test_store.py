"""One contract for the three stores, and for LangGraph's InMemoryStore where that is installed.

PostgreSQL's turn needs STEPLOOP_TEST_POSTGRES.
"""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

import pytest

from steploop import engine
from steploop.engine import InMemoryStore, SqliteStore, StoreError, UnstorableValueError

DATABASES = ["SqliteStore", "PostgresStore"]
OURS = ["InMemoryStore", *DATABASES]
ADA = ("users", "ada")

only_ours = pytest.mark.parametrize("open_store", OURS, indirect=True)
only_databases = pytest.mark.parametrize("open_store", DATABASES, indirect=True)


@pytest.fixture(params=[*OURS, "langgraph"])
def open_store(request, tmp_path):
    """Opens a store. Those in a database share their items, as separate programs would."""
    if request.param in ("InMemoryStore", "langgraph"):
        is_ours = request.param in OURS
        yield (engine if is_ours else pytest.importorskip("langgraph.store.memory")).InMemoryStore
        return
    is_sqlite = request.param == "SqliteStore"
    place = tmp_path / "store.db" if is_sqlite else request.getfixturevalue("database")
    with ExitStack() as opened:
        kind = getattr(engine, request.param)
        yield lambda **options: opened.enter_context(kind.from_conn_string(place, **options))


@pytest.fixture
def store(open_store):
    return open_store()


def embed(texts):
    return [[text.count(word) for word in ("tea", "cat", "sea")] for text in texts]


def keys(items):
    return [item.key for item in items]


def test_put_get_replace_and_delete(store):
    assert store.get(ADA, "1") is None
    store.put(ADA, 1, {"likes": "tea"})
    first = store.get(ADA, "1")
    assert (first.namespace, first.key, first.value) == (ADA, "1", {"likes": "tea"})
    assert abs((datetime.now(UTC) - first.created_at).total_seconds()) < 600
    assert first.dict()["namespace"] == list(ADA)
    store.put(ADA, "1", {"age": 36})
    assert store.get(ADA, 1).value == {"age": 36}
    assert store.get(ADA, 1).updated_at > first.updated_at
    for _ in range(2):
        store.delete(ADA, "1")
    assert (store.get(ADA, "1"), store.search(ADA)) == (None, [])


def test_a_prefix_is_whole_labels_and_its_text_is_only_text(store):
    labels = ["a", "ab", "a-", "a/", "A", "a%", "a_", "%s", "?", "a'; --", "茶", "*", "a\\"]
    for label in labels:
        store.put((label, "inner"), label, {"text": label})
    for label in labels:
        assert [item.value for item in store.search((label,))] == [{"text": label}]
    assert sorted(keys(store.search((), limit=100))) == sorted(labels)


def test_a_database_lists_the_last_put_first_and_memory_the_first(store):
    for key in [*"lkjihgfedcba", "k"]:
        store.put((*ADA, "apart") if key == "j" else ADA, key, {"vowel": key in "aei"})
    order = list("lkihgfedcbaj" if type(store).__name__ == "InMemoryStore" else "kabcdefghijl")
    assert keys(store.search(ADA)) == order[:10]
    assert keys(store.search(ADA, limit=3, offset=10)) == order[10:]
    assert keys(store.search(ADA, filter={"vowel": True}, limit=1, offset=1)) == ["e"]


@only_ours
def test_a_query_that_can_rank_nothing_says_so(open_store, recwarn):
    bare, indexed = open_store(), open_store(index={"embed": lambda texts: [[1]] * len(texts)})
    assert bare.search(ADA, query="tea") == []
    for store, fix in {bare: "Give the store index=", indexed: "Put them again"}.items():
        store.put(ADA, "k", {"text": "cat"}, index=False)
        with pytest.warns(UserWarning, match=f"query is ignored.*{fix}") as warned:
            [found] = store.search(ADA, query="tea")
            assert asyncio.run(store.asearch(ADA, query="tea")) == [found]
        assert found.score is None and len(warned) == 2 and warned[0].filename == __file__
    indexed.put(ADA, "embedded", {"text": "tea"})
    assert keys(indexed.search(ADA, query="tea", offset=1)) == ["k"]
    assert not recwarn


@pytest.mark.parametrize(
    ("filter", "found"),
    [
        ({"kind": "fact", "n": 10}, "c"),
        ({"n": {"$gt": 1, "$lte": 10}}, "bc"),
        ({"n": {"$gte": 2.5, "$lt": "10"}}, "b"),
        ({"kind": {"$ne": "fact"}}, "b"),
        ({"kind": {"$eq": "wish"}}, "b"),
        ({"by": {"name": "ada"}}, "a"),
        ({"tags": ["x", "y"]}, "b"),
        ({"tags": ["x"]}, ""),
        ({"by": None}, "bc"),
    ],
)
def test_filters(store, filter, found):
    store.put(ADA, "a", {"kind": "fact", "n": 1, "by": {"name": "ada", "age": 36}})
    store.put(ADA, "b", {"kind": "wish", "n": 2.5, "tags": ["x", "y"]})
    store.put(ADA, "c", {"kind": "fact", "n": 10})
    assert sorted(keys(store.search(ADA, filter=filter))) == list(found)


def test_list_namespaces(store):
    names = [("b", "x", "1"), ("a", "y", "1"), ("a", "x", "2"), ("a",)]
    for name in names:
        store.put(name, "k", {})
    assert store.list_namespaces() == sorted(names)
    assert store.list_namespaces(max_depth=1) == [("a",), ("b",)]
    assert store.list_namespaces(prefix=("*", "x")) == [names[2], names[0]]
    assert store.list_namespaces(prefix=("a",), suffix=("*", "1")) == [names[1]]
    assert store.list_namespaces(limit=1, offset=1) == [names[2]]


def test_a_query_ranks_by_the_nearest_text(open_store):
    store = open_store(index={"embed": embed, "dims": 3, "fields": ["text", "notes[*].text"]})
    store.put(ADA, "hidden", {"text": "tea"}, index=False)
    store.put(ADA, "cat", {"text": "cat", "other": "tea"})
    store.put(ADA, "mixed", {"text": "tea cat"})
    store.put(ADA, "noted", {"text": "sea", "notes": [{"text": "a cat"}, {"text": "tea"}]})
    store.put(ADA, "own", {"text": "tea", "other": "tea cat cat"}, index=["other"])
    found = store.search(ADA, query="tea")
    assert keys(found) == ["noted", "mixed", "own", "cat", "hidden"]
    assert [item.score for item in found] == pytest.approx([1, 2**-0.5, 5**-0.5, 0, None])
    assert keys(store.search(ADA, query="tea", limit=2, offset=1)) == ["mixed", "own"]
    assert keys(store.search(ADA, query="tea", filter={"other": "tea"})) == ["cat"]


@pytest.mark.parametrize(
    "path", ["$", "a", "a.b", "a.*", "c[0]", "c[-1].d", "c[*]", "{a.b,e}", "z"]
)
def test_paths_choose_the_same_texts_as_in_langgraph(path):
    peer = pytest.importorskip("langgraph.store.base")
    document, seen = {"a": {"b": "茶", "n": 1}, "c": ["x", {"d": "y"}], "e": True}, []
    store = InMemoryStore(index={"embed": lambda texts: seen.extend(texts) or embed(texts)})
    store.put(ADA, "k", document, index=[path])
    assert seen == peer.get_text_at_path(document, path)


def test_async_calls_with_an_async_embedder(open_store):
    async def aembed(texts):
        return embed(texts)

    async def main():
        store = open_store(index={"embed": aembed, "dims": 3})
        await asyncio.gather(*(store.aput(ADA, word, {"text": word}) for word in ("cat", "tea")))
        assert keys(await store.asearch(ADA, query="tea")) == ["tea", "cat"]
        await store.adelete(ADA, "tea")
        assert await store.aget(ADA, "tea") is None
        assert (await store.aget(ADA, "cat")).value == {"text": "cat"}
        assert await store.alist_namespaces(max_depth=1) == [("users",)]

    asyncio.run(main())


@pytest.mark.parametrize("namespace", [(), ("",), ("a.b",), (1,), ("a\0",)])
def test_a_bad_namespace_is_refused(store, namespace):
    with pytest.raises(ValueError, match="amespace"):
        store.put(namespace, "k", {})


def test_a_batch_reads_before_it_writes(store):
    ops = sys.modules["langgraph.store.base"] if "langgraph" in type(store).__module__ else engine
    store.put(ADA, "old", {"n": 1})
    store.put(("teams",), "t", {})
    ending = ops.ListNamespacesOp((ops.MatchCondition("suffix", ("ada",)),))
    batch = [ops.PutOp(ADA, "new", {"n": 2}), ops.PutOp(ADA, "old", None), ops.GetOp(ADA, "old")]
    *puts, old, found, namespaces = store.batch([*batch, ops.SearchOp(ADA), ending])
    assert (puts, old.value, keys(found), namespaces) == ([None, None], {"n": 1}, ["old"], [ADA])
    *_, old, found = asyncio.run(store.abatch([*batch, ops.SearchOp(ADA, {"n": 2})]))
    assert (old, keys(found)) == (None, ["new"])


def test_nodes_share_a_store_across_threads(api):
    def count(state, config, *, store: api.BaseStore):
        assert api.get_store() is store
        store.put(ADA, config["configurable"]["thread_id"], {})
        return {"n": len(store.search(ADA))}

    builder = api.StateGraph(TypedDict("Count", {"n": int})).add_node(count)
    app = builder.set_entry_point("count").compile(api.InMemorySaver(), store=api.InMemoryStore())
    counts = [app.invoke({"n": 0}, {"configurable": {"thread_id": id}})["n"] for id in "aba"]
    assert counts == [1, 2, 2]


@only_ours
def test_random_calls_agree_with_langgraph(store):
    peer, dice = pytest.importorskip("langgraph.store.memory").InMemoryStore(), random.Random(1)
    for _ in range(150):
        namespace = tuple(dice.choices(["a", "b", "ab"], k=dice.randint(1, 2)))
        key, value = dice.choice("xyz"), dice.choice([None, {"n": dice.randrange(5)}])
        options = {"filter": dice.choice([None, {"n": {"$gte": 2}}]), "limit": 99}
        seen = []
        for each in (store, peer):
            each.put(namespace, key, value)
            found = each.search(namespace[:1], **options)
            seen.append({(item.namespace, item.key): item.value for item in found})
        assert seen[0] == seen[1]


# Where ours do more


@only_ours
def test_a_document_comes_back_exactly_and_is_the_callers_own(store):
    def document():
        return {"list": [1], "when": datetime(2020, 1, 2), "text": "\0\ud800茶", "$": (1, 2**70)}

    store.put(ADA, "k", given := document())
    for mine in (given, store.get(ADA, "k").value, store.search(ADA)[0].value):
        mine["list"].append(2)
    assert store.get(ADA, "k").value == document()


@only_ours
def test_a_replaced_item_keeps_its_birth_and_loses_its_vectors(open_store):
    store = open_store(index={"embed": embed})
    store.put(ADA, "k", {"text": "tea"})
    born = store.get(ADA, "k").created_at
    store.put(ADA, "k", {"text": "cat"}, index=False)
    with pytest.warns(UserWarning, match="none of these items is embedded"):
        [found] = store.search(ADA, query="tea")
    assert (found.created_at, found.score) == (born, None)
    store.delete(ADA, "k")
    assert store.list_namespaces() == []


@only_ours
def test_a_filter_may_give_a_path(store):
    for key, value in {
        "a": {"by": {"name": "ada"}},
        "b": {"by.name": "ada"},
        "c": {"by": 1},
    }.items():
        store.put(ADA, key, value)
    assert sorted(keys(store.search(ADA, filter={"by.name": "ada"}))) == ["a", "b"]


@only_databases
def test_langgraphs_other_settings_are_taken_or_named(open_store):
    with pytest.warns(UserWarning, match="pool_config"):
        store = open_store(
            index={"embed": embed, "text_fields": ["text"]}, pipeline=True, pool_config={"a": 1}
        )
    store.put(ADA, "k", {"text": "cat", "other": "tea"})
    assert store.search(ADA, query="tea")[0].score == 0
    with pytest.raises(NotImplementedError, match="do not expire"):
        open_store(ttl={"default_ttl": 5})


@only_ours
def test_an_order_passes_over_missing_fields_and_compares_text(store):
    for key, value in {"a": {}, "b": {"day": "2024-05-01"}, "c": {"day": "2023-01-01"}}.items():
        store.put(ADA, key, value)
    assert keys(store.search(ADA, filter={"day": {"$gt": "2024-01-01"}})) == ["b"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: store.put("users", "k", {}), "is a tuple"),
        (lambda store: store.put(ADA, "k", "text"), "keeps dicts"),
        (lambda store: store.put(ADA, "\0", {}), "NUL"),
        (lambda store: store.put(ADA, "k", {}, ttl=5), "do not expire"),
        (lambda store: store.search(ADA, filter={"n": {"$in": [1]}}), "no operator"),
        (lambda store: store.search(ADA, limit=-1), "limit"),
        (lambda _: InMemoryStore(index={"embed": "cohere:small"}), "OpenAIEmbeddings"),
        (lambda _: InMemoryStore(index={"embed": embed, "distance_type": "l2"}), "cosine"),
        (lambda store: store.batch([("users", "k")]), "takes GetOp"),
        (lambda _: InMemoryStore(index={"embed": lambda _: []}).put(ADA, 1, {}), "one vector"),
        (lambda _: SqliteStore("no/such/folder.db"), "Cannot open"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(call, cause):
    with pytest.raises(Exception, match=cause):
        call(InMemoryStore())


@dataclass
class Profile:
    name: str


@only_databases
def test_the_users_classes_must_be_named(open_store):
    open_store(types=[Profile]).put(ADA, "k", {"profile": Profile("Ada")})
    assert open_store(types=[Profile]).get(ADA, "k").value == {"profile": Profile("Ada")}
    with pytest.raises(UnstorableValueError, match=r"Profile.*give the store types="):
        open_store().put(ADA, "k", {"profile": Profile("Ada")})
    with pytest.raises(StoreError, match="types="):
        open_store().get(ADA, "k")


@only_databases
def test_another_embedding_model_is_refused(open_store):
    open_store(index={"embed": embed}).put(ADA, "k", {"text": "tea"})
    with pytest.raises(ValueError, match="1 dimensions"):
        open_store(index={"embed": lambda texts: [[1]]}).search(ADA, query="tea")


class Model:
    def __init__(self, model, turn=1):
        self.model, self.turn = model, turn

    def embed_documents(self, texts):
        return [[len(text), text.count("t"), 1][:: self.turn] for text in texts]


@only_databases
@pytest.mark.parametrize("new", [Model("new"), Model("old", -1), Model("", -1).embed_documents])
def test_a_model_of_the_same_size_is_refused_until_the_items_are_put_again(open_store, new):
    open_store(index={"embed": Model("old")}).put(ADA, "k", {"text": "tea"})
    assert keys(open_store(index={"embed": Model("old")}).search(ADA, query="tea")) == ["k"]
    store = open_store(index={"embed": new})
    with pytest.raises(ValueError, match="'k' was embedded by another model"):
        asyncio.run(store.asearch(ADA, query="tea"))
    store.put(("elsewhere",), "its own", {"text": "tea"})
    assert keys(store.search(("elsewhere",), query="tea")) == ["its own"]
    for item in store.search(ADA):
        store.put(ADA, item.key, item.value)
    assert keys(store.search(ADA, query="tea")) == ["k"]


@only_ours
@pytest.mark.parametrize("kind", [int, str])
def test_long_numbers_are_compared_exactly(store, kind):
    for n in range(3):
        store.put(ADA, n, {"id": kind(2**63 + n), "share": n / 10})
    assert keys(store.search(ADA, filter={"id": {"$gt": 2**63 + 1}})) == ["2"]
    assert keys(store.search(ADA, filter={"id": {"$lte": str(2**63)}})) == ["0"]
    assert keys(store.search(ADA, filter={"share": {"$gte": "0.1", "$lte": "0.1"}})) == ["1"]


@only_ours
def test_every_store_takes_the_same_longest_key(store):
    key = random.Random(0).randbytes(1299).hex()
    store.put(("a",), key, {})
    assert keys(store.search(("a",))) == [key]
    with pytest.raises(ValueError, match="2,600 bytes"):
        store.put(("ab",), key, {})


@only_databases
def test_stores_that_start_together_lose_nothing(open_store):
    stores = [open_store() for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stores[n % 4].put(ADA, n, {}), range(24)))
    assert len(stores[0].search(ADA, limit=99)) == 24


@only_databases
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_and_closes_without_harm(store):
    store.put(ADA, "before", {})
    if (child := os.fork()) == 0:
        try:
            store.put(ADA, "child", {})
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    store.put(ADA, "after", {})
    assert keys(store.search(ADA)) == ["after", "child", "before"]


def test_a_saver_and_a_store_share_one_connection():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:

        @engine.entrypoint(engine.SqliteSaver(connection), shared := SqliteStore(connection))
        def flow(name, store):
            for number in range(10):
                engine.task(store.put)((name,), number, {}).result()

        names = list(map(str, range(30)))
        flow.batch(names, [{"thread_id": name} for name in names])
        assert len(shared.search((), limit=999)) == 300


def test_format_1_opens_and_a_later_one_is_left_untouched(tmp_path):
    file = shutil.copy(Path(__file__).parents[1] / "fixtures" / "store-v1.sqlite", tmp_path)
    with SqliteStore(file, index={"embed": embed}) as store:
        assert store.list_namespaces() == [("users", "ada"), ("users", "李")]
        best, other = store.search(("users",), query="cat")
    assert (best.value, best.score) == ({"text": "cat", "seen": (datetime(2020, 1, 2),)}, 1)
    assert (other.key, other.created_at.year) == ("drink", 2026)

    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE steploop_store_format SET version = 3 WHERE version = 2")
    before = Path(file).read_bytes()
    with SqliteStore(file) as store, pytest.raises(StoreError, match="version 3"):
        store.delete(ADA, "drink")
    assert Path(file).read_bytes() == before


def test_format_2_opens_and_knows_its_model(tmp_path):
    file = shutil.copy(Path(__file__).parents[1] / "fixtures" / "store-v2.sqlite", tmp_path)
    with SqliteStore(file, index={"embed": embed}) as store:
        assert store.search(ADA, query="tea")[0].score == 1
    changed = SqliteStore(file, index={"embed": Model("new")})
    with changed, pytest.raises(ValueError, match="another model"):
        changed.search(ADA, query="tea")


def test_importing_the_runtime_loads_neither_the_store_nor_tasks():
    program = "import sys; from steploop.engine import StateGraph; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "steploop.engine.graph" in loaded
    unwanted = {"steploop.engine.store", "steploop.engine.extras.functional", "asyncio"}
    assert unwanted.isdisjoint(loaded)
