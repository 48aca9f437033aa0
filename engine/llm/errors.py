"""What a model call can raise, and how a server's complaint becomes one of those errors.

Every message gives the cause, then what to do.
"""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..messages import AIMessage
from .tokens import Usage, make_usage
from .values import as_dict


class ModelError(Exception):
    """A call failed. `usage` covers all its attempts, and `reply` holds whatever did arrive."""

    advice = ""
    retryable = False
    retry_after: float | None = None
    status: int | None = None
    code = ""
    param = ""
    reply: AIMessage | None = None

    def __init__(self, cause: str = "", advice: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.usage: Usage = make_usage(requests=0)
        if advice is not None:
            self.advice = advice

    def __str__(self) -> str:
        return f"{self.cause.rstrip('. ')}. {self.advice}".strip(" ")


class SetupError(ModelError, ValueError):
    """A setting is wrong, here or on the server."""


class AuthenticationError(ModelError):
    advice = "Set STEPLOOP_API_KEY (or api_key) to a key that may use this endpoint and model."


class BillingError(ModelError):
    advice = "Add credit or raise the spending limit with the provider; waiting will not help."


class RateLimitError(ModelError):
    advice = "Wait and try again, send less at once, or raise max_retries."
    retryable = True


class ContextOverflowError(ModelError):
    advice = "Shorten the input, lower max_tokens, or give the model a larger context window."


class RequestTooLargeError(RateLimitError, ContextOverflowError):
    """One request is over a whole minute's allowance. As with an overflow, only less can help."""

    advice = "This one request is over the per-minute allowance: shorten it or raise the limit."
    retryable = False


class RequestError(ModelError):
    advice = "Change the request as the server asks; `steploop doctor` shows what it supports."


class ServerError(ModelError):
    advice = "Try again later, and look at the server's log if it is yours."
    retryable = True


class StreamCutError(ModelError):
    advice = "Try again. If it keeps happening, look at the server's log and any proxy between."
    retryable = True


class ModelTimeoutError(ModelError, TimeoutError):
    advice = "Raise timeout, or ask for less output with max_tokens."


class UnreachableError(ModelError):
    advice = "Check that the server is running, and the base URL and proxy settings."
    retryable = True


class ReplyError(ModelError):
    """The endpoint works, but this reply cannot be used."""


class RefusalError(ReplyError):
    advice = "Reword the request; sending it again will not help."


class TruncatedError(ReplyError):
    advice = "Raise max_tokens (reasoning counts towards it), or ask for less."


class EmptyReplyError(ReplyError):
    advice = "Try again, and check that the prompt fits the server's context window."
    retryable = True


class ReplyTooLargeError(ReplyError):
    advice = "Set max_tokens, or raise max_reply_bytes."


class MissingToolCallError(ReplyError):
    advice = "Use a model that is trained to call tools, or leave tool_choice out."


class StructuredOutputError(ReplyError):
    advice = "Simplify the schema, raise reasks, or use a stronger model."


def log_warning(text: str) -> None:
    """Tell the user how a server behaved, on the logger `steploop.llm`."""
    import logging

    logging.getLogger("steploop.llm").warning("%s", text)


def check_number(name: str, value: Any, least: float) -> None:
    if not isinstance(value, int | float) or not least <= value < math.inf:
        raise SetupError(f"{name} is {value!r}", f"Give a number of {least} or more.")


_URL_ADVICE = "Check the model's name and the base URL, which usually ends in /v1."
_TOOLS_ADVICE = (
    "Use a model with tool support, and start llama.cpp with --jinja, "
    "or vLLM with --enable-auto-tool-choice and --tool-call-parser."
)
_EMBEDDINGS_ADVICE = "Use an embedding model, and start llama.cpp with --embeddings."
_OVERFLOW = (
    r"context_length_exceeded|context_window_exceeded|exceed_context_size|maximum context length"
    r"|exceeds? the context|available context size|(prompt|input)( \(.{,20}\))? is too (long|large)"
    r"|input token count|reduce the length|than the context length|context size has been exceeded"
    r"|maximum model length|exceeded model token limit|range of input length"
)
_POLICY_CODE = (
    r"\[(\w*(policy|moderation)\w*|invalid_prompt|data_(residency_mismatch|inspection_failed))\]"
)
_POLICY_WORDS = (
    r"content.(filter|policy|management|moderation|exists risk)|was flagged|usage polic"
    r"|safety system|guardrail (policy|intervened)|prohibited_content|\[1301\]"
)
_BILLING_CODE = r"\[(1113|billing_\w+|exceeded_current_quota_error|usage_not_included)\]"
_BAD_FORM = r"unsupported|not supported|response_format|grammar|schema conversion"
_MARKUP = r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>"
_ASKS_FOR_RESPONSES = (
    r"\b(use|only|try|call|requires?|needs?|switch)\b.{0,40}(/responses|responses (api|endpoint))"
)
# A rate limit that no wait can get past. A "request rate" that is too large is the ordinary kind.
_TOO_LARGE = (
    r"(request|prompt|input|message|payload)(?!s?.(rate|queue|volume)).{0,40}too.(large|big)"
    r"|(request|prompt|input|message) (is )?too long|tokens must be reduced|context.length"
)
# The size of a request, and the allowance. The figure stands after its word, or else before it.
_FILLER = r"(?:[ :=(_\"']|is|of|tokens?|tpm){1,8}"
_REQUESTED_FIGURE = (
    rf"\brequest(?:ed| of| size| has| needs| requires){_FILLER}(\d{{1,15}})"
    r"|\b(\d{1,15}) tokens (?:were )?requested(?![ :]+\d)"
)
_LIMIT_FIGURE = (
    rf"\b(?:limit|maximum|allowed){_FILLER}(\d{{1,15}})(?!\d| ?rpm| requests)"
    r"|\b(\d{1,15}) (?:tpm|tokens per min)"
)
# A wait that is stated in the body: "try again in 1m30.5s", "retry after 2 seconds", "retryDelay".
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)(?:ours?|rs?|in(?:ute)?s?|s?ec(?:ond)?s?)?(?![a-z])"
_STATED_WAIT = (
    r"(?:(?:again|retry|resets?|available)[ -](?:in|after)|\bwait(?: for)?|retrydelay)"
    rf"\W+(?:about |at least )?((?:{_DURATION}(?:,| |and)*)+)"
)
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}

