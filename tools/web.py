"""Tools that search the web and read its pages.

The tools come first. They download with `fetch`, within limits on size, time, redirects and the
addresses that it may reach. `page_text` then gives a page as a person would read it.
"""

import ipaddress
import json
import re
import socket
import threading
import time
import zlib
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from typing import Any

import httpx

from .errors import InputError
from .function_tool import Tool, tool
from .text import decode

MAX_RESULTS = 8
SOURCE = "Source: "  # starts the line that names a result or a page
_RATE_LIMITED = "Wait, or add this machine to `pass_ip` in SearXNG's limiter.toml."

_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Internal to a network or a cloud host, although some Python versions call them global.
_INTERNAL = [ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32")]
# SearXNG's limiter refuses a request that has no Accept-Language, or has "Connection: close".
_HEADERS = {"User-Agent": "steploop", "Accept-Encoding": "gzip", "Accept-Language": "*"}
# Connections go by address, so a kept one would serve a second host with no check of its name.
_NO_REUSE = httpx.Limits(max_keepalive_connections=0)

_HIDDEN = {"script", "style", "noscript", "template", "svg", "nav", "footer", "select", "iframe"}
_BLOCK = re.compile(r"h[1-6r]|p|br|div|li|d[dt]|tr|pre|title|section|article|blockquote|table")
_META_CHARSET = re.compile(rb"<meta[^>]+charset=[\"']?([\w-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class WebLimits:
    """What one download may do.

    `allow_private` is True for every private address, or names hosts as `host[:port]`.
    """

    max_bytes: int = 2_000_000
    timeout: float = 20  # seconds for the whole download, look-ups and redirects included
    max_redirects: int = 5
    allow_private: bool | Collection[str] = False

    def __post_init__(self) -> None:
        if not (self.max_bytes > 0 and 0 < self.timeout <= 86_400 and self.max_redirects >= 0):
            raise InputError(
                "Give max_bytes above 0, a timeout of up to a day, and max_redirects of 0 or more."
            )

    def trusts(self, url: httpx.URL) -> bool:
        allowed = self.allow_private
        if isinstance(allowed, bool):
            return allowed
        hosts = {host.lower() for host in ([allowed] if isinstance(allowed, str) else allowed)}
        host = f"[{url.host}]" if ":" in url.host else url.host
        return not hosts.isdisjoint([url.host, host, f"{host}:{_port(url)}"])


def web_tools(search_url: str, limits: WebLimits | None = None) -> list[Tool]:
    """The tools `search_web` and `scrape_web`.

    `search_url` is a SearXNG-style JSON endpoint. The user chose it, so it may be private.
    """
    page_limits = limits or WebLimits()
    endpoint = _endpoint(search_url)
    search_limits = replace(page_limits, allow_private=[endpoint.host])

    @tool
    def search_web(query: str) -> str:
        """Search the web. Gives the address, title and an excerpt of each result."""
        url = str(endpoint.copy_merge_params({"q": query, "format": "json"}))
        try:
            reply = json.loads(fetch(url, search_limits).body)
            found = [_describe(result) for result in reply["results"] if result.get("url")]
            failed_engines = [
                _engine_fault(each) for each in reply.get("unresponsive_engines") or ()
            ]
        except InputError as error:  # its text may quote the address, and that may hold a key
            cause = str(error).replace(url, endpoint.host)
            advice = _RATE_LIMITED if "status 429" in cause else "Is its JSON format enabled?"
            raise InputError(f"The search failed: {cause} {advice}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError('The search endpoint did not send JSON with "results".') from None
        if failed_engines and not found:
            raise InputError(
                f"The search found nothing, but these engines did not respond: "
                f"{', '.join(failed_engines)[:400]}. Try again later."
            )
        return "\n\n".join(found[:MAX_RESULTS]) or "No results."

    @tool
    def scrape_web(url: str) -> str:
        """Read the text of a web page."""
        page = fetch(url, page_limits)
        ending = f"\n[Cut at {page_limits.max_bytes:,} bytes.]" if page.cut else ""
        return f"{SOURCE}{page.url}\n{page_text(page)}{ending}"

    return [search_web, scrape_web]


def _endpoint(search_url: str) -> httpx.URL:
    try:
        url = httpx.URL(search_url)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("The search URL must look like http://localhost:8888/search.")
    return url.copy_with(path="/search") if url.path == "/" else url


def _engine_fault(entry: Any) -> str:
    """SearXNG lists an engine that failed as its name and the reason."""
    return " ".join((entry if isinstance(entry, str) else ": ".join(map(str, entry))).split())


def _describe(result: dict[str, Any]) -> str:
    url, title, excerpt = (
        " ".join(str(result.get(key) or "").split()) for key in ("url", "title", "content")
    )
    return f"{SOURCE}{url}\nTitle: {title[:200]}\nExcerpt: {excerpt[:400]}"


@dataclass(frozen=True)
class Page:
    """A downloaded page."""

    url: str  # after redirects
    media_type: str
    charset: str | None
    body: bytes
    cut: bool  # whether the body stops at the limit on size


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet, and so is any IPv4 address inside it."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip in _NAT64:
            return is_public(str(ipaddress.IPv4Address(ip.packed[-4:])))
        if inner := ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(inner))
        return ip in _GLOBAL_IPV6 and ip.is_global and not ip.teredo
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _INTERNAL)


def fetch(url: str, limits: WebLimits) -> Page:
    """Download a page, or raise an InputError that says why not.

    It runs on a thread, because no socket time-out covers a look-up or headers that come slowly.
    """
    outcome: Future[Page] = Future()

    def download() -> None:
        try:
            outcome.set_result(_follow_redirects(client, httpx.URL(url), limits))
        except Exception as error:
            outcome.set_exception(error)

    # No proxy from the environment: it would connect to an address that we have not checked.
    certificates = httpx.create_ssl_context()
    with httpx.Client(
        timeout=limits.timeout, verify=certificates, trust_env=False, limits=_NO_REUSE
    ) as client:
        threading.Thread(target=download, daemon=True).start()
        try:
            return outcome.result(limits.timeout)
        except (TimeoutError, httpx.TimeoutException):
            raise InputError(f"{url} took more than {limits.timeout:g} seconds.") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, zlib.error) as error:
            raise InputError(f"Cannot read {url}: {error}") from None


