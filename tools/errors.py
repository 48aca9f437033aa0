"""The error for anything that the user can put right."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A spec, file or argument is wrong. The message names the place, the cause and the fix."""


def suggestion(word: object, choices: Iterable[str], otherwise: str) -> str:
    """Ask "Did you mean …?" if one of the choices is close to the word."""
    by_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word)[:100].casefold(), by_case, n=1)
    return f"Did you mean {by_case[close[0]]!r}?" if close else otherwise
