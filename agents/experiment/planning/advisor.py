"""The planner that asks a model. The model advises: code checks its reply, and may overrule it.

The reply has two schemas. The lean one names only the fields, since the prompt already lists the
levels and bounds. The full one repeats those, so that a server can hold a weak model to them.
Whichever is sent, any JSON object is taken, and actions.py judges it.
"""

from typing import Any, cast

from ....engine import BaseMessage, HumanMessage
from ....engine.llm import ChatModel, ModelError, ReplyError
from ....engine.llm.validate import SchemaValidator
from ....tools.errors import InputError
from ....tools.search import Categorical, Ordered, Parameter, Range, Space
from ...campaign.budget import call_of
from ...campaign.phrases import shorten
from ...campaign.state import USE_TOOL, Call, Decision
from .. import guards
from ..actions import ACTIONS, TEXT, Refused, Reply, offered, text_of
from ..session import Prompter, Situation
from .builtin import follow_surrogate

MAX_ENUM = 200  # servers refuse a schema with many more levels

Schema = dict[str, Any]


class Advisor:
    """A `Planner`. An unusable reply is asked for once more, and then replaced by a candidate."""

    def __init__(self, model: ChatModel, prompter: Prompter) -> None:
        self._model, self._prompter = model, prompter
        self._needs_full_schema = False  # until it makes a mistake that one would have prevented

    def __call__(self, situation: Situation, calls: list[Call]) -> Decision:
        messages = self._prompter(situation)
        problems: list[str] = []
        while len(problems) < guards.attempts(situation.campaign):
            reply: Reply = {}
            try:
                reply = self._ask(messages, situation, calls)
                decision = read_decision(reply, situation)
            except Refused as refusal:
                problems.append(str(refusal))
                break
            except (InputError, ReplyError) as error:
                self._needs_full_schema |= not _fits_full_schema(reply, situation)
                # The client's advice is for a programmer, and this goes to the model.
                cause = error.cause if isinstance(error, ReplyError) else str(error)
                problems.append(shorten(cause, 300))
                retry = f"Your reply was not usable: {problems[-1]}. Decide again."
                messages = [*messages[:-1], HumanMessage(f"{messages[-1].text}\n{retry}")]
            else:
                return {**decision, "note": f"re-asked: {problems[0]}"} if problems else decision
        note = f"replaced: {'; then '.join(dict.fromkeys(problems))}"
        return _with_memo(
            {**follow_surrogate(situation, calls), "by": "guard", "note": note}, reply
        )

    def _ask(self, messages: list[BaseMessage], situation: Situation, calls: list[Call]) -> Reply:
        try:
            answer = for_decisions(self._model, situation, self._needs_full_schema).invoke(messages)
        except ModelError as error:
            if isinstance(error, ReplyError) or error.usage["total_tokens"]:
                calls.append(call_of(error.usage))
            raise
        calls.append(call_of(answer["raw"].usage_metadata or {}))
        if answer["parsing_error"]:
            raise answer["parsing_error"]
        return cast(Reply, answer["parsed"].root)


def for_decisions(model: ChatModel, situation: Situation, full: bool = False) -> Any:
    """The model, set to answer in the lean or the full schema of this situation."""
    if full:
        shape = reply_type(full_schema(situation), "full_decision")
    else:
        shape = reply_type(lean_schema(situation), "decision")
    return model.with_structured_output(shape, strict=full, include_raw=True, reasks=0)


def read_decision(reply: Reply, situation: Situation) -> Decision:
    """A reply as a decision. Any action is taken, offered or not, unless a guard forbids it."""
    name = text_of(reply, "action").upper()
    if name not in ACTIONS:
        raise InputError(f"action must be one of {', '.join(offered(situation))}")
    action = ACTIONS[name]
    if action.idle and guards.must_experiment(situation.campaign):
        raise Refused(f"{name} was refused, as an experiment was due")
    common = {"action": name, "reason": text_of(reply, "reason"), "by": "model"}
    return _with_memo(cast(Decision, common | action.read(reply, situation)), reply)


def _with_memo(decision: Decision, reply: Reply) -> Decision:
    """Keep the model's note to itself as `memo`: a decision's `note` says what a guard changed."""
    note = text_of(reply, "note")
    return {**decision, "memo": note} if note else decision


def _fits_full_schema(reply: Reply, situation: Situation) -> bool:
    needed = ["action", "tool"] if reply.get("action") == USE_TOOL else ["action"]
    schema = {**full_schema(situation), "required": needed}
    validator = SchemaValidator(schema)
    try:
        validator.check(validator.without_placeholders(dict(reply), schema))
    except ValueError:
        return False
    return True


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


def reply_type(schema: Schema, name: str) -> type:
    """A type that shows a server this schema, and accepts any JSON object."""

    from pydantic import RootModel  # it is slow to import, and only a model needs it

    class AnyReply(RootModel[dict[str, Any]]):
        @classmethod
        def __get_pydantic_json_schema__(cls, *_: Any) -> Schema:
            return dict(schema)

    AnyReply.__name__ = name
    return AnyReply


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
