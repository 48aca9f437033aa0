"""The schema of a model's reply. Only a campaign that has a model imports this.

There are two. The lean one names only the fields, since the prompt already lists the levels and
bounds. The full one repeats those, so that a server can hold a weak model to them. Whichever is
sent, any JSON object is taken, and `reading.py` judges it.
"""

from typing import Any

from pydantic import RootModel

from ....tools.search import Categorical, Ordered, Parameter, Range, Space
from ..actions import TEXT, offered
from .planner import Situation

MAX_ENUM = 200  # servers refuse a schema with many more levels

Schema = dict[str, Any]


def lean_schema(situation: Situation) -> Schema:
    actions = offered(situation)
    # The reason comes first, so that the model thinks before it chooses.
    fields: Schema = {"reason": TEXT, "action": {"type": "string", "enum": list(actions)}}
    for action in actions.values():
        fields |= action.fields
    if situation.wanted == 1:
        del fields["runs"]
    return _object(fields | {"note": TEXT}, required=["reason", "action"])


def full_schema(situation: Situation) -> Schema:
    exact: Schema = {
        "params": _settings_schema(situation.campaign.spec.space),
        "candidate": {"type": "integer", "minimum": 1, "maximum": len(situation.candidates)},
        "tool": {"type": "string", "enum": list(situation.tools)},
        "args": {"type": "string"},  # as JSON text, since a strict schema allows no free object
    }
    one_run = _object({name: exact[name] for name in ("candidate", "params")}, required=[])
    exact["runs"] = {"type": "array", "items": one_run, "maxItems": situation.wanted}
    lean = lean_schema(situation)
    fields = {name: exact.get(name, schema) for name, schema in lean["properties"].items()}
    # A weak model would choose USE_TOOL and name none. With other actions, the name is ignored.
    return _object(fields, [*lean["required"], *(["tool"] if "tool" in fields else [])])


def reply_type(schema: Schema, name: str) -> type[RootModel[dict[str, Any]]]:
    """A type that shows a server this schema, and accepts any JSON object."""

    class Reply(RootModel[dict[str, Any]]):
        @classmethod
        def __get_pydantic_json_schema__(cls, *_: Any) -> Schema:
            return dict(schema)

    Reply.__name__ = name
    return Reply


def _settings_schema(space: Space) -> Schema:
    fields = {name: _value_schema(parameter) for name, parameter in space.parameters.items()}
    always_active = [name for name, parameter in space.parameters.items() if not parameter.when]
    return {**_object(fields, always_active), "additionalProperties": False}


def _value_schema(parameter: Parameter) -> Schema:
    if isinstance(parameter, Range):
        return {"type": "number", "minimum": parameter.low, "maximum": parameter.high}
    assert isinstance(parameter, Ordered | Categorical)
    numeric = isinstance(parameter, Ordered)
    levels = [level if numeric else str(level) for level in parameter.levels]
    kind = {"type": "number" if numeric else "string"}
    return {**kind, "enum": levels} if len(levels) <= MAX_ENUM else kind


def _object(fields: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": fields, "required": required}
