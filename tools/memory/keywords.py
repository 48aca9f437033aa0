"""The memory's keyword index: the BM25 of `retrieval.Index`, kept and summed inside SQLite.

A posting says how often one term occurs in one chunk, which is a passage of an entry.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..retrieval import K1, B, query_terms, term_weight, tokenize


def add(db: sqlite3.Connection, owner: int, chunk: int, passage: str) -> None:
    terms = tokenize(passage)
    rows = [(owner, term, chunk, count, len(terms)) for term, count in Counter(terms).items()]
    db.executemany("INSERT INTO postings VALUES (?, ?, ?, ?, ?)", rows)
    _add_to_totals(db, owner, chunks=1, terms=len(terms))


def remove(db: sqlite3.Connection, owner: int, chunk: int, passage: str) -> None:
    terms = tokenize(passage)
    rows = [(owner, term, chunk) for term in set(terms)]
    db.executemany("DELETE FROM postings WHERE user = ? AND term = ? AND chunk = ?", rows)
    _add_to_totals(db, owner, chunks=-1, terms=-len(terms))


def _add_to_totals(db: sqlite3.Connection, owner: int, *, chunks: int, terms: int) -> None:
    sql = "UPDATE users SET chunks = chunks + ?, terms = terms + ? WHERE id = ?"
    db.execute(sql, [chunks, terms, owner])


def rank(
    db: sqlite3.Connection,
    owner: int,
    query: str,
    k: int,
    condition: str = "1",
    condition_values: Sequence[Any] = (),
) -> list[tuple[int, float]]:
    """The best `k` chunks with their scores, among those whose `p.chunk` meets the condition."""
    terms = query_terms(query)
    totals = db.execute("SELECT chunks, terms FROM users WHERE id = ?", [owner]).fetchone()
    all_chunks, all_terms = totals or (0, 0)
    if not terms or not all_terms:
        return []
    weights: list[str | float] = []
    for term in terms:
        sql = "SELECT count(*) FROM postings WHERE user = ? AND term = ?"
        weights += [term, term_weight(db.execute(sql, [owner, term]).fetchone()[0], all_chunks)]
    sql = f"""
        WITH query (term, weight) AS (VALUES {", ".join(["(?, ?)"] * len(terms))})
        SELECT chunk, sum(weight * count * {K1 + 1} / (count + {K1} * ({1 - B} + {B} * length / ?)))
        FROM query CROSS JOIN postings p ON p.user = ? AND p.term = query.term
        GROUP BY chunk HAVING {condition} ORDER BY 2 DESC, 1 DESC LIMIT ?
    """
    average_length = all_terms / all_chunks
    return db.execute(sql, [*weights, average_length, owner, *condition_values, k]).fetchall()
