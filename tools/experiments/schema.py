"""The keys that a spec may have, as pydantic models, and the words for what is wrong with one.

To add a key, add a field to its table's model or, if `read_into` reads the table, to the dataclass
in `spec.py`. `wanted` says what to write if its value is refused, and `in_folder` checks what it
points to. A rule that joins several keys is a validator of the table that holds them all.
"""

import os
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, StrictStr, model_validator

from ...engine.plain import is_plain_number
from ..errors import InputError, suggestion
from ..search.goals import DIRECTIONS
from .metric import Metric
from .programs import SpecFolder
from .spec import Allow, Budget, Code, McpServer


class Problem(ValueError):
    """What is wrong with one key of a table, and how to put it right."""

    def __init__(self, key: object, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def wanted(words: str, may_be_secret: bool = False) -> pydantic.WrapValidator:
    """Replace pydantic's complaints about a value with one: what it is, and what to write."""

    def check(value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError:
            found = f"not {words.partition(',')[0]}" if may_be_secret else reprlib.repr(value)
            raise ValueError(f"it is {found}. Write {words}.") from None

    return pydantic.WrapValidator(check)


def in_folder(find: Callable[[SpecFolder, Any], Any], in_place: bool = False) -> AfterValidator:
    """Replace a path or a program with what `find` makes of it in the spec's folder.

    One that is used `in_place` does not move with a code experiment's copy of the project.
    """
    return AfterValidator(
        lambda value, info: find(SpecFolder(info.context.path) if in_place else info.context, value)
    )


def _or_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _or_one(kind: Any) -> BeforeValidator:
    """Let a single item of this kind stand for a list of them."""
    return BeforeValidator(lambda value: [value] if isinstance(value, kind) else value)


def _check_variables(table: Any) -> Any:
    """Of variables or headers. A value may be a secret, and so may a mistyped name."""
    if not isinstance(table, Mapping):
        raise ValueError('it is not a table. Write { NAME = "value" }.')
    for name, value in table.items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
            raise ValueError("a name has more than letters, digits, _ and -. Correct it.")
        if isinstance(value, str) and "\0" in value:
            raise Problem(name, "it has a NUL character. Remove it.")
    return table


def _check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is not a regular expression: {error}. Correct it.") from None
    if pattern and groups != 1:
        fix = r"one group around the number, as in 'loss (\S+)', and (?:...) for others"
        raise ValueError(f"it has {groups} groups. Write {fix}.")
    return pattern


_Finite = Annotated[pydantic.StrictInt | pydantic.StrictFloat, Field(gt=-1e300, lt=1e300)]
_Whole = Annotated[float, Field(strict=True, ge=0, lt=1e300, multiple_of=1), AfterValidator(int)]
_Trimmed = Annotated[StrictStr, AfterValidator(lambda text: text.strip())]
_Variable = Annotated[
    StrictStr, BeforeValidator(lambda x: str(x) if is_plain_number(x) else _or_path(x))
]
_Goal = Annotated[Literal["maximize", "minimize"], BeforeValidator(lambda x: str(x).lower())]

Number = Annotated[_Finite, wanted("a number, without quotes")]
Amount = Annotated[_Finite, Field(ge=0), wanted("a number of 0 or more, without quotes")]
Seconds = Annotated[_Finite, Field(ge=0.001), wanted("a number of 0.001 or more, without quotes")]
Count = Annotated[_Whole, Field(ge=1), wanted("a whole number of 1 or more, without quotes")]
Whole = Annotated[_Whole, wanted("a whole number of 0 or more, without quotes")]
Flag = Annotated[pydantic.StrictBool, wanted("true or false, without quotes")]
Text = Annotated[_Trimmed, BeforeValidator(_or_path), wanted("text in quotes")]
Texts = Annotated[tuple[StrictStr, ...], wanted('a list of texts, such as ["a", "b"]')]
Address = Annotated[_Trimmed, wanted("text, in quotes", may_be_secret=True)]
Variables = Annotated[
    dict[str, Annotated[_Variable, wanted("text, in quotes", may_be_secret=True)]],
    BeforeValidator(_check_variables),
]
VariableNames = Annotated[
    tuple[Annotated[StrictStr, Field(pattern=r"^\w+$")], ...],
    wanted('a list of names, such as ["HF_TOKEN"]', may_be_secret=True),
]
Command = Annotated[Any, in_folder(SpecFolder.command)]
Server = Annotated[Any, in_folder(partial(SpecFolder.command, may_be_secret=True), in_place=True)]
Tools = Annotated[Texts, in_folder(lambda at, texts: tuple(map(at.function, texts)), in_place=True)]
ProjectFiles = Annotated[Texts, in_folder(lambda at, texts: tuple(map(at.project_files, texts)))]
Places = Annotated[Texts, in_folder(lambda at, texts: tuple(map(at.absolute, texts)))]


class SpecTable(pydantic.BaseModel, extra="forbid", hide_input_in_errors=True, defer_build=True):
    """A table of a spec. In a dict, a key that is None counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise ValueError("it is not a table. Write its [name] on a line, with its keys below.")
        for key in data:
            if key not in cls.model_fields:
                keys = f"The keys here are {', '.join(cls.model_fields)}."
                fix = _move(key) or suggestion(key, cls.model_fields, keys)
                raise Problem(key, f"unknown key. {fix}")
        return {key: value for key, value in data.items() if value is not None}


def read_into(part: Any, **checks: Any) -> pydantic.PlainValidator:
    """Read a table into a dataclass of `spec.py`. A key that `checks` lacks goes by its type."""
    by_type = {bool: Flag, int: Count, int | None: Count, float: Amount, float | None: Amount}
    types: dict[str, Any] = {each.name: each.type for each in fields(part)}
    has_folder = types.pop("folder", None)  # which is not written, but is the spec's own
    keys: dict[str, Any] = {key: (checks.get(key) or by_type[types[key]], None) for key in types}
    table = pydantic.create_model(part.__name__, __base__=SpecTable, **keys)

    def read(data: Any, info: Any) -> Any:
        written = table.model_validate(data, context=info.context)
        given = {key: value for key, value in written if value is not None}
        return part(folder=info.context.path, **given) if has_folder else part(**given)

    return pydantic.PlainValidator(read)


class MetricTable(SpecTable):
    goal: Annotated[_Goal, wanted('"maximize" or "minimize"')] | None = None
    target: Number | None = None
    min: Number | None = None
    max: Number | None = None
    best_possible: Number | None = None
    unit: Text = ""
    pattern: Annotated[StrictStr, wanted("text in quotes"), AfterValidator(_check_pattern)] = ""
    formula: Text = ""


def _read_metric(data: Any) -> Metric:
    """An entry of [metrics]: a table, or a goal alone."""
    if not isinstance(data, Mapping) and str(data).lower() not in DIRECTIONS:
        fix = '"maximize" or "minimize", or a table such as { max = 20 }'
        raise ValueError(f"it is {reprlib.repr(data)}. Write {fix}.")
    table = MetricTable.model_validate(data if isinstance(data, Mapping) else {"goal": data})
    if table.goal and table.target is not None:
        fix = "Keep the target to come close to that value. To stop at it, move it under [budget]"
        raise ValueError(f"it has both a goal and a target. {fix}.")
    if table.formula and table.pattern:
        raise Problem("pattern", "a metric with a formula is not measured. Remove one of them.")
    metric = Metric(table.goal, **{key: value for key, value in table if key != "goal"})
    metric.check_limits()
    return metric


def _has_both_prices(budget: Budget) -> Budget:
    prices = budget.input_price, budget.output_price
    if None in prices and (budget.cost is not None or any(prices) or budget.cached_input_price):
        fix = "Give each for a million tokens"
        raise Problem("cost", f"it needs both input_price and output_price. {fix}.")
    return budget


def _is_local_or_remote(server: McpServer) -> McpServer:
    if bool(server.url) == bool(server.command):
        raise Problem("command", "a server has a command or a url. Give exactly one.")
    if server.headers and not server.url:
        raise Problem("headers", "they go with a url. A command takes env.")
    if server.env and server.url:
        raise Problem("env", "it goes with a command. A url takes headers.")
    if server.url and not _is_web_address(server.url):
        raise Problem("url", "it is no web address. Write one such as https://host/mcp.")
    return server


BudgetTable = Annotated[
    Budget,
    read_into(Budget, target=Number, seconds=Seconds, confirm=Whole),
    AfterValidator(_has_both_prices),
]
McpTable = Annotated[
    McpServer,
    read_into(McpServer, command=Server, url=Address, env=Variables, headers=Variables),
    AfterValidator(_is_local_or_remote),
]
AllowTable = Annotated[Allow, read_into(Allow, read=Places, write=Places, env=VariableNames)]
_COMMANDS = dict.fromkeys(("build", "check", "holdout", "profile"), Command)
CodeTable = Annotated[
    Code, read_into(Code, files=ProjectFiles, context=ProjectFiles, allow=AllowTable, **_COMMANDS)
]


class ExperimentTable(SpecTable):
    command: Command = ()
    function: Annotated[Text, in_folder(SpecFolder.function)] = ""
    table: Annotated[Text, in_folder(SpecFolder.table)] = ""
    manual: Flag = False
    result: Text = ""
    timeout: Seconds | None = None
    env: Variables = {}
    early_stop: Flag = False
    ignore: Texts = ()

    @property
    def kinds(self) -> list[str]:
        """The keys that say what is run. With none, the caller may have a Python function."""
        return [key for key in ("command", "function", "table", "manual") if getattr(self, key)]

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if len(self.kinds) > 1:
            raise ValueError(f"it has {' and '.join(self.kinds)}. Keep exactly one.")
        if self.env and not (self.command or self.function):
            raise Problem("env", "it needs a command or a function in the spec. Add one.")
        if self.early_stop and (self.table or self.manual):
            raise Problem("early_stop", "only a command or a function can be stopped. Remove it.")
        if self.result and not self.command:
            raise Problem("result", "it is a file that a command writes. Add the command.")
        return self


class SpecFile(SpecTable):
    """The whole file. What a parameter may be is for `search.Space` to say."""

    objective: Text = ""
    hypothesis: Text = ""
    notes: Annotated[Text, in_folder(lambda at, text: text and str(at.existing(text)))] = ""
    memory: Annotated[Text, in_folder(lambda at, text: text and str(at.locate(text)))] = ""
    constraints: Texts = ()
    ignore: Texts = ()
    start: Annotated[list[dict[Any, Any]], _or_one(Mapping), wanted("[{ x = 1 }]")] = []
    related: Annotated[
        tuple[Text, ...], _or_one(str | os.PathLike), wanted('a list of paths: ["old.csv"]')
    ] = ()
    tools: Tools = ()
    consult: Annotated[Literal["auto", "always"], wanted('"auto" or "always"')] = "auto"
    parameters: dict[Any, Any] = {}
    metrics: dict[Any, Annotated[Metric, pydantic.PlainValidator(_read_metric)]] = {}
    experiment: ExperimentTable = Field(default_factory=ExperimentTable)
    budget: BudgetTable = Budget()
    mcp: Annotated[list[McpTable], _or_one(Mapping)] = []
    code: CodeTable | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_usable_names(cls, data: Mapping[str, Any]) -> Any:
        for table in ("metrics", "parameters"):
            for name, value in data[table].items() if isinstance(data.get(table), Mapping) else ():
                if not isinstance(name, str) or not name.strip():
                    raise Problem(f"{table}.{name!r}", "a name must be text. Rename it.")
                if name == "trial":
                    raise Problem(f"{table}.trial", "it is kept for the trial's number. Rename it.")
                if table == "parameters" and _may_be_a_range(value):
                    as_range = {"low": value[0], "high": value[1]}
                    fix = f"Write {as_range} for a range, or {list(value)} for levels"
                    raise Problem(f"{table}.{name}", f"{value} may mean two things. {fix}.")
                if _move(name) and _is_misplaced(name, value):
                    raise Problem(f"{table}.{name}", f"it is in the wrong place. {_move(name)}")
        return data

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        objectives = sum(metric.is_objective for metric in self.metrics.values())
        if not self.metrics:
            raise Problem("metrics", 'none is given. Add [metrics], then yield = "maximize".')
        if not objectives:
            raise Problem("metrics", "there are only limits. Give one metric a goal or a target.")
        for name in self.parameters.keys() & self.metrics.keys():
            raise Problem(f"parameters.{name}", "a metric has the same name. Rename one of them.")
        if self.experiment.early_stop and objectives > 1:
            problem = "it follows one metric, and several have a goal. Turn the others into limits."
            raise Problem("experiment.early_stop", problem)
        formulas = {name: each for name, each in self.metrics.items() if each.formula}
        if len(formulas) == len(self.metrics):
            raise Problem("metrics", "each has a formula, so nothing is measured. Add what is.")
        for name, each in formulas.items():
            if self.code or (self.experiment.early_stop and each.is_objective):
                needs = "[code]" if self.code else "early_stop"
                raise Problem(f"metrics.{name}.formula", f"{needs} needs it measured. Remove one.")
        if not self.code:
            return self
        for key in ("parameters", "constraints", "start", "related"):
            if getattr(self, key):
                raise Problem(key, "a spec with [code] has no parameters. Remove one of the two.")
        if not self.code.files:
            raise Problem("code.files", 'none is given. List what may change: files = ["main.py"].')
        if not (self.experiment.command or self.experiment.function):
            raise Problem("experiment", "[code] needs a program to measure it. Add a command.")
        return self


def check_spec(data: Mapping[str, Any], source: str, folder: Path) -> SpecFile:
    """The spec's keys, or an InputError about the first fault: the file, the key, cause and fix."""
    code = data.get("code")
    has_build = isinstance(code, Mapping) and bool(code.get("build"))
    try:
        return SpecFile.model_validate(data, context=SpecFolder(folder, bool(code), has_build))
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    cause = error.get("ctx", {}).get("error")
    path = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"]]
    key = "".join(path) + (f".{cause.key}" if isinstance(cause, Problem) else "")
    # Only [parameters], [metrics] and [[mcp]] have no words of their own.
    form = "[[mcp]]" if key == ".mcp" else f"[{key[1:]}]"
    problem = str(cause or f"it is not a table. Write a line {form}, with its keys below")
    raise InputError(f"{source}: {key[1:]}: {problem}" + "." * (problem[-1] not in ".?"))


def _move(key: object) -> str:
    """Where a key belongs. In TOML a key below a [table] is in it, which is easy to overlook."""
    if key in SpecFile.model_fields and key not in _TABLES:
        return "Move it to the top of the file, above the first [table]."
    homes = (name for name, keys in _TABLES.items() if key in keys)
    return next((f"Move it under [{name}]." for name in homes), "")


_TABLES: dict[str, Collection[str]] = dict.fromkeys(("parameters", "metrics", "mcp"), ())
_TABLES |= {"experiment": ExperimentTable.model_fields, "budget": vars(Budget())}
_TABLES |= {"code": vars(Code()).keys() - {"folder"}}


def _is_misplaced(name: str, value: object) -> bool:
    """Whether this is a key of another table, and not a parameter or metric of the same name."""
    if isinstance(value, list):
        has_tables = any(isinstance(item, Mapping) for item in value)
        return has_tables or name in ("constraints", "related")
    return isinstance(value, str | int | float) and str(value).lower() not in DIRECTIONS


def _may_be_a_range(value: object) -> bool:
    """Other tools write one as (0.1, 0.9), or as (1e-5, 0.1, "log-uniform")."""
    match value:
        case tuple((low, high) | (low, high, str())):
            return is_plain_number(low) and is_plain_number(high)
    return False


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