# The first rule whose statuses or words match decides. Words come first wherever servers are
# known to use a misleading status, such as 429 for an empty account or 500 for a bad request.
_RULES: list[tuple[type[ModelError], tuple[int, ...], str, str | None]] = [
    (RefusalError, (), _POLICY_CODE, None),
    (BillingError, (402,), r"insufficient.(quota|balance)|balance is too low|余额不足", None),
    (BillingError, (), _BILLING_CODE, None),
    (RateLimitError, (429,), r"rate.limit|resource_exhausted", None),
    (AuthenticationError, (401,), r"(invalid|incorrect).api.key|api key not valid", None),
    (AuthenticationError, (), r"\[authentication_error\]", None),
    (RequestError, (), r"\b(schema|grammar) (is|has) too\b", None),  # not the prompt
    (ContextOverflowError, (), _OVERFLOW, None),
    (RefusalError, (), _POLICY_WORDS, None),
    (AuthenticationError, (403,), r"\[(permission_\w+|\w+_deactivated)\]", None),
    (SetupError, (), r"--jinja|--enable-auto-tool|--tool-call-parser", _TOOLS_ADVICE),
    (SetupError, (), r"unsupported param: tools|does not support tools", _TOOLS_ADVICE),
    (SetupError, (), r"does not support embeddings", _EMBEDDINGS_ADVICE),
    (SetupError, (301, 302, 303, 307, 308), "", "Use that address as the base URL."),
    (RequestError, (), _ASKS_FOR_RESPONSES, None),
    (RequestError, (), r"support image|items are not persisted", None),
    (SetupError, (404, 405, 501), r"unexpected endpoint|model_not_found", _URL_ADVICE),
    (ServerError, (408, 409), r"tool_use_failed|json_validate_failed", None),  # a bad sample
    (RequestError, (), _BAD_FORM, None),
    (RequestError, (), r"tool call arguments|roles must alternate", None),
    (RequestError, tuple(range(400, 500)), r"\[(invalid_\w+|\w*image\w*)\]", None),
    (ServerError, (), ".", None),
]


