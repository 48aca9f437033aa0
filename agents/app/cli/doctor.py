"""`steploop doctor`: find out what an endpoint supports, and how to fix the rest."""

import argparse

from ....tools.errors import InputError
from .common import (
    Commands,
    add_command,
    add_json_flag,
    add_model_flags,
    model_place,
    place_of,
    positive_int,
    print_json,
    printable,
)


def register(commands: Commands) -> None:
    summary = "Check a model endpoint, and say what to fix."
    example = "steploop doctor --base-url http://127.0.0.1:8080/v1 --model qwen3"
    parser = add_command(commands, "doctor", doctor, summary, example)
    parser.add_argument("--embedding-model", metavar="NAME", help="default: the chat model")
    parser.add_argument(
        "--timeout", type=positive_int, default=120, metavar="SECONDS", help="for each check"
    )
    add_json_flag(parser)
    add_model_flags(parser, max_tokens=False)


def doctor(args: argparse.Namespace) -> int:
    """Succeeds if the model can chat at all. The other checks are of optional features."""
    from ....engine.llm import ChatModel, Embeddings, SetupError
    from .probes import probe

    if not (place := model_place(args)):
        raise InputError("No model to check. Add --model NAME or set STEPLOOP_MODEL.")
    name, limits = place["model"], {"timeout": args.timeout, "max_retries": 0}
    embedder = place_of(args.embedding_model or name, args.base_url)
    embedder["provider"] = embedder["provider"] or place["provider"]
    try:
        model, embeddings = ChatModel(**place, **limits), Embeddings(**embedder, **limits)
    except SetupError as error:
        raise InputError(str(error)) from None

    if not args.json:
        print(printable(f"{name} at {model.base_url}"), flush=True)
    checks = {}
    for check, result in probe(model, embeddings):
        checks[check] = result._asdict()
        if not args.json:
            print(printable(f"  {result.status:8}{check:13}{result.detail}"), flush=True)
            if result.fix:
                print(printable(f"{'Fix: ':>28}{result.fix}"), flush=True)
    works = checks["model"]["status"] == "ok"
    if args.json:
        about = {"model": name, "base_url": model.base_url, "ok": works}
        print_json({**about, "checks": checks, "adaptations": model.adaptations})
    return 0 if works else 1
