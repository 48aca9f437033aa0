"""A client for any OpenAI-compatible endpoint.

To follow a call, read models.py and call.py (the whole of one call), then request.py, exchange.py
and reply.py. Only transport.py touches the network, and it says how the rest avoids that.
"""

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
from .langchain import ChatOpenAI, OpenAIEmbeddings, init_chat_model
from .models import ChatModel
from .reply import AIMessageChunk
from .scripted import ScriptedModel
from .tokens import count_tokens, counts_are_estimates, estimate_tokens

__all__ = [
    "AIMessageChunk",
    "AuthenticationError",
    "BillingError",
    "ChatModel",
    "ChatOpenAI",
    "ContextOverflowError",
    "Embeddings",
    "EmptyReplyError",
    "MissingToolCallError",
    "ModelError",
    "ModelTimeoutError",
    "OpenAIEmbeddings",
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
    "init_chat_model",
]