def read_failure(
    status: int, headers: Mapping[str, str], payload: Any, quote: Callable[[str], str]
) -> ModelError:
    """Classify an error. `quote` makes the server's words safe to show."""
    if status < 300 and isinstance(payload, str) and payload.startswith("<"):
        return SetupError("The endpoint answered with a web page", _URL_ADVICE)
    if isinstance(payload, str) and payload.startswith("<"):  # a proxy's page: keep its words
        payload = " ".join(re.sub(_MARKUP, " ", payload[:20_000]).split())
    if isinstance(payload, list) and len(payload) == 1:
        payload = payload[0]
    fields = as_dict(as_dict(payload).get("error")) or as_dict(payload)
    labels = [str(fields[key])[:200] for key in ("code", "type", "status") if fields.get(key)]
    if status == 200 and labels and re.fullmatch(r"[45]\d\d", labels[0]):
        status = int(labels[0])
    message = _describe(payload).strip() or "(no message)"
    if "location" in headers:
        message = f"moved to {headers['location'].partition('?')[0]}"
    evidence = (message[:4000] + "".join(f" [{label}]" for label in labels)).lower()
    kind, advice = next(
        (kind, advice)
        for kind, statuses, words, advice in _RULES
        if status in statuses or (words and re.search(words, evidence))
    )
    if kind is RateLimitError and (status == 413 or _exceeds_whole_allowance(evidence)):
        kind = RequestTooLargeError
    error = kind(f"The endpoint answered {status}: {quote(message)}", advice)
    error.status, error.retry_after = status, _retry_after(headers, payload)
    error.code, error.param = quote("".join(labels[:1])), quote(str(fields.get("param") or ""))
    if headers.get("x-should-retry") in ("true", "false"):
        error.retryable = headers["x-should-retry"] == "true"
    return error


def _exceeds_whole_allowance(evidence: str) -> bool:
    """Whether a rate limit says that the request is too large, in words or by its figures."""
    text = re.sub(r"(?<=\d),(?=\d{3})|\b429\b", "", evidence)  # the status is no figure of these
    requested, limits = (
        [int(after or before) for after, before in re.findall(pattern, text)]
        for pattern in (_REQUESTED_FIGURE, _LIMIT_FIGURE)
    )
    if requested and limits and min(requested) > max(limits):
        return True
    return bool(re.search(_TOO_LARGE, evidence))


def _describe(value: Any, depth: int = 0) -> str:
    """The words in an error of any shape."""
    if value is None or depth > 6:
        return ""
    if isinstance(value, list):
        return "; ".join(_describe(item, depth + 1) for item in value)
    if not isinstance(value, dict):
        return str(value)
    if isinstance(value.get("loc"), list):  # a validation error: its `input` may be a whole prompt
        return f"{'.'.join(map(str, value['loc']))}: {value.get('msg')} ({value.get('type')})"
    parts = [value.get(key) for key in ("error", "message", "detail", "innererror")]
    parts.append(as_dict(value.get("metadata")).get("raw"))
    return _describe(list(filter(None, parts)), depth + 1) or json.dumps(value, ensure_ascii=False)


def _retry_after(headers: Mapping[str, str], payload: Any) -> float | None:
    from email.utils import parsedate_to_datetime

    stated = [re.findall(_DURATION, m[1]) for m in re.finditer(_STATED_WAIT, str(payload).lower())]
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: sum(float(number) * _SECONDS_IN[unit] for number, unit in stated[0]),
    ]
    for read in readings:
        with suppress(LookupError, ValueError, OverflowError):
            if 0 <= (seconds := read()) < math.inf:
                return seconds
    return None
