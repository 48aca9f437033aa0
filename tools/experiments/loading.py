"""Check a spec, and every file that it names, before anything runs."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlsplit

from ..errors import InputError
from ..search import Params, Space
from .child import plain
from .fields import Section, read_toml
from .measured import read_measured
from .metric import GOALS, Metric, read_metric
from .programs import check_placeholders, read_command, read_function
from .spec import (
    TRIAL_PLACEHOLDERS,
    Budget,
    Code,
    Experiment,
    McpServer,
    NoParameters,
    Spec,
    with_earlier_values,
)

_TOP_KEYS = (
    *("objective", "hypothesis", "notes", "memory", "constraints", "ignore"),
    *("start", "tools", "consult"),
)
_TABLES = ("parameters", "metrics", "experiment", "budget", "mcp", "code")
_KINDS = ("command", "function", "table", "manual")
_EXPERIMENT_KEYS = (*_KINDS, "result", "timeout", "env", "early_stop")
_BUDGET_KEYS = tuple(field.name for field in dataclasses.fields(Budget))
_CODE_KEYS = ("files", "context", "check", "holdout", "unattended")
# Where each key belongs. In TOML a key written below a [table] is in it, which is easy to overlook.
_HOMES = {
    **dict.fromkeys(_TOP_KEYS, "to the top of the file, above the first [table]"),
    **dict.fromkeys(_EXPERIMENT_KEYS, "under [experiment]"),
    **dict.fromkeys(_BUDGET_KEYS, "under [budget]"),
    **dict.fromkeys(_CODE_KEYS, "under [code]"),
}
_MAX_LEVELS_COPIED = 100_000  # a longer range is left as it is, for Space to refuse


def load_spec(spec: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read a TOML file, or a dict of the same form whose paths start from the current folder."""
    if isinstance(spec, Mapping):
        top = Section(spec, "spec", Path.cwd())
    elif isinstance(spec, str | os.PathLike):
        top = Section(read_toml(spec), os.fspath(spec), Path(os.path.abspath(spec)).parent)
    else:
        raise InputError(f"A spec is the path of a TOML file or a dict, not {type(spec).__name__}.")
    top.allow_only((*_TOP_KEYS, *_TABLES), _HOMES)

    details = _metrics(top)
    metrics = {name: metric.nearest_direction for name, metric in details.items()}
    parameters = _parameters(top, metrics)
    budget = _budget(top.section("budget"))
    ignore = top.texts("ignore") + top.section("experiment").texts("ignore")
    code = _code(top)
    experiment = _experiment(top, parameters, in_a_copy=code is not None)
    rows = None
    if experiment and experiment.kind == "table":
        declared = _space(top, parameters) if parameters else None
        parameters, measured = read_measured(
            experiment.table, parameters, declared, details, ignore
        )
        experiment = dataclasses.replace(experiment, measured=measured)
        rows = [dict(zip(parameters, key, strict=True)) for key in measured]
    early_stop = top.section("experiment").flag("early_stop")
    if early_stop and sum(metric.is_objective for metric in details.values()) > 1:
        problem = "it follows one metric, and several have a goal. Turn the others into limits."
        raise top.error("experiment.early_stop", problem)
    space = NoParameters() if code else _space(top, parameters, rows)

    notes, memory = top.text("notes"), top.text("memory")
    return Spec(
        source=top.source,
        objective=top.text("objective") or _default_objective(details, code),
        hypothesis=top.text("hypothesis"),
        parameters=parameters,
        space=space,
        metrics=metrics,
        budget=budget,
        experiment=experiment,
        notes=top.existing("notes", notes) if notes else None,
        memory=top.locate("memory", memory) if memory else None,
        ignore=ignore,
        metric_details=details,
        start=tuple(_start(each, space) for each in top.sections("start", "[{ x = 1 }]")),
        tools=tuple(read_function(top, "tools", text) for text in top.texts("tools")),
        mcp=tuple(map(_mcp_server, top.sections("mcp", "[[mcp]], with its keys below"))),
        consult=top.choice("consult", ("auto", "always")) or Spec.consult,
        early_stop=early_stop,
        code=code,
        folder=top.folder,
    )


