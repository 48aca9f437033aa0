"""The JSON that a model answers with. Only a campaign that has a model imports this."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, WithJsonSchema, create_model

from ....tools.search import Categorical, Ordered, Parameter, Range, Space
from ..state import Action
from .briefing import CANDIDATES

MAX_ENUM = 200  # servers refuse a schema with many more levels

# A server that applies these limits keeps a weak model from writing for ever. We do not insist.
Text = Annotated[str, WithJsonSchema({"type": "string", "maxLength": 200})]
Position = Annotated[int, WithJsonSchema({"type": "integer", "minimum": 1, "maximum": CANDIDATES})]


def _upper(action: Any) -> Any:
    return action.strip().upper() if isinstance(action, str) else action


class Reply(BaseModel):
    reason: Text = ""  # first, so that the model thinks before it chooses
    action: Annotated[Action, BeforeValidator(_upper)]
    candidate: Position | None = None
    params: dict[str, Any] | None = None
    query: Text | None = None
    hypothesis: Text | None = None


def reply_type(space: Space) -> type[Reply]:
    """A Reply whose schema shows the server the space. The space itself checks the answer."""
    settings = {
        "type": "object",
        "properties": {name: _schema(parameter) for name, parameter in space.parameters.items()},
        "required": list(space.parameters),
        "additionalProperties": False,
    }
    shown = WithJsonSchema({"anyOf": [settings, {"type": "null"}]})
    params: Any = (Annotated[dict[str, Any] | None, shown], None)
    return create_model("decision", __base__=Reply, params=params)


def _schema(parameter: Parameter) -> dict[str, Any]:
    if isinstance(parameter, Range):
        return {"type": "number", "minimum": parameter.low, "maximum": parameter.high}
    assert isinstance(parameter, Ordered | Categorical)
    numeric = isinstance(parameter, Ordered)
    levels = [level if numeric else str(level) for level in parameter.levels]
    kind = {"type": "number" if numeric else "string"}
    return {**kind, "enum": levels} if len(levels) <= MAX_ENUM else kind
