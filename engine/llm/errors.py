"""What a model call can raise. Every message gives the cause, then what to do."""

from ..messages import AIMessage
from .usage import Usage, make_usage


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