def _default_objective(metrics: Mapping[str, Metric], code: Code | None) -> str:
    """It gives no limit or target, as those may change and a campaign's objective does not."""
    aims = " and ".join(
        f"{metric.direction} {name}" if metric.direction else f"bring {name} to its target"
        for name, metric in metrics.items()
        if metric.is_objective
    )
    return f"Change the code to {aims}" if code else f"Find the settings that {aims}"


def _check_name(section: Section, name: object) -> None:
    """Check the name of a parameter or a metric."""
    if not isinstance(name, str) or not name.strip():
        raise section.error(repr(name), "a name must be text. Rename it.")
    if name == "trial":
        raise section.error(name, "this name is kept for the trial's number. Rename it.")
    if name in _HOMES and _is_misplaced(name, section.data[name]):
        raise section.error(name, f"it is in the wrong place. Move it {_HOMES[name]}.")


def _is_misplaced(name: str, value: object) -> bool:
    """Whether this is a key of another table, and not a parameter or metric of the same name."""
    if isinstance(value, list):
        return name == "constraints" or any(isinstance(item, Mapping) for item in value)
    return isinstance(value, str | int | float) and value not in GOALS


def _metrics(top: Section) -> dict[str, Metric]:
    section = top.section("metrics")
    if not section.data:
        raise top.error("metrics", 'none is given. Add [metrics], then yield = "maximize".')
    for name in section.data:
        _check_name(section, name)
    metrics = {name: read_metric(section, name) for name in section.data}
    if not any(metric.is_objective for metric in metrics.values()):
        raise top.error("metrics", "there are only limits. Give one metric a goal or a target.")
    return metrics


def _parameters(top: Section, metrics: Collection[str]) -> dict[str, Any]:
    section = top.section("parameters")
    for name in section.data:
        _check_name(section, name)
        if name in metrics:
            raise section.error(name, "a metric has the same name. Rename one of them.")
    return {name: _as_json(value) for name, value in section.data.items()}


