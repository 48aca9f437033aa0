"""`steploop memory`: list, search, add to and forget from the long-term memory."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from ...layout import cut
from .common import (
    Commands,
    add_command,
    add_json_flag,
    place_of,
    positive_int,
    print_json,
    printable,
    say,
)

if TYPE_CHECKING:
    from ....tools.memory import Entry, Memory


def register(commands: Commands) -> None:
    summary, example = "Search or edit the long-term memory.", "steploop memory search pathlib"
    actions = add_command(commands, "memory", list_entries, summary, example).add_subparsers(
        title="actions", metavar="ACTION", required=True
    )

    def action(name: str, handler: Any, summary: str, example: str) -> argparse.ArgumentParser:
        parser = add_command(actions, name, handler, summary, f"steploop memory {name} {example}")
        add_memory_flags(parser).add_argument("--base-url", metavar="URL", help="for embeddings")
        return parser

    listing = action("list", list_entries, "List entries, newest first.", "--type preference")
    searching = action("search", search, "Find the passages that match.", '"best temperature"')
    searching.add_argument("query", help="plain text, with no operators")
    for parser, limit in ((listing, None), (searching, 5)):
        parser.add_argument("-n", type=positive_int, default=limit, help="how many at most")
        parser.add_argument("--type", help="such as note, preference or conclusion")
        parser.add_argument("--source", help="such as a thread's id or a campaign's folder")
        parser.add_argument("--since", metavar="DATE", help="such as 2026-01-31")
        parser.add_argument("--until", metavar="DATE", help="not included")
        add_json_flag(parser)

    adding = action("add", add, "Store a text.", '"Use pathlib" --type preference')
    adding.add_argument("text", help="what to remember")
    adding.add_argument("--type", default="note", help="default: note")
    adding.add_argument("--source", default="", help="where it comes from")

    forgetting = action("forget", forget, "Erase entries.", "3 7")
    forgetting.add_argument("ids", nargs="*", type=positive_int, metavar="ID", help="as listed")
    forgetting.add_argument("--all", action="store_true", help="every entry of the user")
    action("reembed", reembed, "Replace all vectors.", "--embedding-model NAME")


def add_memory_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("memory")
    default = "default: STEPLOOP_MEMORY, or ~/.steploop/memory.sqlite"
    group.add_argument("--memory", metavar="FILE", help=default)
    group.add_argument("--user", default="default", help="whose memories to use")
    group.add_argument("--embedding-model", metavar="NAME", help="search by meaning too")
    return group


def memory_from(args: argparse.Namespace, *, create: bool = False) -> "Memory":
    from ....tools.memory import Memory

    named = args.memory or os.environ.get("STEPLOOP_MEMORY")
    if named and not create and not os.path.exists(os.path.expanduser(named)):
        raise InputError(f"There is no memory at {named}. Check the path.")
    embeddings = None
    if args.embedding_model:
        from ....engine.llm import Embeddings

        try:
            embeddings = Embeddings(**place_of(args.embedding_model, args.base_url))
        except ValueError as error:
            raise InputError(str(error)) from None
    return Memory(named or "~/.steploop/memory.sqlite", embeddings)


def list_entries(args: argparse.Namespace) -> None:
    entries = memory_from(args).entries(user=args.user, limit=args.n, **_filters(args))
    _show([_row(entry) for entry in entries], args)


def search(args: argparse.Namespace) -> None:
    hits = memory_from(args).search(args.query, user=args.user, k=args.n, **_filters(args))
    _show([{**_row(hit.entry), "text": hit.text, "score": hit.score} for hit in hits], args)


def add(args: argparse.Namespace) -> None:
    memory = memory_from(args, create=True)
    print(memory.add(args.text, user=args.user, type=args.type, source=args.source))


def forget(args: argparse.Namespace) -> None:
    if bool(args.ids) == args.all:
        raise InputError("Give the ids that `steploop memory list` shows, or else --all.")
    memory = memory_from(args)
    known = {entry.id for entry in memory.entries(user=args.user)}
    if unknown := set(args.ids) - known:
        raise InputError(f"User {args.user!r} has no entry {min(unknown)}. Nothing was erased.")
    say(f"Entries erased: {memory.forget(*(args.ids or known), user=args.user)}")


def reembed(args: argparse.Namespace) -> None:
    if not args.embedding_model:
        raise InputError("Name the new model with --embedding-model.")
    memory_from(args).reembed()
    say(f"The memory is now embedded by {args.embedding_model}.")


def _filters(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("type", "source", "since", "until")}


def _row(entry: "Entry") -> dict[str, Any]:
    return {**vars(entry), "time": entry.time.isoformat(timespec="seconds")}


def _show(rows: list[dict[str, Any]], args: argparse.Namespace) -> None:
    if args.json:
        print_json(rows)
        return
    if not rows:
        say(f"Nothing found for user {args.user!r}.")
    for row in rows:
        text = cut(" ".join(row["text"].split()), 800)
        print(printable(f"{row['id']:>4}  {row['time'][:10]}  {row['type']:<10}  {text}"))
