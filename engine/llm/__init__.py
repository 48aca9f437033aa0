"""A client for any OpenAI-compatible endpoint.

To follow a call, read chat.py, call.py (the whole of one call), then request.py and reply.py.
Only drivers.py and connections.py touch the network; steps.py says how the rest avoids it.
"""

from .chat import ChatModel
from .chunks import AIMessageChunk
from .embeddings import Embeddings
from .errors import (
    AuthenticationError,
    BillingError,
    ContextOverflowError,
    EmptyReplyError,
    MissingToolCallError,
    ModelError,
    ModelTimeoutError,
    RateLimitError,
    RefusalError,
    ReplyError,
    ReplyTooLargeError,
    RequestError,
    ServerError,
    SetupError,
    StreamCutError,
    StructuredOutputError,
    TruncatedError,
    UnreachableError,
)
from .scripted import ScriptedModel
from .tokens import count_tokens, counts_are_estimates, estimate_tokens

__all__ = [
    "AIMessageChunk",
    "AuthenticationError",
    "BillingError",
    "ChatModel",
    "ContextOverflowError",
    "Embeddings",
    "EmptyReplyError",
    "MissingToolCallError",
    "ModelError",
    "ModelTimeoutError",
    "RateLimitError",
    "RefusalError",
    "ReplyError",
    "ReplyTooLargeError",
    "RequestError",
    "ScriptedModel",
    "ServerError",
    "SetupError",
    "StreamCutError",
    "StructuredOutputError",
    "TruncatedError",
    "UnreachableError",
    "count_tokens",
    "counts_are_estimates",
    "estimate_tokens",
]