def _as_json(value: Any) -> Any:
    """A copy that can be stored. From Python, levels may come as a tuple, range or array."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) <= _MAX_LEVELS_COPIED:
        return [_as_json(item) for item in value]
    return plain(value) if hasattr(value, "tolist") else value


def _space(
    top: Section, parameters: Mapping[str, Any], rows: list[dict[str, Any]] | None = None
) -> Space:
    constraints = top.texts("constraints")
    try:
        return Space(parameters, constraints, rows)
    except InputError as error:
        raise InputError(f"{top.source}: {error}.") from None


def _start(section: Section, space: Space) -> Params:
    """One of the trials to run first. `Spec.check_start` says whether it is allowed."""
    section.allow_only(space.parameters)
    try:
        return space.read(with_earlier_values(space, _as_json(section.data)))
    except InputError as error:
        raise InputError(f"{section.source}: {section.prefix[:-1]}: {error}.") from None


def _budget(section: Section) -> Budget:
    section.allow_only(_BUDGET_KEYS, _HOMES)
    given = {
        "trials": section.number("trials", 1, whole=True),
        "target": section.number("target"),
        "patience": section.number("patience", 1, whole=True),
        "iterations": section.number("iterations", 1, whole=True),
        "tokens": section.number("tokens", 1, whole=True),
        "cost": section.number("cost", 0),
        "seconds": section.number("seconds", 0.001),
        "input_price": section.number("input_price", 0),
        "cached_input_price": section.number("cached_input_price", 0),
        "output_price": section.number("output_price", 0),
        "confirm": section.number("confirm", 0, whole=True),
        "outage": section.number("outage", 0),
    }
    budget = Budget(**{key: value for key, value in given.items() if value is not None})
    prices = (budget.input_price, budget.output_price)
    if None in prices and (budget.cost is not None or any(prices) or budget.cached_input_price):
        raise section.error(
            "cost", "it needs both input_price and output_price. Give each for a million tokens."
        )
    return budget


def _experiment(top: Section, parameters: Collection[str], in_a_copy: bool) -> Experiment | None:
    """[experiment], or None if it names nothing to run: the caller may have a Python function."""
    section = top.section("experiment")
    section.allow_only((*_EXPERIMENT_KEYS, "ignore"), _HOMES)
    section.flag("manual")
    kinds = [kind for kind in _KINDS if section.data.get(kind) not in (None, False)]
    if len(kinds) > 1:
        raise top.error("experiment", f"it has {' and '.join(kinds)}. Keep exactly one.")
    kind = kinds[0] if kinds else None
    timeout, env = section.number("timeout", 0.001), section.secrets("env")
    starts_a_process = kind in ("command", "function")
    if in_a_copy and not starts_a_process:
        raise top.error("experiment", "[code] needs a program to measure it. Add a command.")
    if env and not starts_a_process:
        raise section.error("env", "it needs a command or a function in the spec. Add one.")
    if section.flag("early_stop") and kind in ("table", "manual"):
        raise section.error("early_stop", f"a {kind} experiment cannot be stopped. Remove it.")
    if section.text("result") and kind != "command":
        raise section.error("result", "it is a file that a command writes. Add the command.")
    if kind is None:
        return None

    placeholders = [*parameters, "seed", *TRIAL_PLACEHOLDERS]
    for name, value in env.items():
        check_placeholders(section, f"env.{name}", value, placeholders)
    details: dict[str, Any] = {}
    if kind == "command":
        details["command"] = read_command(section, kind, relative=in_a_copy)
        for argument in details["command"][1:]:
            check_placeholders(section, kind, argument, placeholders)
        details["result"] = section.text("result").replace("\\", "/")
        check_placeholders(section, "result", details["result"], placeholders)
    elif kind == "function":
        details["function"] = read_function(section, kind, section.text(kind), relative=in_a_copy)
    elif kind == "table":
        details["table"] = str(section.existing(kind, section.text(kind)))
        if os.path.isdir(details["table"]):
            raise section.wrong(kind, "the path of a CSV file")
    return Experiment(kind, section.folder, timeout, env=env, **details)


def _mcp_server(section: Section) -> McpServer:
    section.allow_only(("command", "env", "url", "headers"), _HOMES)
    url, env, headers = section.text("url"), section.secrets("env"), section.secrets("headers")
    if bool(url) == (section.data.get("command") is not None):
        raise section.error("command", "a server has a command or a url. Give exactly one.")
    if not url:
        if headers:
            raise section.error("headers", "they go with a url. A command takes env.")
        return McpServer(
            section.folder, command=read_command(section, "command", secret=True), env=env
        )
    if env:
        raise section.error("env", "it goes with a command. A url takes headers.")
    if not _is_web_address(url):
        raise section.error("url", "it is no web address. Write one such as https://host/mcp.")
    return McpServer(section.folder, url=url, headers=headers)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _code(top: Section) -> Code | None:
    if top.data.get("code") is None:
        return None
    section = top.section("code")
    section.allow_only(_CODE_KEYS, _HOMES)
    for key in ("parameters", "constraints", "start"):
        if top.data.get(key):
            raise top.error(key, "a spec with [code] has no parameters. Remove one of the two.")
    if not section.texts("files"):
        raise section.error("files", 'none is given. List what may change: files = ["main.py"].')
    check, holdout = (
        () if section.data.get(key) is None else read_command(section, key, relative=True)
        for key in ("check", "holdout")
    )
    files, context = (
        tuple(_project_files(section, key, text) for text in section.texts(key))
        for key in ("files", "context")
    )
    return Code(section.folder, files, context, check, holdout, section.flag("unattended"))


def _project_files(section: Section, key: str, text: str) -> str:
    """Check that a path or glob names files inside the project, and spell it with / alone."""
    pattern = PureWindowsPath(text)  # which reads both / and \
    path = section.locate(key, text)
    inside = Path(os.path.realpath(path)).is_relative_to(section.folder.resolve())
    if pattern.anchor or ".." in pattern.parts or not inside:
        raise section.error(key, f"{text} is outside the project. Move it to the spec's folder.")
    if os.path.isdir(path):
        raise section.error(key, f"{text!r} is a folder. Name its files, as in src/*.py.")
    if not any(sign in text for sign in "*?["):
        section.existing(key, text)
    try:
        if os.path.isfile(path) or any(
            map(os.path.isfile, section.folder.glob(pattern.as_posix()))
        ):
            return pattern.as_posix()
    except (OSError, ValueError) as error:
        raise section.error(key, f"{text}: {error}. Correct it.") from None
    raise section.error(key, f"no file matches {text}. Paths start from the spec's folder.")
