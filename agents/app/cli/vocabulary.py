"""`steploop vocabulary`: put tiktoken's vocabulary on disk, from a download or from a file."""

import hashlib
from argparse import Namespace
from pathlib import Path

from ....engine.llm import ModelError, SetupError, tokens
from ....engine.llm.endpoint import Endpoint
from ....engine.llm.transport import ReadBody, SendRequest, Steps, Transport
from ....tools.errors import InputError
from ...campaign.folder import write_whole
from .terminal import print_json, say, show

_MAX_BYTES = 8 * 2**20  # twice the larger file


def vocabulary(args: Namespace) -> None:
    names = tokens.VOCABULARIES.values()
    missing = [tokens.VOCABULARY_URL.format(n) for n in names if not tokens.has_vocabulary(n)]
    for source in [] if args.check else args.sources or missing:
        _install(_download(source, args.timeout) if "://" in source else _read(source))
    paths = {n: tokens.vocabulary_path(n) if tokens.has_vocabulary(n) else None for n in names}
    if args.json:
        print_json(paths)
    else:
        show("\n".join(f"{name:13}{path or 'missing'}" for name, path in paths.items()))


def _install(data: bytes) -> None:
    if not (name := tokens.VOCABULARIES.get(hashlib.sha256(data).hexdigest())):
        original = tokens.VOCABULARY_URL.format("o200k_base")
        raise InputError(f"That file's checksum is wrong. Use an unchanged copy of {original}.")
    advice = "Set TIKTOKEN_CACHE_DIR to a folder that you can write to."
    if not (path := tokens.vocabulary_path(name)):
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

    def get(deadline: float) -> Steps[bytes]:
        status, _ = yield from SendRequest(url, None, deadline)
        if status != 200:
            raise ModelError(f"The download was answered with status {status}")
        data = bytearray()
        while len(data) < _MAX_BYTES and (piece := (yield from ReadBody(deadline))):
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
