"""`steploop memory`: list, search, add to and forget from the long-term memory."""

import os
from argparse import Namespace
from typing import Any

from ....tools.errors import InputError
from ....tools.memory import Entry, Memory
from ...layout import cut
from .terminal import print_json, say, show


def memory_from(args: Namespace, *, create: bool = False) -> Memory:
    named = args.memory or os.environ.get("STEPLOOP_MEMORY")
    if named and not create and not os.path.exists(os.path.expanduser(named)):
        raise InputError(f"There is no memory at {named}. Check the path.")
    embeddings = None
    if args.embedding_model:
        from ....engine.llm import Embeddings  # the client takes a while to load
        from .models import client, place_of

        embeddings = client(Embeddings, **place_of(args.embedding_model, args.base_url))
    return Memory(named or "~/.steploop/memory.sqlite", embeddings)


def list_(args: Namespace) -> None:
    entries = memory_from(args).entries(user=args.user, limit=args.n, **_filters(args))
    _print_rows([_row(entry) for entry in entries], args)


def search(args: Namespace) -> None:
    hits = memory_from(args).search(args.query, user=args.user, k=args.n, **_filters(args))
    _print_rows([{**_row(hit.entry), "text": hit.text, "score": hit.score} for hit in hits], args)


def add(args: Namespace) -> None:
    memory = memory_from(args, create=True)
    print(memory.add(args.text, user=args.user, type=args.type, source=args.source))


def forget(args: Namespace) -> None:
    if bool(args.ids) == args.all:
        raise InputError("Give the ids that `steploop memory list` shows, or else --all.")
    memory = memory_from(args)
    known = {entry.id for entry in memory.entries(user=args.user)}
    if unknown := set(args.ids) - known:
        raise InputError(f"User {args.user!r} has no entry {min(unknown)}. Nothing was erased.")
    say(f"Entries erased: {memory.forget(*(args.ids or known), user=args.user)}")


def reembed(args: Namespace) -> None:
    if not args.embedding_model:
        raise InputError("Name the new model with --embedding-model.")
    memory_from(args).reembed()
    say(f"The memory is now embedded by {args.embedding_model}.")


def _filters(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("type", "source", "since", "until")}


def _row(entry: Entry) -> dict[str, Any]:
    return {**vars(entry), "time": entry.time.isoformat(timespec="seconds")}


def _print_rows(rows: list[dict[str, Any]], args: Namespace) -> None:
    if args.json:
        print_json(rows)
        return
    if not rows:
        say(f"Nothing found for user {args.user!r}.")
    for row in rows:
        text = cut(" ".join(row["text"].split()), 800)
        show(f"{row['id']:>4}  {row['time'][:10]}  {row['type']:<10}  {text}")