def _follow_redirects(client: httpx.Client, url: httpx.URL, limits: WebLimits) -> Page:
    deadline = time.monotonic() + limits.timeout
    for _ in range(limits.max_redirects + 1):
        response = _get(client, url, limits)
        if not response.has_redirect_location:
            break
        response.close()
        url = url.join(response.headers["location"])
    else:
        raise InputError(f"Gave up after {limits.max_redirects} redirects.")
    if not response.is_success:
        raise InputError(f"{url.host} answered with HTTP status {response.status_code}.")
    body = _read(response, limits.max_bytes + 1, deadline)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    cut = len(body) > limits.max_bytes
    return Page(str(url), media_type, response.charset_encoding, body[: limits.max_bytes], cut)


def _get(client: httpx.Client, url: httpx.URL, limits: WebLimits) -> httpx.Response:
    """Connect to an address that was checked, so that a second look-up cannot swap it."""
    *others, last = _allowed_addresses(url, limits)

    def send(address: str) -> httpx.Response:
        request = client.build_request(
            "GET",
            url.copy_with(host=address),
            headers={**_HEADERS, "Host": url.netloc.decode("ascii")},
            extensions={"sni_hostname": url.raw_host.decode("ascii")},
        )
        return client.send(request, stream=True)

    for address in others:
        with suppress(httpx.ConnectError):
            return send(address)
    return send(last)


def _allowed_addresses(url: httpx.URL, limits: WebLimits) -> list[str]:
    if url.scheme not in ("http", "https") or not url.host or not 0 < _port(url) < 65536:
        raise InputError(f"{url} is not a web address. Give one that starts with http or https.")
    found = socket.getaddrinfo(url.raw_host.decode("ascii"), _port(url), type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not limits.trusts(url) and not all(map(is_public, addresses)):
        raise InputError(
            f"{url.host} is a private address. Only the user can allow it, with --allow-private "
            "or WebLimits(allow_private=…)."
        )
    return addresses


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _read(response: httpx.Response, most: int, deadline: float) -> bytes:
    """Up to `most` bytes of the body. We unpack it, so that the limit holds for the full size."""
    encoding = response.headers.get("content-encoding", "").lower()
    unpacker = zlib.decompressobj(32 + zlib.MAX_WBITS) if encoding in ("gzip", "deflate") else None
    body = bytearray()
    for piece in response.iter_raw():
        if time.monotonic() > deadline:
            raise TimeoutError
        body += unpacker.decompress(piece, most - len(body)) if unpacker else piece
        if len(body) >= most or (unpacker and unpacker.eof):
            break
    return bytes(body)


class _TextCollector(HTMLParser):
    """Gathers the visible text of a page in `parts`, with a line break around each block."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden_by = ""  # the outermost hidden element; others inside it need not be closed
        self.depth = 0  # how many of its kind are open
        self.preformatted = False
        self.cells = 0  # so far in this row of a table

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _HIDDEN and (not self.depth or tag == self.hidden_by):
            self.hidden_by, self.depth = tag, self.depth + 1
        if tag == "sup":  # or 10<sup>5</sup> would read as 105
            self.handle_data("^")
        if tag in ("td", "th"):
            self._start_cell()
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

    def _start_cell(self) -> None:
        """A tab goes before every cell but a row's first, so an empty one keeps its column."""
        if self.cells:
            while self.parts and self.parts[-1] == "\n":  # the end of a block in the cell before
                self.parts.pop()
            self.parts.append("\t")
        self.cells += 1

    def _separate(self, tag: str) -> None:
        if tag in ("tr", "table"):
            self.cells = 0
        opens_cell = self.cells and self.parts[-1:] == ["\t"]
        if _BLOCK.fullmatch(tag) and not opens_cell:
            self.parts.append("\n")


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
