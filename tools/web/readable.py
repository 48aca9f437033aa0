"""The text of a page as a person would read it, without markup, scripts or menus."""

import re
from contextlib import suppress
from html.parser import HTMLParser

from ..errors import InputError
from ..text import decode
from .fetch import Page

_HIDDEN = {"script", "style", "noscript", "template", "svg", "nav", "footer", "select", "iframe"}
_BLOCK = re.compile(r"h[1-6r]|p|br|div|li|d[dt]|tr|pre|title|section|article|blockquote|table")
_META_CHARSET = re.compile(rb"<meta[^>]+charset=[\"']?([\w-]+)", re.IGNORECASE)


class _TextCollector(HTMLParser):
    """Gathers the visible text of a page in `parts`, with a line break around each block."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden_by = ""  # the outermost hidden element; others inside it need not be closed
        self.depth = 0  # how many of its kind are open
        self.preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _HIDDEN and (not self.depth or tag == self.hidden_by):
            self.hidden_by, self.depth = tag, self.depth + 1
        if tag == "sup":  # or 10<sup>5</sup> would read as 105
            self.handle_data("^")
        self.preformatted |= tag == "pre"
        self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if self.depth and tag == self.hidden_by:
            self.depth -= 1
        self.preformatted &= tag != "pre"
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self.depth:
            return
        if not self.preformatted:
            data = re.sub(r"\s+", " ", data)
            if not self.parts or self.parts[-1][-1] in " \n\t":
                data = data.lstrip()
        if data:
            self.parts.append(data)

    def _separate(self, tag: str) -> None:
        if _BLOCK.fullmatch(tag):
            self.parts.append("\n")
        elif tag in ("td", "th") and self.parts and self.parts[-1][-1] not in "\n\t":
            self.parts.append("\t")


def html_text(html: str) -> str:
    reader = _TextCollector()
    # Never close(): it takes quadratic time on unfinished tags. A last tag flushes the text.
    # "<![" is the one opening that makes the parser raise, and browsers read it as a comment.
    reader.feed(html.replace("<![", "<! [") + "<br>")
    lines = "".join(reader.parts).split("\n")
    return "\n".join(line.rstrip() for line in lines if line.strip())


def page_text(page: Page) -> str:
    kind = page.media_type or "text/html"
    if not kind.startswith("text/") and not kind.endswith(("json", "xml")):
        raise InputError(f"{page.url} is {kind}, and only text and HTML can be read.")
    text = _decode(page)
    return html_text(text) if "html" in kind else text


def _decode(page: Page) -> str:
    declared = _META_CHARSET.search(page.body[:2048])
    if charset := page.charset or (declared and declared[1].decode("ascii")):
        with suppress(LookupError, UnicodeError):  # pages that say GB2312 use its superset
            return page.body.decode(re.sub("(?i)^gb.*", "gb18030", charset), "replace")
    if page.cut:  # perhaps inside a character, which would mislead the detection
        return page.body.decode("utf-8", "replace")
    return decode(page.body, page.url).text
