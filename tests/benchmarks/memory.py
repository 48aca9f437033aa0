"""CPU time of memory search: by keyword beside SQLite's FTS5, and hybrid by number of passages.

    python tests/benchmarks/memory.py [--quick]

Entries are 30 words drawn by Zipf's law from 50,000, all of one user, and so are the 4-word
queries. That includes the commonest words, which is the slow case. Vectors are random and made in
this process, so no endpoint's time is counted.
"""

import itertools
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from steploop.tools.memory import Memory

WORDS = [f"w{rank}" for rank in range(1, 50_001)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, 50_001)))


class RandomEmbeddings:
    def __init__(self, dimensions):
        self.dimensions = dimensions

    def embed_query(self, text):
        return [byte - 127.5 for byte in random.Random(text).randbytes(self.dimensions)]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def texts(count, words):
    rng = random.Random(words)
    return [" ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=words)) for _ in range(count)]


def cpu_ms(function, *args, **options):
    start = time.process_time()
    function(*args, **options)
    return 1000 * (time.process_time() - start)


def spread(times):
    return f"{statistics.median(times):.1f} / {statistics.quantiles(times, n=20)[-1]:.1f}"


def fts5_times(path, entries, queries):
    sql = "SELECT text FROM t WHERE t MATCH ? ORDER BY rank LIMIT 5"
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(text)")
        db.executemany("INSERT INTO t VALUES (?)", zip(entries))
        db.commit()
        matches = [" OR ".join(query.split()) for query in queries]
        return [cpu_ms(lambda m: db.execute(sql, [m]).fetchall(), match) for match in matches]


def keyword(folder, size):
    memory, entries, queries = Memory(folder / f"keyword{size}"), texts(size, 30), texts(100, 4)
    adding = cpu_ms(memory.add_many, entries, user="a") / size
    plain = [cpu_ms(memory.search, query, user="a") for query in queries]
    filtered = [cpu_ms(memory.search, query, user="a", type="note") for query in queries]
    peer = fts5_times(folder / f"fts{size}", entries, queries)
    megabytes = memory.path.stat().st_size / 1e6
    print(f"| {size:,} | {spread(plain)} | {spread(filtered)} | {spread(peer)} ", end="")
    print(f"| {adding:.2f} | {megabytes:.0f} |", flush=True)


def hybrid(folder, size, dimensions):
    memory = Memory(folder / f"hybrid{size}-{dimensions}", RandomEmbeddings(dimensions))
    memory.add_many(texts(size, 30), user="a")
    memory.reembed()
    times = [cpu_ms(memory.search, query, user="a") for query in texts(5, 4)]
    print(f"| {size:,} | {dimensions} | {statistics.median(times):.0f} |", flush=True)


def main():
    scale = 100 if "--quick" in sys.argv else 1
    with tempfile.TemporaryDirectory() as folder:
        print("| Entries | Search, median / p95 ms | With a filter | FTS5 | Add, ms each | MB |")
        print("|---|---|---|---|---|---|")
        for size in (10_000, 100_000):
            keyword(Path(folder), size // scale)
        print("\n| Passages | Dimensions | Hybrid search, median ms |\n|---|---|---|")
        for size, dimensions in [(1000, 384), (10_000, 384), (10_000, 1536), (50_000, 384)]:
            hybrid(Path(folder), size // scale, dimensions)


if __name__ == "__main__":
    main()
