"""The pieces that the sections of a page share."""

from collections.abc import Sequence

from .markup import Child, Markup, tag

TROUBLE_COLORS = {"failed": "red", "paused": "orange", "retried": "orange"}
LONG_TABLE = 30  # rows
LONG_TEXT = 30  # characters in a cell, beyond which it may take several lines


def card(title: str, *body: Child, caption: str = "") -> Markup:
    heading = tag("figcaption", tag("h3", title), tag("p", caption) if caption else None)
    return tag("figure", heading, body, class_="card")


def tile(label: str, value: str, *details: Child) -> Markup:
    return tag("div", tag("h3", label), tag("strong", value), details, class_="card tile")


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


def _wrapping(text: Child) -> str | None:
    return "wrap" if type(text) is str and len(text) > LONG_TEXT else None


def heading_with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name
