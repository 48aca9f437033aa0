"""Chat messages in a journal: how one is stored, and how an event points to those of the state."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ..kernel.codec import Codec, Json, in_parts, same
from ..kernel.control import MISSING, JournalError
from ..messages import MESSAGE_TYPES, AIMessage, BaseMessage, ToolMessage, to_message

# By tag, what makes a message with every field at its default.
_BLANK: dict[str, Callable[..., BaseMessage]] = {
    **MESSAGE_TYPES,
    "tool": partial(ToolMessage, tool_call_id=""),
}
_DEFAULTS = {kind: vars(_BLANK[tag]()) for tag, kind in MESSAGE_TYPES.items()}
_DEFAULTS[ToolMessage]["tool_call_id"] = _DEFAULTS[MESSAGE_TYPES["remove"]]["id"] = None


def encode_message(codec: Codec, message: Any, old: Json) -> Json:
    """A message's fields, less those at their defaults. It is `old` itself, if that still holds."""
    was = old if type(old) is dict else {}
    if (  # it was only a text and an id, and still is. Most of a long chat ends here
        len(was) == 3
        and message.content is was.get("content", was)
        and message.id is was.get("id", was)
        and (tag := message.type) == was.get("$") != "tool"
        and message.name is None
        and len(message.__dict__) == len(_DEFAULTS[type(message)])
        and message.additional_kwargs == message.response_metadata == {}
        and (tag != "ai" or message.tool_calls == message.invalid_tool_calls == [])
        and (tag != "ai" or message.usage_metadata is None)
    ):
        return old
    data, defaults = {"$": message.type}, _DEFAULTS[type(message)]
    for key, item in (defaults | vars(message)).items():  # with any attribute that a program added
        default = defaults.get(key, MISSING)
        if type(item) is not type(default) or item != default:
            data[key] = item if type(item) is str else codec.encode(item, was.get(key))
    is_unchanged = data == was and all(map(same, data.values(), was.values()))
    return old if is_unchanged else data


def decode_message(codec: Codec, data: dict[str, Json]) -> BaseMessage:
    """The message that was stored."""
    tag, text, id = data["$"], data.get("content"), data.get("id")
    if len(data) == 3 and type(text) is type(id) is str and tag != "tool":
        # Only a text and an id, as most of a long chat is. This is quicker than __init__.
        plain = object.__new__(MESSAGE_TYPES[tag])
        plain.content, plain.id, plain.name = text, id, None
        plain.additional_kwargs, plain.response_metadata = {}, {}
        if type(plain) is AIMessage:
            plain.tool_calls, plain.invalid_tool_calls, plain.usage_metadata = [], [], None
        return plain
    message = _BLANK[tag]()  # its fields are set afterwards, so that none is converted
    for key, item in data.items():
        if key != "$":
            setattr(message, key, item if type(item) is str else codec.decode(item))
    return message


ENCODERS = dict.fromkeys(MESSAGE_TYPES.values(), encode_message)
DECODERS = dict.fromkeys(MESSAGE_TYPES, decode_message)


def storable(value: Any) -> BaseMessage | None:
    """The value as one of our messages, if it is one, or a sum of a reply's chunks."""
    message = to_message(value) if isinstance(value, AIMessage) else value
    return message if type(message) in ENCODERS else None


def encode_event(codec: Codec, event: dict[str, Any], state: Mapping[str, Json]) -> Json:
    """What `record_event` noted, as the journal has it."""
    return {key: _quote(codec, f"The event's {key!r}", item, state) for key, item in event.items()}


def _quote(codec: Codec, owner: str, value: Any, state: Mapping[str, Json]) -> Json:
    """Encode part of an event. A message that the state holds is pointed to, not repeated."""
    messages = value if type(value) is list else [value]
    if not all(isinstance(message, BaseMessage) for message in messages):
        return codec.encode_for(owner, value)
    for key, items in state.items():
        places = _find(codec, owner, messages, items) if type(items) is list else []
        if all(place is None for place in places):
            continue
        if type(value) is not list:
            return {"$": "state", "key": key, "index": places[0]}
        parts = (
            (place, codec.encode_for(owner, message) if place is None else None)
            for place, message in zip(places, messages, strict=True)
        )
        return {"$": "state", "key": key, "change": in_parts(parts)}
    return codec.encode_for(owner, value)


def _find(
    codec: Codec, owner: str, messages: list[BaseMessage], items: list[Json]
) -> list[int | None]:
    """Where each message stands in `items`, as itself or as the dict or pair it was made from."""

    def stands_at(message: BaseMessage, index: int) -> bool:
        if codec.encode_for(owner, message, items[index]) is items[index]:
            return True
        with suppress(ValueError, TypeError, KeyError, JournalError):  # the item is no message
            return to_message(codec.decode(items[index])) == message
        return False

    by_label = {_label(item): index for index, item in enumerate(items)}
    places: list[int | None] = []
    following = len(items)  # the index after that of the last message found
    for message in messages:
        labelled = by_label.get(message.id or message.text, len(items))
        guesses = (index for index in (following, labelled) if index < len(items))
        places.append(place := next((i for i in guesses if stands_at(message, i)), None))
        following = following if place is None else place + 1
    return places


def _label(item: Json) -> str | None:
    """The id, or else the text, of what may be an encoded message, dict or pair."""
    if type(item) is dict:
        item = item.get("id") or item.get("content") or item.get("value")
    if type(item) is list and item:
        item = item[-1]
    return item if type(item) is str else None
