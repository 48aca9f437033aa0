"""`steploop vocabulary`: put tiktoken's vocabulary on disk, from a download or from a file."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ....tools.errors import InputError
from .common import Commands, add_command, add_json_flag, positive_int, print_json, printable, say

if TYPE_CHECKING:
    from ....engine.llm.transport import Steps

_MAX_BYTES = 8 * 2**20  # twice the larger file


def register(commands: Commands) -> None:
    summary = "Fetch or import the vocabulary for exact token counts."
    example = "steploop vocabulary o200k_base.tiktoken"
    parser = add_command(commands, "vocabulary", vocabulary, summary, example)
    parser.add_argument(
        "sources", nargs="*", metavar="FILE_OR_URL", help="default: download from OpenAI"
    )
    parser.add_argument("--check", action="store_true", help="only show what is on disk")
    parser.add_argument(
        "--timeout", type=positive_int, default=120, metavar="SECONDS", help="for each download"
    )
    add_json_flag(parser)


def vocabulary(args: argparse.Namespace) -> None:
    from ....engine.llm.tokens import VOCABULARIES, VOCABULARY_URL, has_vocabulary, vocabulary_path

    names = VOCABULARIES.values()
    missing = [VOCABULARY_URL.format(name) for name in names if not has_vocabulary(name)]
    for source in [] if args.check else args.sources or missing:
        _install(_download(source, args.timeout) if "://" in source else _read(source))
    paths = {name: vocabulary_path(name) if has_vocabulary(name) else None for name in names}
    if args.json:
        print_json(paths)
    else:
        print(printable("\n".join(f"{name:13}{path or 'missing'}" for name, path in paths.items())))


def _install(data: bytes) -> None:
    import hashlib

    from ....engine.llm.tokens import VOCABULARIES, VOCABULARY_URL, vocabulary_path
    from ...campaign.folder import write_whole

    if not (name := VOCABULARIES.get(hashlib.sha256(data).hexdigest())):
        original = VOCABULARY_URL.format("o200k_base")
        raise InputError(f"That file's checksum is wrong. Use an unchanged copy of {original}.")
    advice = "Set TIKTOKEN_CACHE_DIR to a folder that you can write to."
    if not (path := vocabulary_path(name)):
        raise InputError(f"tiktoken's cache is switched off. {advice}")
    try:
        write_whole(Path(path), data)
    except OSError as error:
        raise InputError(f"{error}. {advice}") from None
    say(f"Installed {name}.")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _download(url: str, timeout: float) -> bytes:
    """Download through the model client's transport, which has a deadline and knows proxies."""
    from ....engine.llm import ModelError, SetupError
    from ....engine.llm.endpoint import Endpoint
    from ....engine.llm.transport import ReadBody, SendRequest, Transport

    def get(deadline: float) -> "Steps[bytes]":
        status, _ = yield SendRequest(url, None, deadline)
        if status != 200:
            raise ModelError(f"The download was answered with status {status}")
        data = bytearray()
        while len(data) < _MAX_BYTES and (piece := (yield ReadBody(deadline))):
            data += piece
        return bytes(data)

    try:
        endpoint = Endpoint(url, api_key="", timeout=timeout)
    except SetupError as error:
        raise InputError(str(error)) from None
    try:
        return Transport(endpoint).run(get(endpoint.deadline()))
    except ModelError as error:
        advice = f"Download {endpoint.address} elsewhere, then run `steploop vocabulary FILE`."
        raise ModelError(error.cause, advice) from None
