"""A tool's arguments: which the model is shown, and how they become a function's keywords."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ..engine import Runtime
from ..engine.context import get_runtime, running_task
from ..engine.hints import signature_of
from ..engine.injection import Injection, ToolRuntime, injections_of
from ..engine.kernel.control import warn
from ..engine.llm import signature
from ..engine.llm.schema import Schema, json_schema, resolve

_JSON_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


class ToolArgumentError(ValueError):
    """The arguments of a call do not fit the tool."""


class Arguments:
    """The parameters of one tool. The model sets those in `schema`, and the rest are hidden.

    A hidden parameter is either fixed by `functools.partial` or marked as injected.
    """

    def __init__(self, tool_name: str, function: Callable[..., Any], given_schema: Any) -> None:
        self.tool_name = tool_name
        self.fixed = signature.fixed_arguments(function)
        marked = injections_of(function)
        if isinstance(given_schema, type):
            marked |= injections_of(given_schema)
        self.injections = {name: marked[name] for name in marked if name not in self.fixed}
        self.hidden = self.injections.keys() | self.fixed.keys()
        self.set_by_caller = {n for n, each in self.injections.items() if each.source == "caller"}

        self.names: set[str] | None = None  # a given schema has its own rule for unknown names
        self.model: Any = None  # the pydantic class that validates; a JSON schema has none
        if given_schema is None:
            self.names = set(signature_of(function).parameters)
            self.model = signature.signature_model(function)
        elif isinstance(given_schema, type):
            self.model = signature.hiding_fields(given_schema, self.hidden)
        shown = json_schema(self.model) if self.model else _without(self.hidden, given_schema)
        self.schema = {key: value for key, value in shown.items() if key != "description"}

    def keywords(self, given: Any, state: Any, call_id: str | None, config: Any) -> dict[str, Any]:
        """What to call the function with: the given arguments, validated, and the injected ones."""
        if not isinstance(given, Mapping):  # a lone value is the first argument
            given = dict.fromkeys(list(self.schema.get("properties", ()))[:1], given)
        injected = _injected_values(self.injections, state, call_id, config)
        injected |= {name: given[name] for name in self.set_by_caller if name in given}
        values = _decode_json_text(self._settable(given), self.schema, self.schema)
        if self.model:
            values = self._validate(values, self.fixed | injected)
        return {name: values[name] for name in values if name not in self.hidden} | injected

    def _settable(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given arguments that are neither hidden nor unknown."""
        allowed = (given.keys() if self.names is None else self.names) - self.hidden
        if dropped := [key for key in given if key not in allowed | self.set_by_caller]:
            warn(f"The tool {self.tool_name!r} takes no {dropped}: dropped.")
        return {key: given[key] for key in given if key in allowed}

    def _validate(self, given: dict[str, Any], hidden_values: dict[str, Any]) -> dict[str, Any]:
        from pydantic import ValidationError

        # A given schema's validators may read its hidden fields.
        fields = hidden_values.keys() & self.model.model_fields
        try:
            values = self.model.model_validate(given | {key: hidden_values[key] for key in fields})
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            text = f"Bad arguments for {self.tool_name}. {'; '.join(faults)}"
            raise ToolArgumentError(text) from error
        return dict(values) if self.names is None else signature.call_arguments(values)


def _without(names: set[str], schema: dict[str, Any]) -> dict[str, Any]:
    """A JSON schema that neither shows nor requires these properties."""
    shown = dict(schema)
    if properties := schema.get("properties"):
        shown["properties"] = {key: properties[key] for key in properties if key not in names}
    if required := schema.get("required"):
        shown["required"] = [key for key in required if key not in names]
    return shown


def _injected_values(
    injections: Mapping[str, Injection], state: Any, call_id: str | None, config: Any
) -> dict[str, Any]:
    """What the run has for each marked parameter. A state key that is not set gives nothing."""
    task = running_task()
    runtime = get_runtime() if task else Runtime(None, None, lambda chunk: None)
    config = config or (task.config if task else {"configurable": {}})
    by_source = {
        "state": state,
        "call_id": call_id,
        "config": config,
        "store": runtime.store,
        "runtime": runtime,
        "tool_runtime": ToolRuntime(
            state, call_id, config, runtime.context, runtime.store, runtime.stream_writer
        ),
    }
    values = {}
    for name, injection in injections.items():
        if injection.state_key is not None:
            try:
                values[name] = read_key(state, injection.state_key)
            except (KeyError, AttributeError):
                continue
        elif injection.source in by_source:
            values[name] = by_source[injection.source]
    return values


def read_key(state: Any, key: str) -> Any:
    """A key of a state, which may be a dict, a dataclass or a pydantic model."""
    return state[key] if isinstance(state, Mapping) else getattr(state, key)


def _decode_json_text(value: Any, schema: Any, root: Schema) -> Any:
    """The value with text such as "[3, 4]" decoded, wherever the schema allows no text.

    Some servers and small models send a list or an object as JSON inside a string.
    """
    forms = _forms_of(schema, root)
    if isinstance(value, str):
        allowed = {kind for form in forms for kind in _types_of(form)}
        if "string" in allowed:
            return value
        try:
            decoded = json.loads(value)
        except (ValueError, RecursionError):
            return value
        if allowed.isdisjoint(_JSON_TYPES.get(type(decoded), ())):
            return value
        value = decoded
    if isinstance(value, list):
        items = {"anyOf": [form["items"] for form in forms if "items" in form]}
        return [_decode_json_text(item, items, root) for item in value] if items["anyOf"] else value
    if isinstance(value, dict) and any("properties" in form for form in forms):
        return {key: _decode_json_text(value[key], _property(forms, key), root) for key in value}
    return value


def _forms_of(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows, with its references followed."""
    if not isinstance(schema, dict):
        return [{}]
    if schema.get("$ref", "").startswith("#"):
        return _forms_of(resolve(schema["$ref"], root), root)
    options = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ())]
    if options and "type" not in schema:
        return [form for option in options for form in _forms_of(option, root)]
    return [schema]


def _types_of(form: Schema) -> list[str]:
    kinds = form.get("type", "string")  # with no type, anything is allowed, text included
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _property(forms: list[Schema], key: str) -> Schema:
    return {
        "anyOf": [form["properties"][key] for form in forms if key in form.get("properties", ())]
    }
