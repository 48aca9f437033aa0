"""The JSON that a model answers with. Only a campaign that has a model imports this."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, WithJsonSchema, create_model

from ...tools.search import Categorical, Ordered, Parameter, Range, Space
from .state import Action

MAX_ENUM = 200  # servers refuse a schema with many more levels


def _upper(action: Any) -> Any:
    return action.strip().upper() if isinstance(action, str) else action


class Reply(BaseModel):
    action: Annotated[Action, BeforeValidator(_upper)]
    reason: str = Field("", json_schema_extra={"maxLength": 200})
    candidate: int | None = None
    params: dict[str, Any] | None = None
    query: str | None = None
    hypothesis: str | None = None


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
