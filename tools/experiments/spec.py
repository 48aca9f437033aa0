"""A checked experiment spec, and the JSON form in which a campaign keeps it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from ..errors import InputError
from ..search import Params, Space, Value
from .metric import Metric, first_reported, reported
from .redaction import hide, hide_variables

SPEC_VERSION = 3
_NOT_STORED = ("space", "measured", "env", "headers")

# {name} in a command's argument or a value of env; {{name}} stands for the text "{name}".
PLACEHOLDER = re.compile(r"\{(?P<escaped>\{\w+\})\}|\{(?P<name>[^{}]+)\}")
# What a trial knows of itself. A parameter of the same name comes first.
TRIAL_PLACEHOLDERS = ("trial", "dir", "worker")


def is_inline_code(argument: str) -> bool:
    """Whether a command's argument is a piece of code or JSON, which has braces of its own."""
    return bool(re.search(r"[\s\"'($]", PLACEHOLDER.sub("", argument)))


def with_earlier_values(space: Space, params: Mapping[str, Any]) -> dict[str, Any]:
    """Settings written before some parameters joined, completed with the `was` of each."""
    earlier = {name: each.was for name, each in space.parameters.items() if each.has_was}
    return earlier | dict(params)


@dataclass(frozen=True)
class Budget:
    """When a campaign stops."""

    trials: int = 20
    target: float | None = None  # of the main metric
    patience: int | None = None
    iterations: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    input_price: float | None = None  # for a million tokens
    cached_input_price: float | None = None  # of those read from a cache; else `input_price`
    output_price: float | None = None
    confirm: int = 0  # replicates of the winner
    outage: float = 1800  # seconds to wait for an endpoint that has gone down


@dataclass(frozen=True)
class Experiment:
    """How one trial is run."""

    kind: str  # "command", "function", "table" or "manual": the key that the spec gave
    folder: Path  # where it runs
    timeout: float | None = None
    command: tuple[str, ...] = ()
    function: str = ""  # "/path/lab.py:run" or "package.module:run"
    table: str = ""
    result: str = ""  # a file to read in place of the command's output; it may have placeholders
    # The table's mean results and observations, by the values of the parameters. Never stored.
    measured: Mapping[tuple[Value, ...], dict[str, Any]] = field(
        default_factory=dict, repr=False, compare=False
    )
    # Variables to add to a trial's environment. They may be secrets, so they are never stored.
    env: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class McpServer:
    """A server whose tools the model may call: a command to start, or a URL."""

    folder: Path  # where the command runs
    command: tuple[str, ...] = ()
    url: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)

    def without_secrets(self) -> "McpServer":
        """Only the program or the host. A key may be anywhere else, even in a path or argument."""
        url = urlsplit(self.url)
        host = self.url and f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        return McpServer(self.folder, self.command[:1], host)

    def __repr__(self) -> str:
        public = self.without_secrets()
        return f"McpServer({public.url or public.command[0]!r})"


@dataclass(frozen=True)
class Allow:
    """What a spec opens in the sandbox of a code experiment."""

    read: tuple[str, ...] = ()  # absolute paths
    write: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # names of variables, whose values are then secrets
    network: bool = False


@dataclass(frozen=True)
class Code:
    """The [code] table: the files that the model improves, in place of parameters.

    Paths here, and in such a spec's experiment, are relative to `folder`, so that they hold in a
    copy of the project too.
    """

    folder: Path = Path()  # the project
    files: tuple[str, ...] = ()  # paths or globs that the model may change
    context: tuple[str, ...] = ()  # paths or globs that it is only shown
    check: tuple[str, ...] = ()  # a command that must pass before a trial is measured
    holdout: tuple[str, ...] = ()  # a command whose result the model never sees
    unattended: bool = False  # otherwise a person approves each edit
    build: tuple[str, ...] = ()  # a command that runs once for each version, before all others
    profile: tuple[str, ...] = ()  # a command for each new best, whose output the model sees
    sandbox: bool = True
    allow: Allow = Allow()


class RelatedRow(TypedDict):
    """One result of a similar problem. It may lack some parameters and metrics."""

    params: Params
    metrics: dict[str, float]


