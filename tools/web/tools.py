"""Tools that search the web and read one page."""

import json
from dataclasses import replace
from typing import Any

import httpx

from ..errors import InputError
from ..function_tool import Tool, tool
from .fetch import WebLimits, fetch
from .readable import page_text

MAX_RESULTS = 8
SOURCE = "Source: "  # starts the line that names a result or a page
_RATE_LIMITED = "Wait, or add this machine to `pass_ip` in SearXNG's limiter.toml."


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
