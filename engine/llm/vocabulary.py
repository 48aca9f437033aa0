"""tiktoken's vocabulary files: where they are kept, whether they are sound, and installing one."""

import os

from .connections import Connections
from .drivers import drive
from .endpoint import Endpoint
from .errors import ModelError, SetupError
from .exchange import deadline_for
from .steps import Job, Read, Send, Steps

SHA256 = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
}
_MAX_BYTES = 8 * 2**20  # twice the larger file


def url_of(name: str) -> str:
    return f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"


def path_of(name: str) -> str:
    """Where tiktoken looks for a vocabulary, or "" if its cache is switched off."""
    import hashlib
    import tempfile

    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    file = hashlib.sha1(url_of(name).encode(), usedforsecurity=False).hexdigest()
    return folder and os.path.join(folder, file)


def is_installed(name: str) -> bool:
    try:
        return _identify(_read(path_of(name))) == name
    except OSError:
        return False


def install(source: str, timeout: float) -> str:
    """Copy a vocabulary from a file or a URL to where tiktoken looks, and return its name."""
    if not path_of("o200k_base"):
        raise SetupError("tiktoken's cache is switched off", "Set TIKTOKEN_CACHE_DIR to a folder.")
    try:
        data = _download(source, timeout) if "://" in source else _read(source)
    except OSError as error:
        raise SetupError(f"Cannot read {source}: {error.strerror}", "Check the path.") from None
    if not (name := _identify(data)):
        advice = f"Use an unchanged copy of {url_of('o200k_base')}."
        raise SetupError("That is not a tiktoken vocabulary: its checksum is wrong", advice)
    path = path_of(name)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial := f"{path}.{os.getpid()}", "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except OSError as error:
        advice = "Set TIKTOKEN_CACHE_DIR to a folder that you can write to."
        raise SetupError(f"Cannot write {path}: {error.strerror}", advice) from None
    return name


def _identify(data: bytes) -> str | None:
    import hashlib

    digest = hashlib.sha256(data).hexdigest()
    return next((name for name in SHA256 if SHA256[name] == digest), None)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_MAX_BYTES)


def _download(url: str, timeout: float) -> bytes:
    """Runs on the model client's driver, for its deadline and its handling of proxies."""
    endpoint = Endpoint(url, api_key="", timeout=timeout)
    job = Job(_get(url, deadline_for(endpoint)))
    try:
        list(drive(job, Connections(endpoint)))
    except ModelError as error:
        advice = f"Download {endpoint.address} elsewhere, then run `steploop vocabulary FILE`."
        raise ModelError(error.cause, advice) from None
    return job.result


def _get(url: str, deadline: float) -> Steps[bytes]:
    status, _ = yield Send(url, None, deadline)
    if status != 200:
        raise ModelError(f"The download was answered with status {status}")
    data = bytearray()
    while len(data) < _MAX_BYTES and (piece := (yield Read(deadline))):
        data += piece
    return bytes(data)
