"""The graph runtime. It needs only the standard library. Start reading at kernel/__init__.py."""

from typing import TYPE_CHECKING

from .lazy import lazy_exports

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph as CompiledStateGraph
    from .context import (
        TAG_NOSTREAM as TAG_NOSTREAM,
        RunnableConfig as RunnableConfig,
        Runtime as Runtime,
        StreamWriter as StreamWriter,
        get_config as get_config,
        get_runtime as get_runtime,
        get_store as get_store,
        get_stream_writer as get_stream_writer,
        record_event as record_event,
    )
    from .extras.functional import entrypoint as entrypoint, task as task
    from .extras.policies import (
        NodeError as NodeError,
        NodeTimeoutError as NodeTimeoutError,
        RetryPolicy as RetryPolicy,
        TimeoutPolicy as TimeoutPolicy,
    )
    from .extras.reader import JournalReader as JournalReader
    from .extras.streams import StreamMode as StreamMode
    from .extras.tracing import instrument as instrument
    from .extras.transcripts import (
        convert_to_openai_messages as convert_to_openai_messages,
        get_buffer_string as get_buffer_string,
    )
    from .extras.trimming import (
        count_tokens_approximately as count_tokens_approximately,
        trim_messages as trim_messages,
    )
    from .graph import StateGraph as StateGraph
    from .hints import IsLastStep as IsLastStep, RemainingSteps as RemainingSteps
    from .kernel.control import (
        END as END,
        START as START,
        Command as Command,
        EmptyInputError as EmptyInputError,
        GraphInterrupt as GraphInterrupt,
        GraphRecursionError as GraphRecursionError,
        Interrupt as Interrupt,
        InvalidUpdateError as InvalidUpdateError,
        JournalError as JournalError,
        Overwrite as Overwrite,
        ReplayError as ReplayError,
        Send as Send,
        ThreadBusyError as ThreadBusyError,
        UnstorableValueError as UnstorableValueError,
    )
    from .kernel.journal import Durability as Durability
    from .kernel.snapshot import PregelTask as PregelTask, StateSnapshot as StateSnapshot
    from .kernel.state import Scratch as Scratch
    from .kernel.task import interrupt as interrupt
    from .messages import (
        REMOVE_ALL_MESSAGES as REMOVE_ALL_MESSAGES,
        AIMessage as AIMessage,
        AnyMessage as AnyMessage,
        BaseMessage as BaseMessage,
        HumanMessage as HumanMessage,
        MessagesState as MessagesState,
        RemoveMessage as RemoveMessage,
        SystemMessage as SystemMessage,
        ToolCall as ToolCall,
        ToolMessage as ToolMessage,
        add_messages as add_messages,
    )
    from .savers import (
        BaseCheckpointSaver as BaseCheckpointSaver,
        InMemorySaver as InMemorySaver,
        JsonFileSaver as JsonFileSaver,
        MemorySaver as MemorySaver,
    )
    from .sql.postgres_saver import (
        AsyncPostgresSaver as AsyncPostgresSaver,
        PostgresSaver as PostgresSaver,
    )
    from .sql.sqlite_saver import AsyncSqliteSaver as AsyncSqliteSaver, SqliteSaver as SqliteSaver
    from .store.base import BaseStore as BaseStore
    from .store.items import (
        InvalidNamespaceError as InvalidNamespaceError,
        Item as Item,
        SearchItem as SearchItem,
        StoreError as StoreError,
    )
    from .store.memory import InMemoryStore as InMemoryStore
    from .store.ops import (
        GetOp as GetOp,
        ListNamespacesOp as ListNamespacesOp,
        MatchCondition as MatchCondition,
        PutOp as PutOp,
        SearchOp as SearchOp,
    )
    from .store.sql import (
        AsyncPostgresStore as AsyncPostgresStore,
        AsyncSqliteStore as AsyncSqliteStore,
        PostgresStore as PostgresStore,
        SqliteStore as SqliteStore,
    )
    from .store.vectors import IndexConfig as IndexConfig
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".compiled": "CompiledStateGraph",
            ".context": (
                "TAG_NOSTREAM RunnableConfig Runtime StreamWriter get_config get_runtime "
                "get_store get_stream_writer record_event"
            ),
            ".extras.functional": "entrypoint task",
            ".extras.policies": "NodeError NodeTimeoutError RetryPolicy TimeoutPolicy",
            ".extras.reader": "JournalReader",
            ".extras.streams": "StreamMode",
            ".extras.tracing": "instrument",
            ".extras.transcripts": "convert_to_openai_messages get_buffer_string",
            ".extras.trimming": "count_tokens_approximately trim_messages",
            ".graph": "StateGraph",
            ".hints": "IsLastStep RemainingSteps",
            ".kernel.control": (
                "END START Command EmptyInputError GraphInterrupt GraphRecursionError Interrupt "
                "InvalidUpdateError JournalError Overwrite ReplayError Send ThreadBusyError "
                "UnstorableValueError"
            ),
            ".kernel.journal": "Durability",
            ".kernel.snapshot": "PregelTask StateSnapshot",
            ".kernel.state": "Scratch",
            ".kernel.task": "interrupt",
            ".messages": (
                "REMOVE_ALL_MESSAGES AIMessage AnyMessage BaseMessage HumanMessage MessagesState "
                "RemoveMessage SystemMessage ToolCall ToolMessage add_messages"
            ),
            ".savers": "BaseCheckpointSaver InMemorySaver JsonFileSaver MemorySaver",
            ".sql.postgres_saver": "AsyncPostgresSaver PostgresSaver",
            ".sql.sqlite_saver": "AsyncSqliteSaver SqliteSaver",
            ".store.base": "BaseStore",
            ".store.items": "InvalidNamespaceError Item SearchItem StoreError",
            ".store.memory": "InMemoryStore",
            ".store.ops": "GetOp ListNamespacesOp MatchCondition PutOp SearchOp",
            ".store.sql": "AsyncPostgresStore AsyncSqliteStore PostgresStore SqliteStore",
            ".store.vectors": "IndexConfig",
        },
    )
