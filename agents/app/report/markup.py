"""HTML and SVG as strings. Everything is escaped unless it is already `Markup`."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TypeAlias

Child: TypeAlias = "str | int | Iterable[Child] | None"

# XML forbids these, and a browser would drop them unseen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Markup(str):
    """Text that is safe to put in a page as it is."""


def tag(name: str, /, *children: Child, **attributes: str | float | None) -> Markup:
    """An element. `class_` and `text_anchor` become `class` and `text-anchor`; None is left out."""
    opening = name
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:.1f}" if isinstance(value, float) else _escape(str(value))
            opening += f' {key.rstrip("_").replace("_", "-")}="{text}"'
    closing = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{opening}>{_render(children)}{closing}")


def asset(name: str) -> Markup:
    """One of the style sheets or scripts that lie beside this file."""
    return Markup(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def _render(child: Child) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, str | int):
        return _escape(str(child))
    return "".join(map(_render, child or ()))


def _escape(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", escape(text))
