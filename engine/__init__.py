"""The graph runtime. It needs only the standard library. Start reading at running/loop.py."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .checkpoint.reader import JournalReader
from .checkpoint.savers.base import BaseCheckpointSaver
from .checkpoint.savers.json_file import JsonFileSaver
from .checkpoint.savers.memory import InMemorySaver
from .checkpoint.savers.postgres import AsyncPostgresSaver, PostgresSaver
from .checkpoint.savers.sqlite import AsyncSqliteSaver, SqliteSaver
from .checkpoint.snapshots import PregelTask, StateSnapshot
from .compiled import CompiledStateGraph
from .config import Durability, RunnableConfig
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
    ToolMessage,
    add_messages,
)
from .running.audience import StreamMode
from .running.error_handlers import NodeError
from .running.timeouts import TimeoutPolicy
from .structure.schemas import IsLastStep, RemainingSteps, Scratch
from .transcripts import convert_to_openai_messages, get_buffer_string
from .trimming import count_tokens_approximately, trim_messages

if TYPE_CHECKING:
    from .functional import entrypoint, task

# These are imported on first use, so that a program without them starts no slower.
_LATER = {"entrypoint": ".functional", "task": ".functional"}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LATER[name], __name__), name)


# LangGraph's other names for the same things.
AnyMessage = BaseMessage
MemorySaver = InMemorySaver

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "AIMessage",
    "AnyMessage",
    "AsyncPostgresSaver",
    "AsyncSqliteSaver",
    "BaseCheckpointSaver",
    "BaseMessage",
    "Command",
    "CompiledStateGraph",
    "Durability",
    "EmptyInputError",
    "GraphInterrupt",
    "GraphRecursionError",
    "HumanMessage",
    "InMemorySaver",
    "Interrupt",
    "InvalidUpdateError",
    "IsLastStep",
    "JournalError",
    "JournalReader",
    "JsonFileSaver",
    "MemorySaver",
    "MessagesState",
    "NodeError",
    "NodeTimeoutError",
    "Overwrite",
    "PostgresSaver",
    "PregelTask",
    "RemainingSteps",
    "RemoveMessage",
    "RetryPolicy",
    "RunnableConfig",
    "Runtime",
    "Scratch",
    "Send",
    "SqliteSaver",
    "StateGraph",
    "StateSnapshot",
    "StreamMode",
    "StreamWriter",
    "SystemMessage",
    "ThreadBusyError",
    "TimeoutPolicy",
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