@dataclass(frozen=True)
class Spec:
    """What to vary, what to measure, how to run a trial and when to stop. See `load_spec`."""

    source: str  # the file, for messages
    objective: str
    hypothesis: str
    parameters: Mapping[str, Any]  # as written; `space` is their meaning
    space: Space = field(repr=False, compare=False)
    metrics: Mapping[str, Metric]
    budget: Budget
    experiment: Experiment | None
    notes: Path | None
    memory: Path | None
    ignore: tuple[str, ...]
    start: tuple[Params, ...] = ()  # settings to run first, such as a baseline
    tools: tuple[str, ...] = ()  # functions, named as in `Experiment.function`
    mcp: tuple[McpServer, ...] = field(default=(), compare=False)
    consult: str = "auto"  # or "always": ask the model for every trial
    early_stop: bool = False  # of [experiment]; it also holds for a function given to `optimize`
    code: Code | None = None
    # Each source's rows, by its path as written. They are empty until a campaign has read them.
    related: Mapping[str, list[RelatedRow]] = field(default_factory=dict, repr=False)
    folder: Path = field(default_factory=Path, compare=False)  # where the spec's paths start

    @property
    def manual(self) -> bool:
        return self.experiment is not None and self.experiment.kind == "manual"

    @property
    def objectives(self) -> list[str]:
        """The metrics that have a goal or a target. The first decides what "best" means."""
        return [name for name, metric in self.metrics.items() if metric.is_objective]

    @property
    def reported(self) -> dict[str, Metric]:
        """The metrics that have no formula."""
        return reported(self.metrics)

    @property
    def optional(self) -> list[str]:
        """The metrics that an automatic trial may report as None: all but the first objective."""
        return [] if self.code else [n for n in self.reported if n != first_reported(self.metrics)]

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter and metric, or ""."""
        units = {name: each.unit for name, each in self.space.parameters.items()}
        return units | {name: metric.unit for name, metric in self.metrics.items()}

    @property
    def headings(self) -> dict[str, str]:
        """The heading under which we write each parameter and metric, such as "time (min)"."""
        return {
            name: f"{name} ({unit})" if unit and not name.endswith(f"({unit})") else name
            for name, unit in self.units.items()
        }

    @property
    def public_names(self) -> list[str]:
        """The metrics and the levels, which are no secrets even where `env` has them as values."""
        lists = (
            each.get("levels") if isinstance(each, Mapping) else each
            for each in self.parameters.values()
        )
        return [*self.metrics, *(str(x) for each in lists if isinstance(each, list) for x in each)]

    def hide_secrets(self, model_keys: Iterable[str]) -> None:
        """Keep these keys, and our variables and headers, out of all that is stored or sent."""
        for key in model_keys:
            hide("key", key)
        hide_variables(self.experiment.env if self.experiment else {}, self.public_names)
        for server in self.mcp:
            url = {"url": server.url} if server.url != server.without_secrets().url else {}
            hide_variables({**server.env, **server.headers, **url}, self.public_names)

    def broken_limits(self, results: Mapping[str, float]) -> list[str]:
        """The metrics whose limits these results do not meet."""
        goals = self.metrics.items()
        return [name for name, goal in goals if name in results and not goal.allows(results[name])]

    def check_start(self, old: "Spec | None") -> None:
        """Refuse settings in `start` that are not allowed, unless the `old` spec had them too.

        So a baseline stays the baseline when later bounds or constraints rule it out.
        """
        known = [self.space.key(params) for params in old.start] if old else []
        for number, params in enumerate(self.start, 1):
            if self.space.key(params) in known:
                continue
            try:
                rounded = self.space.clean(params)
                if off_grid := [name for name in params if params[name] != rounded.get(name)]:
                    allowed = self.space.parameters[off_grid[0]].describe()
                    raise InputError(f"{off_grid[0]}: it is between steps; give {allowed}")
            except InputError as error:
                raise InputError(f"{self.source}: start[{number}]: {error}.") from None

    def check_continues(self, old: "Spec") -> None:
        """Refuse, by name, a change after which the trials made under `old` would mean nothing."""
        if (self.code is None) != (old.code is None):
            raise self._changed("code", "it was added" if self.code else "it was removed")
        try:
            self.space.check_continues(old.space)
        except InputError as error:
            raise InputError(f"{self.source}: {error}.") from None
        if self.code and (added := self.metrics.keys() - old.metrics.keys()):
            raise self._changed(f"metrics.{min(added)}", "it was added")
        for name, before in old.metrics.items():
            if (now := self.metrics.get(name)) is None:
                raise self._changed(f"metrics.{name}", "it was removed")
            if bool(before.formula) != bool(now.formula):
                change = "it was measured" if now.formula else "it had a formula"
                raise self._changed(f"metrics.{name}", change)
            if before.direction and now.direction and before.direction != now.direction:
                change = f"it was {before.direction} and is now {now.direction}"
                raise self._changed(f"metrics.{name}", change)
            if before.unit and now.unit and before.unit != now.unit:
                change = f"its unit changed from {before.unit} to {now.unit}"
                raise self._changed(f"metrics.{name}", change)

    def _changed(self, key: str, change: str) -> InputError:
        return InputError(f"{self.source}: {key}: {change}. Undo that, or start a new campaign.")

    def to_json(self) -> dict[str, Any]:
        """The stored form. It leaves out a table's rows, and whatever may hold a secret."""
        stored: dict[str, Any] = _to_json(
            replace(self, mcp=tuple(each.without_secrets() for each in self.mcp))
        )
        constraints = [constraint.text for constraint in self.space.constraints]
        return {"version": SPEC_VERSION, **stored, "constraints": constraints}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spec":
        """A spec for reading a campaign, not for running it: it has only what `to_json` keeps.

        A key that an earlier version lacks has its default.
        """
        given = {key: _from_json(key, value) for key, value in data.items()}
        if (version := given.pop("version")) > SPEC_VERSION:
            raise InputError(
                f"The campaign's spec has format version {version}, and this steploop "
                f"reads up to {SPEC_VERSION}. Upgrade steploop."
            )
        # Version 1 had only each metric's direction, and version 2 kept the rest beside it.
        metrics = given.pop("metric_details", data["metrics"]).items()
        given["metrics"] = {name: Metric(x) if version == 1 else Metric(**x) for name, x in metrics}
        space = Space(data["parameters"], given.pop("constraints"))
        return cls(space=space, **given)


_PARTS: dict[str, type] = {"budget": Budget, "experiment": Experiment, "mcp": McpServer}
_PARTS |= {"code": Code, "allow": Allow}


def _to_json(value: Any) -> Any:
    """A part of a spec as JSON data, with paths as text and tuples as lists."""
    if is_dataclass(value):
        return {key: _to_json(each) for key, each in vars(value).items() if key not in _NOT_STORED}
    if isinstance(value, Mapping):
        return {key: _to_json(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [_to_json(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def _from_json(key: str, value: Any) -> Any:
    """Undo `_to_json` for what is stored under `key`."""
    if isinstance(value, list):
        return tuple(_from_json(key, each) for each in value)
    if isinstance(value, Mapping) and key in _PARTS:
        return _PARTS[key](**{name: _from_json(name, each) for name, each in value.items()})
    return Path(value) if value and key in ("folder", "notes", "memory") else value
