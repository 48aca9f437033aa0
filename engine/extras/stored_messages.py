"""Chat messages in a journal: how one is stored, and how an event points to those of the state."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from gc import get_referents
from itertools import count
from typing import Any

from ..kernel.codec import Codec, Json, in_parts, is_plain_copy, same
from ..kernel.control import MISSING, JournalError
from ..lazy_fields import attributes_so_far
from ..messages import MESSAGE_TYPES, AIMessage, BaseMessage, to_message


def _decode_fields(codec: Codec, data: dict[str, Json]) -> dict[str, Any]:
    """A stored message's fields. Those that are left out have their defaults."""
    fields: dict[str, Any] = {"content": "", "id": None, "name": None}
    fields["additional_kwargs"], fields["response_metadata"] = {}, {}
    if data["$"] == "ai":
        fields["tool_calls"], fields["invalid_tool_calls"], fields["usage_metadata"] = [], [], None
    elif data["$"] == "tool":
        fields["tool_call_id"], fields["status"], fields["artifact"] = None, "success", None
    for key, item in data.items():
        if key != "$":
            fields[key] = item if type(item) is str else codec.decode(item)
    return fields


_DEFAULTS = {tag: _decode_fields(Codec(), {"$": tag}) for tag in MESSAGE_TYPES}


def encode_message(codec: Codec, message: Any, old: Json) -> Json:
    """A message's fields, less those at their defaults. It is `old` itself, if that still holds."""
    defaults, was = _DEFAULTS[message.type], old if type(old) is dict else {}
    fields = defaults | vars(message)  # with any attribute that a program added
    old_fields = defaults | was
    if old_fields.pop("$", None) == message.type and is_plain_copy(fields, old_fields):
        return old
    data = {"$": message.type}
    for key, item in fields.items():
        if type(item) is not type(default := defaults.get(key, MISSING)) or item != default:
            data[key] = codec.encode(item, was.get(key))
    return old if same(data, was) else data


def decode_message(codec: Codec, data: dict[str, Json]) -> BaseMessage:
    """The message that was stored. It is made without __init__, which would convert some fields."""
    message = object.__new__(MESSAGE_TYPES[data["$"]])
    message.__dict__ = _decode_fields(codec, data)
    return message


# A long chat. Each turn decodes all of it, and each step looks at all of it for changes made in
# place. So these two loops call as little as they can, and leave whatever is unusual to the codec.

# An artifact is not left for later: if the graph has lost its class, that is better said at once.
_LAZY_KEYS = {"$"}.union(*_DEFAULTS.values()) - {"artifact"}
# A message of which no more has been read or set refers to just its class and the three attributes
# that `decode_chat` gave it. Counting them by `vars` would make a dict for each message. Any other
# count only sends the message the long way, as does a change of its class, which makes that dict.
_UNREAD = 4


def decode_chat(codec: Codec, items: list[Json]) -> list[Any]:
    """Decode a list. Its messages get their ids now, and the rest when it is read."""
    decoded, decode_fields, new = [], partial(_decode_fields, codec), object.__new__
    for data in items:
        try:
            message = new(MESSAGE_TYPES[data["$"]])
            message.id = id = data.get("id")
        except (KeyError, TypeError):  # it is no message
            decoded.append(codec.decode(data))
            continue
        message._stored = data
        message._decode = decode_fields
        if (type(id) is str and len(data) == 3 and "content" in data) or _can_wait(data):
            decoded.append(message)
        else:
            decoded.append(codec.decode(data))
    return decoded


def _can_wait(data: dict[str, Json]) -> bool:
    return type(data.get("id", "")) is str and _LAZY_KEYS.issuperset(data)


def encode_chat(codec: Codec, messages: list[Any], old: list[Json]) -> list[Json]:
    """Encode a list. A message that is plainly as it was keeps its encoding."""
    items = old[: len(messages)]
    for place, message, was in zip(count(), messages, old):
        try:
            is_unread = message._stored is was and len(get_referents(message)) == _UNREAD
            if message.id is was.get("id") and (is_unread or _are_bare(message, was)):
                continue
        except (KeyError, TypeError, AttributeError):  # one of the two is no message
            pass
        items[place] = codec.encode(message, was)
    return items + [codec.encode(message) for message in messages[len(old) :]]


def _are_bare(message: Any, data: dict[str, Json]) -> bool:
    """Whether both are of one type, and have the same text, an id, and nothing else."""
    if len(data) != 3 or "id" not in data:
        return False
    fields, tag = attributes_so_far(message), data["$"]
    return bool(
        type(message) is MESSAGE_TYPES[tag]
        and tag != "tool"
        and len(fields) == len(_DEFAULTS[tag])
        and fields["content"] is data["content"]
        and fields["name"] is None
        and fields["additional_kwargs"] == fields["response_metadata"] == {}
        and (tag != "ai" or fields["tool_calls"] == fields["invalid_tool_calls"] == [])
        and (tag != "ai" or fields["usage_metadata"] is None)
    )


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
