"""The graph runtime. It needs only the standard library. Start reading at running/loop.py."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .checkpoint.reader import JournalReader
from .checkpoint.savers.base import BaseCheckpointSaver
from .checkpoint.savers.json_file import JsonFileSaver
from .checkpoint.savers.memory import InMemorySaver
from .checkpoint.snapshots import PregelTask, StateSnapshot
from .compiled import CompiledStateGraph
from .config import TAG_NOSTREAM, Durability, RunnableConfig
from .context import (
    Runtime,
    StreamWriter,
    get_config,
    get_runtime,
    get_store,
    get_stream_writer,
    interrupt,
    record_event,
)
from .control import END, START, Command, GraphInterrupt, Interrupt, Overwrite, RetryPolicy, Send
from .errors import (
    EmptyInputError,
    GraphRecursionError,
    InvalidUpdateError,
    JournalError,
    NodeTimeoutError,
    ReplayError,
    ThreadBusyError,
    UnstorableValueError,
)
from .graph import StateGraph
from .messages import (
    REMOVE_ALL_MESSAGES,
    AIMessage,
    BaseMessage,
    HumanMessage,
    MessagesState,
    RemoveMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    add_messages,
)
from .running.audience import StreamMode
from .running.error_handlers import NodeError
from .running.timeouts import TimeoutPolicy
from .sql.postgres_saver import AsyncPostgresSaver, PostgresSaver
from .sql.sqlite_saver import AsyncSqliteSaver, SqliteSaver
from .structure.schemas import IsLastStep, RemainingSteps, Scratch
from .transcripts import convert_to_openai_messages, get_buffer_string
from .trimming import count_tokens_approximately, trim_messages

if TYPE_CHECKING:
    from .functional import entrypoint, task
    from .store.base import BaseStore
    from .store.items import InvalidNamespaceError, Item, SearchItem, StoreError
    from .store.memory import InMemoryStore
    from .store.ops import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
    from .store.sql import AsyncPostgresStore, AsyncSqliteStore, PostgresStore, SqliteStore
    from .store.vectors import IndexConfig

# These are imported on first use, so that a program without them starts no slower.
_LATER = {
    ".functional": ("entrypoint", "task"),
    ".store.base": ("BaseStore",),
    ".store.items": ("InvalidNamespaceError", "Item", "SearchItem", "StoreError"),
    ".store.memory": ("InMemoryStore",),
    ".store.ops": ("GetOp", "ListNamespacesOp", "MatchCondition", "PutOp", "SearchOp"),
    ".store.sql": ("AsyncPostgresStore", "AsyncSqliteStore", "PostgresStore", "SqliteStore"),
    ".store.vectors": ("IndexConfig",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# LangGraph's other names for the same things.
AnyMessage = BaseMessage
MemorySaver = InMemorySaver

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "TAG_NOSTREAM",
    "AIMessage",
    "AnyMessage",
    "AsyncPostgresSaver",
    "AsyncPostgresStore",
    "AsyncSqliteSaver",
    "AsyncSqliteStore",
    "BaseCheckpointSaver",
    "BaseMessage",
    "BaseStore",
    "Command",
    "CompiledStateGraph",
    "Durability",
    "EmptyInputError",
    "GetOp",
    "GraphInterrupt",
    "GraphRecursionError",
    "HumanMessage",
    "InMemorySaver",
    "InMemoryStore",
    "IndexConfig",
    "Interrupt",
    "InvalidNamespaceError",
    "InvalidUpdateError",
    "IsLastStep",
    "Item",
    "JournalError",
    "JournalReader",
    "JsonFileSaver",
    "ListNamespacesOp",
    "MatchCondition",
    "MemorySaver",
    "MessagesState",
    "NodeError",
    "NodeTimeoutError",
    "Overwrite",
    "PostgresSaver",
    "PostgresStore",
    "PregelTask",
    "PutOp",
    "RemainingSteps",
    "RemoveMessage",
    "ReplayError",
    "RetryPolicy",
    "RunnableConfig",
    "Runtime",
    "Scratch",
    "SearchItem",
    "SearchOp",
    "Send",
    "SqliteSaver",
    "SqliteStore",
    "StateGraph",
    "StateSnapshot",
    "StoreError",
    "StreamMode",
    "StreamWriter",
    "SystemMessage",
    "ThreadBusyError",
    "TimeoutPolicy",
    "ToolCall",
    "ToolMessage",
    "UnstorableValueError",
    "add_messages",
    "convert_to_openai_messages",
    "count_tokens_approximately",
    "entrypoint",
    "get_buffer_string",
    "get_config",
    "get_runtime",
    "get_store",
    "get_stream_writer",
    "interrupt",
    "record_event",
    "task",
    "trim_messages",
]
