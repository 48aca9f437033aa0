"""Chat messages, and the reducer that keeps a list of them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict

from .lazy_fields import LazyFields, make_lazy

REMOVE_ALL_MESSAGES = "__remove_all__"
ToolCall = dict[str, Any]  # `name`, `args` and `id`
_ID = attrgetter("id")


@dataclass
class BaseMessage(LazyFields):
    """One turn of a conversation. `content` is text, or a list of content blocks."""

    type: str = field(default="", init=False, repr=False)  # each subclass sets its own
    content: Any = ""
    _: KW_ONLY
    id: str | None = None
    name: str | None = None
    additional_kwargs: dict[str, Any] = field(default_factory=dict)
    response_metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.id is not None:
            self.id = str(self.id)

    @property
    def text(self) -> str:
        """The content without its images and other blocks."""
        if isinstance(self.content, str):
            return self.content
        blocks = self.content if isinstance(self.content, list | tuple) else [self.content]
        texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
        return "".join(text for text in texts if isinstance(text, str))

    def pretty_repr(self, html: bool = False) -> str:
        calls = [f"{call['name']}({call['args']})" for call in getattr(self, "tool_calls", ())]
        return "\n".join([f"--- {self.type} ---", *filter(None, [self.text, *calls])])

    def pretty_print(self) -> None:
        print(self.pretty_repr())

    # LangChain's messages are pydantic models, and programs treat them so.

    def model_dump(self) -> dict[str, Any]:
        return asdict(self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None) -> Self:
        return replace(self, **(update or {}))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """In a model's field, a message keeps its own class and all of that class's fields."""
        from pydantic_core import core_schema

        def read(value: Any) -> BaseMessage:
            message = to_message(value) if isinstance(value, Mapping) else value
            if not isinstance(message, cls):
                raise ValueError(f"Expected a {cls.__name__}, not a {type(message).__name__}.")
            return message

        def write(value: Any) -> Any:
            return value.model_dump() if isinstance(value, cls) else value

        writer = core_schema.plain_serializer_function_ser_schema(write)
        return core_schema.no_info_plain_validator_function(read, serialization=writer)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "object"}


class HumanMessage(BaseMessage):
    type = "human"


class SystemMessage(BaseMessage):
    type = "system"


@dataclass(kw_only=True)
class AIMessage(BaseMessage):
    """A model's reply.

    A tool call is `{"name", "args", "id"}`. One that cannot be run goes to `invalid_tool_calls`,
    with its raw text as `args` and an `error`.
    """

    type = "ai"
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    invalid_tool_calls: list[dict[str, Any]] = field(default_factory=list)
    usage_metadata: dict[str, Any] | None = None


@dataclass(kw_only=True)
class ToolMessage(BaseMessage):
    """The result of the tool call with the id `tool_call_id`."""

    type = "tool"
    tool_call_id: str
    status: Literal["success", "error"] = "success"
    artifact: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tool_call_id = str(self.tool_call_id)
        if not isinstance(self.content, str | list | tuple):  # a tool's raw result
            self.content = str(self.content)


class RemoveMessage(BaseMessage):
    """Tells `add_messages` to delete the message with this `id`."""

    type = "remove"

    def __post_init__(self) -> None:
        if self.id is None:  # given as RemoveMessage(id)
            self.id, self.content = self.content, ""
        super().__post_init__()


AnyMessage = BaseMessage  # LangGraph's other name for it
MESSAGE_TYPES: dict[str, type[BaseMessage]] = {
    kind.type: kind for kind in (HumanMessage, SystemMessage, AIMessage, ToolMessage, RemoveMessage)
}
# A message of a long, saved chat comes with only its id, and gets the rest when it is read.
make_lazy([BaseMessage, *MESSAGE_TYPES.values()], but=("type", "id"))
_ARGUMENTS = {kind: {f.name for f in fields(kind) if f.init} for kind in MESSAGE_TYPES.values()}
_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}
_MEDIA_KEYS = {
    *("type", "url", "base64", "data", "source", "source_type", "mime_type", "mimeType"),
    *("filename", "id", "index", "extras", "metadata", "annotations", "_meta"),
}


def to_message(value: Any) -> BaseMessage:
    """Read a message, a string, a `(role, content)` pair or an OpenAI-style dict."""
    if isinstance(value, BaseMessage):
        if isinstance(value, AIMessage) and type(value) is not AIMessage:  # a sum of chunks
            return AIMessage(**{name: getattr(value, name) for name in _ARGUMENTS[AIMessage]})
        return value
    if isinstance(value, str):
        return HumanMessage(value)
    if isinstance(value, tuple | list) and len(value) == 2:
        value = {"role": value[0], "content": value[1]}
    elif hasattr(value, "model_dump") and hasattr(value, "content"):  # one of LangChain's
        value = value.model_dump()
    if not isinstance(value, Mapping):
        raise ValueError(
            f"Cannot read a {type(value).__name__} as a message. Give a message, a string, "
            "a (role, content) pair or a dict with 'role' and 'content'."
        )
    return _from_mapping(value)


def to_messages(value: Any) -> list[BaseMessage]:
    """Read one message or a list of them, in any form that `to_message` takes."""
    if hasattr(value, "to_messages"):  # one of LangChain's prompt values
        value = value.to_messages()
    return [to_message(item) for item in (value if isinstance(value, list) else [value])]


def openai_block(block: Any) -> Any:
    """A string, or an image, sound or file as LangChain or MCP writes it, as OpenAI's block.

    Anything else is returned as it is.
    """
    if isinstance(block, str):
        return {"type": "text", "text": block}
    kind = block.get("type") if isinstance(block, dict) else None
    if kind not in ("image", "audio", "file") or not block.keys() <= _MEDIA_KEYS:
        return block  # with other keys it is a record, such as a search result
    source = block["source"] if isinstance(block.get("source"), dict) else block
    data = source.get("base64") or source.get("data")
    media_type = source.get("mime_type") or source.get("mimeType") or source.get("media_type")
    url = f"data:{media_type};base64,{data}" if data and media_type else None
    if kind == "image" and (url := url or source.get("url")):
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "audio" and url:
        sound = {"data": data, "format": str(media_type).rpartition("/")[2]}
        return {"type": "input_audio", "input_audio": sound}
    if kind == "file" and url:
        file = {"file_data": url, "filename": block.get("filename", "file")}
        return {"type": "file", "file": file}
    return block


def messages_in(value: Any, depth: int = 2) -> Iterator[BaseMessage]:
    """The messages in a state or a write."""
    if isinstance(value, BaseMessage):
        if not isinstance(value, RemoveMessage):
            yield value
    elif depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from messages_in(item, depth - 1)


def all_calls(message: BaseMessage) -> list[ToolCall]:
    """A message's tool calls, valid or not. Each needs a result before the next request."""
    return message.tool_calls + message.invalid_tool_calls if isinstance(message, AIMessage) else []


