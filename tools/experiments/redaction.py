"""The secrets that we were handed, and the one function that takes them out of a text.

Whatever a trial or a tool gives back passes through `without_secrets` before it is stored or sent.
The list belongs to the process, so that nobody has to remember to pass it along.
"""

import json
import os
import re
import threading
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

KEY_VARIABLES = ("STEPLOOP_API_KEY", "OPENAI_API_KEY")
TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[@-~]|\(B)")  # such as a change of colour
_UNFINISHED_CODE = re.compile(r"(?:\x1b(?:\[[0-?]{0,50}|\()?)?\Z")

_SECRET_NAME = re.compile(
    r"(?:key|token|secret|pass(?:word|wd|phrase)?|pwd?|pin|auth)(?![a-z])", re.I
)
_SHORTEST = 6  # local servers take dummy keys such as "none", which are ordinary words
# Under any other name, a value is ordinary if it is short, is numbers, or is one plain word.
_ORDINARY = re.compile(r".{0,7}|[\d\s.,:e+-]{0,15}|[\d,]*,\d+|[a-z]{0,12}|[A-Z]{0,12}")

_labels: dict[str, str] = {}  # each spelling of a secret, and what is shown in its place
_changing = threading.Lock()


def hide(name: str, secret: str) -> None:
    """From now on, show "[name]" in place of this secret, also where it is quoted or escaped."""
    global _labels
    if len(secret) < _SHORTEST or secret in _labels:
        return
    spellings = secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]
    with _changing:
        labels = dict.fromkeys((*spellings, repr(secret)[1:-1]), f"[{name}]") | _labels
        # A new dict, as other threads may be reading. The longest first, as one may hold another.
        _labels = dict(sorted(labels.items(), key=lambda item: -len(item[0])))


def hide_variables(variables: Mapping[str, str], public: Collection[str] = ()) -> None:
    """Hide the values of environment variables or headers, but for ordinary and `public` ones."""
    for name, value in variables.items():
        for part in _parts(value):
            is_ordinary = _ORDINARY.fullmatch(part) or os.path.exists(part)
            is_named = _SECRET_NAME.search(name) and part == value.strip()
            if is_named or not (is_ordinary or part in public):
                hide(name, part)
        for password in re.findall(r"://[^/:@\s]*:([^/\s]+)@", value):
            hide(name, password)
            hide(name, unquote(password))


def without_secrets(text: str) -> str:
    """The text with a label such as "[HF_TOKEN]" in place of each secret.

    Terminal codes go first, since one may stand in the middle of a secret.
    """
    text = TERMINAL_CODE.sub("", text)
    for secret, label in _secrets().items():
        text = text.replace(secret, label)
    return text


def masked(text: str) -> str:
    """The text with a run of "#" over each secret and each label, so that nothing moves."""
    secrets = _secrets()
    for each in (*secrets, *secrets.values()):
        text = text.replace(each, "#" * len(each))
    return text


def unfinished_secret(text: str) -> int:
    """How many characters at the end of a stream's text so far could be the start of a secret."""
    code = len(_UNFINISHED_CODE.findall(text[-60:])[0])
    starts = (each[:length] for each in _secrets() for length in range(1, len(each)))
    found = (len(start) for start in starts if text.endswith(start, 0, len(text) - code))
    return code + max(found, default=0)


def _secrets() -> dict[str, str]:
    for name in KEY_VARIABLES:
        hide(name, os.environ.get(name, "").strip())
    return _labels


def _parts(value: str) -> Iterator[str]:
    """A value, and what a program may print of it alone: the key of "Bearer key", or one line."""
    yield value.strip()
    yield from re.split(r"\s+|\{[^{}]*\}", value)
    yield from re.findall(r"""[=:]\s*["']?([\w+/.-]{16,})""", value)
