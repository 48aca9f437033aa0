"""Small helpers that every layer needs: checks of plain values, and the like."""

from collections.abc import Callable
from typing import Any, Self, TypeGuard, TypeVar


def is_plain_number(value: Any) -> TypeGuard[int | float]:
    """Whether a value is an int or a float. True and False are not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_whole(value: Any, at_least: int | None = None) -> bool:
    """Whether a value is an integer, NumPy's included. True and 2.0 are not."""
    from numbers import Integral

    if isinstance(value, bool) or not isinstance(value, Integral):
        return False
    return at_least is None or int(value) >= at_least


def check_whole(name: str, value: Any, at_least: int = 1) -> int:
    """The value as an int, or a ValueError that names the setting."""
    if not is_whole(value, at_least):
        raise ValueError(f"{name} must be a whole number of {at_least} or more, not {value!r}.")
    return int(value)


def without_surrogates(text: str) -> str:
    """Text that UTF-8 can hold: surrogate pairs are joined, and a lone half becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


Returned = TypeVar("Returned")


async def off_loop(function: Callable[..., Returned], *args: Any, **options: Any) -> Returned:
    """`asyncio.to_thread`. asyncio is imported only now, since that is slow."""
    from asyncio import to_thread

    return await to_thread(function, *args, **options)


class Closable:
    """A saver or a store. Leaving its `with` or `async with` block closes it."""

    def close(self) -> None:
        """Close the connections that it opened itself."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()


class NotOffered:
    """Stands for an attribute that users may look for, and tells them what to use in its place."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        # With no `name`, Python does not go on to suggest another attribute that is not offered.
        raise AttributeError(f"{owner.__name__} does not offer this. {self._advice}", name=None)