def with_results(messages: Iterable[BaseMessage]) -> list[tuple[BaseMessage, list[Any]]]:
    """Each message with the result of each of its calls, or None for a call that has none.

    Ids may recur, so a result answers the latest message with its id. One that answers nothing
    stands as a message of its own.
    """
    paired = []
    waiting: dict[str, list[tuple[list[Any], int]]] = {}  # by id, the places for a result
    for message in messages:
        if isinstance(message, ToolMessage) and waiting.get(message.tool_call_id):
            results, position = waiting[message.tool_call_id].pop(0)
            results[position] = message
        else:
            ids = [str(call.get("id") or "") for call in all_calls(message)]
            results = [None] * len(ids)
            waiting |= {call_id: [] for call_id in ids}
            for position, call_id in enumerate(ids):
                waiting[call_id].append((results, position))
            paired.append((message, results))
    return paired


def _from_mapping(value: Mapping[str, Any]) -> BaseMessage:
    if "role" not in value and "type" not in value:
        fix = "Pass its 'messages'" if "messages" in value else "Give it a 'role' and 'content'"
        raise ValueError(f"A dict with the keys {list(value)} is no message. {fix}.")
    role = str(value.get("role", value.get("type")))
    if role.endswith("MessageChunk"):  # LangChain's chunks give their class as their type
        role = role.removesuffix("MessageChunk").lower()
    kind = MESSAGE_TYPES.get(_ROLES.get(role, role))
    if kind is None:
        raise ValueError(f"Unknown message role {role!r}. Use user, assistant, system or tool.")
    if kind is ToolMessage and "tool_call_id" not in value:
        raise ValueError("A tool message needs the 'tool_call_id' of the call that it answers.")
    names = _ARGUMENTS[kind]
    known = {key: item for key, item in value.items() if key in names and item is not None}
    if "tool_calls" in known:
        known["tool_calls"] = [_plain_call(call) for call in known["tool_calls"]]
    if extra := {k: value[k] for k in value if k not in names and k not in ("role", "type")}:
        known["additional_kwargs"] = {**known.get("additional_kwargs", {}), **extra}
    return kind(**known)


def _plain_call(call: dict[str, Any]) -> dict[str, Any]:
    if "function" not in call:
        return call
    import json

    arguments = call["function"].get("arguments") or {}
    args = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {"name": call["function"]["name"], "args": args, "id": call.get("id")}


def new_message_id() -> str:
    return os.urandom(16).hex()


def with_ids(value: Any) -> list[BaseMessage]:
    """As `to_messages`, and a message that has no id is given one."""
    return [identified(message) for message in to_messages(value)]


def identified(message: BaseMessage) -> BaseMessage:
    """The same message, given an id if it had none."""
    if message.id is None:
        message.id = new_message_id()
    return message


def add_messages(left: Any, right: Any) -> list[BaseMessage]:
    """Append `right` to `left`. A known id replaces its message; a RemoveMessage deletes it."""
    added = with_ids(right)
    if _only_appends(left, added):
        return [*left, *added]
    merged = {message.id: message for message in with_ids(left)}
    removed = set()
    for message in added:
        if not isinstance(message, RemoveMessage):
            merged[message.id] = message
            removed.discard(message.id)
        elif message.id == REMOVE_ALL_MESSAGES:
            merged, removed = {}, set()
        elif message.id in merged:
            removed.add(message.id)
        else:
            raise ValueError(f"Cannot remove message {message.id!r}: no message has that id.")
    return [message for key, message in merged.items() if key not in removed]


# The kernel reads these: each write gets its ids once, so they are the same wherever it is folded.
vars(add_messages).update(prepare=with_ids, is_pure=True)


def _only_appends(left: Any, added: list[BaseMessage]) -> bool:
    """The usual case. It is checked with no loop in Python, so that a long chat stays quick."""
    new_ids = {message.id for message in added if not isinstance(message, RemoveMessage)}
    try:
        return len(new_ids) == len(added) and (new_ids | {None}).isdisjoint(map(_ID, left))
    except (AttributeError, TypeError):  # `left` is not yet a list of messages
        return False


if TYPE_CHECKING:  # it is read as a list of messages, but text, pairs and dicts may be written too
    _Chat = list[BaseMessage] | Any
else:
    _Chat = list[BaseMessage]


class MessagesState(TypedDict):
    """A state with one key, `messages`. Subclass it to add more."""

    messages: Annotated[_Chat, add_messages]
