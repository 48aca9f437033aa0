"""HTML and SVG as strings, and the cards and tables of a page. All but `Markup` is escaped."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TypeAlias

Child: TypeAlias = "str | int | Iterable[Child] | None"

TROUBLE_COLORS = {"failed": "red", "paused": "orange", "retried": "orange"}
LONG_TABLE = 30  # rows
LONG_TEXT = 30  # characters in a cell, beyond which it may take several lines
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


def asset(name: str, beside: str = __file__) -> Markup:
    """One of the style sheets or scripts that lie beside a source file."""
    return Markup(Path(beside).with_name(name).read_text(encoding="utf-8"))


def _render(child: Child) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, str | int):
        return _escape(str(child))
    return "".join(map(_render, child or ()))


def _escape(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", escape(text))


def card(title: str, body: Child, caption: str = "") -> Markup:
    heading = tag("figcaption", tag("h3", title), tag("p", caption) if caption else None)
    return tag("figure", heading, body, class_="card")


def badge(text: str, color: str = "grey") -> Markup:
    return tag("span", text, class_=f"badge {color}")


def table(label: str, headings: Sequence[str], rows: Sequence[Markup]) -> Markup:
    """A table that report.js makes sortable. It scrolls in its box, so the page stays narrow."""
    cells = (tag("th", text, scope="col", class_=_wrapping(text)) for text in headings)
    whole = tag("table", tag("thead", tag("tr", cells)), tag("tbody", rows))
    style = "card scroll long" if len(rows) > LONG_TABLE else "card scroll"
    return tag("div", whole, class_=style, tabindex=0, role="region", aria_label=label)


def cell(text: Child, value: float | None = None) -> Markup:
    """A table's cell. One with a `value` sorts by that number, whatever its text."""
    key = None if value is None else repr(value)
    return tag("td", text, data_value=key, class_=_wrapping(text))


def labelled(name: str, unit: str) -> str:
    """The heading of a column or an axis."""
    return f"{name} ({unit})" if unit else name


def _wrapping(text: Child) -> str | None:
    return "wrap" if type(text) is str and len(text) > LONG_TEXT else None
