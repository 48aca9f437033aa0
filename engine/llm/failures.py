"""Turn whatever a server says went wrong into one of our errors."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from . import errors
from .values import as_dict

_URL_ADVICE = "Check the model's name and the base URL, which usually ends in /v1."
_TOOLS_ADVICE = (
    "Use a model with tool support, and start llama.cpp with --jinja, "
    "or vLLM with --enable-auto-tool-choice and --tool-call-parser."
)
_EMBEDDINGS_ADVICE = "Use an embedding model, and start llama.cpp with --embeddings."
_SIZE_ADVICE = "This one request is over the per-minute allowance: shorten it or raise the limit."
_OVERFLOW = (
    r"context_length_exceeded|context_window_exceeded|exceed_context_size|maximum context length"
    r"|exceeds? the context|available context size|(prompt|input)( \(.{,20}\))? is too (long|large)"
    r"|input token count|reduce the length|than the context length|context size has been exceeded"
    r"|maximum model length"
)

# The first rule whose statuses or words match decides. Words come first wherever servers are
# known to use a misleading status, such as 429 for an empty account or 500 for a bad request.
_RULES: list[tuple[type[errors.ModelError], tuple[int, ...], str, str | None]] = [
    (
        errors.BillingError,
        (402,),
        r"insufficient.(quota|balance)|balance is too low|余额不足",
        None,
    ),
    (errors.BillingError, (), r"\[(1113|billing_\w+|exceeded_current_quota_error)\]", None),
    (errors.RateLimitError, (429,), r"rate.limit|resource_exhausted", None),
    (errors.AuthenticationError, (401,), r"(invalid|incorrect).api.key|api key not valid", None),
    (errors.ContextOverflowError, (), _OVERFLOW, None),
    (errors.RefusalError, (), r"content_filter|content_policy|\[data_inspection_failed", None),
    (errors.AuthenticationError, (403,), "", None),
    (errors.SetupError, (), r"--jinja|--enable-auto-tool|--tool-call-parser", _TOOLS_ADVICE),
    (errors.SetupError, (), r"unsupported param: tools|does not support tools", _TOOLS_ADVICE),
    (errors.SetupError, (), r"does not support embeddings", _EMBEDDINGS_ADVICE),
    (errors.SetupError, (301, 302, 303, 307, 308), "", "Use that address as the base URL."),
    (errors.SetupError, (404, 405, 501), r"unexpected endpoint|model_not_found", _URL_ADVICE),
    (errors.ServerError, (408, 409), r"tool_use_failed", None),
    (errors.RequestError, (), r"unsupported.param|tool call arguments|roles must alternate", None),
    (errors.RequestError, tuple(range(400, 500)), r"\[invalid_request_error\]", None),
    (errors.ServerError, (), ".", None),
]


def is_failure(payload: Any) -> bool:
    """Whether a body or event that came with status 200 is an error all the same."""
    if not isinstance(payload, dict) or payload.get("error"):
        return True
    has_result = "choices" in payload or "data" in payload
    return not has_result and bool(payload.get("message") or payload.get("detail"))


def read_failure(
    status: int, headers: Mapping[str, str], payload: Any, quote: Callable[[str], str]
) -> errors.ModelError:
    """Classify an error. `quote` makes the server's words safe to show."""
    if isinstance(payload, list) and len(payload) == 1:
        payload = payload[0]
    fields = as_dict(as_dict(payload).get("error")) or as_dict(payload)
    labels = [str(fields[key]) for key in ("code", "type", "status") if fields.get(key)]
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
    error = kind(f"The endpoint answered {status}: {quote(message)}", advice)
    error.status, error.retry_after = status, _retry_after(headers, payload)
    error.code, error.param = quote("".join(labels[:1])), quote(str(fields.get("param") or ""))
    if status == 413 and kind is errors.RateLimitError:
        error.retryable, error.advice = False, _SIZE_ADVICE
    if headers.get("x-should-retry") in ("true", "false"):
        error.retryable = headers["x-should-retry"] == "true"
    return error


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

    in_body = re.findall(r"retryDelay\W+([\d.]+)s", str(payload))
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(in_body[0]),
    ]
    for read in readings:
        with suppress(LookupError, ValueError, OverflowError):
            if 0 <= (seconds := read()) < math.inf:
                return seconds
    return None
