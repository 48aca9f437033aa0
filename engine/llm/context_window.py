"""A prompt that is too long for the server: refusing it beforehand, and noticing it afterwards."""

from .errors import ContextOverflowError
from .params import OUTPUT_CAPS
from .request import ChatRequest
from .tokens import count_tokens, counts_are_estimates
from .values import to_json

_SMALLEST_WINDOW, _LARGEST_DEFAULT_WINDOW = 2048, 32768
# How much higher our count may be than another tokenizer's: for English and code, and otherwise.
_LATIN_MARGIN, _OTHER_MARGIN = 1.15, 1.5
_LETTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def prompt_tokens(request: ChatRequest) -> int:
    """Our own count of the messages and the tools."""
    tools = request.params.get("tools")
    count = count_tokens(request.prompt(), request.model)
    return count + (count_tokens(to_json(tools), request.model) if tools else 0)


def check_fits(request: ChatRequest) -> None:
    """Raise if the prompt and the output cap are over the model's `context_size`."""
    if limit := request.context_size:
        needed = prompt_tokens(request) + sum(request.params.get(cap, 0) for cap in OUTPUT_CAPS)
        if needed > limit:
            cause = f"The request needs about {needed:,} tokens, and context_size is {limit:,}"
            raise ContextOverflowError(cause)


def warning_if_cut(request: ChatRequest, tokens_read: int) -> str | None:
    """A warning if the server read so few tokens that it must have dropped part of the prompt.

    Tokenizers differ, so a low count alone proves little. But a server that cuts a prompt cuts it
    to its window, which by default is a power of two. So the sign is a count within such a window
    for a prompt that is clearly over it, or else a count of under half.
    """
    # Only the text is counted, since servers may drop earlier reasoning on purpose.
    text = "\n".join(message.text for message in request.messages)
    data = text.encode(errors="replace")
    size = len(data)
    window = max(_SMALLEST_WINDOW, 2 ** (tokens_read - 1).bit_length())
    if window // 2 < tokens_read and window <= _LARGEST_DEFAULT_WINDOW:
        suspicious = window * (_LATIN_MARGIN if size < 1.2 * len(text) else _OTHER_MARGIN)
    else:
        suspicious = max(_SMALLEST_WINDOW, 2 * tokens_read)
    if size < 2 * suspicious or _generous_count(data) < suspicious:  # counting is slow
        return None
    sent: float = count_tokens(text, request.model)
    if counts_are_estimates(request.model):  # they err high, on long words most of all
        sent = min(sent / 1.25, size / 4)
    if sent <= suspicious:
        return None
    return (
        f"The endpoint read at most {window:,} tokens of a longer prompt, so it has probably "
        "dropped messages. Enlarge its context window (for Ollama, set OLLAMA_CONTEXT_LENGTH), "
        "or set context_size to match."
    )


def _generous_count(data: bytes) -> float:
    """A quick guess at the tokens, on the high side: one for a short word, or any other byte."""
    not_letters = data.translate(None, _LETTERS)
    letters, spaces = len(data) - len(not_letters), not_letters.count(b" ")
    return max(spaces, letters / 3.5) + len(not_letters) - spaces
