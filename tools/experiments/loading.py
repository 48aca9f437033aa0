"""Check a spec, and every file that it names, before anything runs."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..search import Space
from .child import plain
from .fields import Section, read_toml, suggestion
from .measured import read_measured
from .spec import PLACEHOLDER, Budget, Experiment, Spec

_TOP_KEYS = ("objective", "hypothesis", "notes", "memory", "constraints", "ignore")
_TABLES = ("parameters", "metrics", "experiment", "budget")
_KINDS = ("command", "function", "table", "manual")
_BUDGET_KEYS = tuple(field.name for field in dataclasses.fields(Budget))
_HOMES = {
    **dict.fromkeys(_TOP_KEYS, "to the top of the file, above the first [table]"),
    **dict.fromkeys((*_KINDS, "timeout"), "under [experiment]"),
    **dict.fromkeys(_BUDGET_KEYS, "under [budget]"),
}
_DIRECTIONS = ("maximize", "minimize")
_SCRIPT = re.compile(r"[^-{][^{]*\.(py|sh|r|jl|js|rb|pl|ps1)", re.IGNORECASE)


def load_spec(spec: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read a TOML file, or a dict of the same form whose paths start from the current folder."""
    if isinstance(spec, Mapping):
        top = Section(spec, "spec", Path.cwd())
    elif isinstance(spec, str | os.PathLike):
        top = Section(read_toml(spec), os.fspath(spec), Path(os.path.abspath(spec)).parent)
    else:
        raise InputError(f"A spec is the path of a TOML file or a dict, not {type(spec).__name__}.")
    top.allow_only((*_TOP_KEYS, *_TABLES), _HOMES)

    metrics = _metrics(top)
    parameters = _parameters(top, metrics)
    budget = _budget(top.section("budget"))
    ignore = top.texts("ignore") + top.section("experiment").texts("ignore")
    experiment = _experiment(top, parameters)
    rows = None
    if experiment and experiment.kind == "table":
        declared = _space(top, parameters) if parameters else None
        parameters, measured = read_measured(
            experiment.table, parameters, declared, metrics, ignore
        )
        experiment = dataclasses.replace(experiment, measured=measured)
        rows = [dict(zip(parameters, key, strict=True)) for key in measured]

    notes, memory = top.text("notes"), top.text("memory")
    return Spec(
        source=top.source,
        objective=top.text("objective") or _default_objective(metrics),
        hypothesis=top.text("hypothesis"),
        parameters=parameters,
        space=_space(top, parameters, rows),
        metrics=metrics,
        budget=budget,
        experiment=experiment,
        notes=top.existing("notes", notes) if notes else None,
        memory=top.locate("memory", memory) if memory else None,
        ignore=ignore,
    )


def _default_objective(metrics: Mapping[str, str]) -> str:
    goals = " and ".join(f"{direction} {name}" for name, direction in metrics.items())
    return f"Find the settings that {goals}"


def _check_name(section: Section, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise section.error(repr(name), "a name must be text. Rename it.")
    if name == "trial":
        raise section.error(name, "this name is kept for the trial's number. Rename it.")
    value = section.data[name]
    # In TOML a key written below a [table] belongs to it, which is easy to overlook.
    if name == "constraints" or (
        name in _HOMES and not isinstance(value, Mapping | list) and value not in _DIRECTIONS
    ):
        raise section.error(name, f"it is in the wrong place. Move it {_HOMES[name]}.")


def _metrics(top: Section) -> dict[str, str]:
    section = top.section("metrics")
    if not section.data:
        raise top.error("metrics", 'none is given. Add [metrics], then yield = "maximize".')
    for name, direction in section.data.items():
        _check_name(section, name)
        if direction not in _DIRECTIONS:
            raise section.wrong(name, '"maximize" or "minimize"')
    return dict(section.data)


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
    if isinstance(value, list | tuple | range) and len(value) <= 100_000:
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


def _budget(section: Section) -> Budget:
    section.allow_only(_BUDGET_KEYS, _HOMES)
    budget = Budget(
        trials=section.number("trials", 1, whole=True) or Budget.trials,
        target=section.number("target"),
        patience=section.number("patience", 1, whole=True),
        iterations=section.number("iterations", 1, whole=True),
        tokens=section.number("tokens", 1, whole=True),
        cost=section.number("cost", 0),
        seconds=section.number("seconds", 0.001),
        input_price=section.number("input_price", 0),
        output_price=section.number("output_price", 0),
        confirm=section.number("confirm", 0, whole=True) or 0,
    )
    prices = (budget.input_price, budget.output_price)
    if None in prices and (budget.cost is not None or any(prices)):
        raise section.error(
            "cost", "it needs both input_price and output_price. Give each for a million tokens."
        )
    return budget


def _experiment(top: Section, parameters: Collection[str]) -> Experiment | None:
    section = top.section("experiment")
    section.allow_only((*_KINDS, "timeout", "ignore"), _HOMES)
    if not isinstance(section.data.get("manual"), bool | None):
        raise section.wrong("manual", "true or false, without quotes")
    kinds = [kind for kind in _KINDS if section.data.get(kind) not in (None, False)]
    if len(kinds) > 1:
        raise top.error("experiment", f"it has {' and '.join(kinds)}. Keep exactly one.")
    timeout = section.number("timeout", 0.001)
    if not kinds:
        return None  # the caller may have a Python function to run
    details: dict[str, Any] = {}
    if "command" in kinds:
        details["command"] = _command(section, parameters)
    elif "function" in kinds:
        details["function"] = _function(section)
    elif "table" in kinds:
        details["table"] = str(section.existing("table", section.text("table")))
        if os.path.isdir(details["table"]):
            raise section.wrong("table", "the path of a CSV file")
    return Experiment(kinds[0], section.folder, timeout, **details)


def _command(section: Section, parameters: Collection[str]) -> tuple[str, ...]:
    command = section.data["command"]
    if isinstance(command, list) and len(command) == 1 and " " in str(command[0]):
        is_file = os.path.exists(section.locate("command", str(command[0])))
        command = command if is_file else str(command[0])  # a whole command line in one item
    if isinstance(command, str):
        as_list = json.dumps(_words(command) or ["python", "run.py"], ensure_ascii=False)
        raise section.wrong("command", f"a list, as it runs without a shell: {as_list}")
    if not isinstance(command, list | tuple) or not command:
        raise section.wrong("command", 'a list such as ["python", "run.py"]')
    if not all(isinstance(item, str | int | float | os.PathLike) for item in command):
        raise section.wrong("command", "each argument as text in quotes")
    program, *arguments = map(str, command)
    for argument in arguments:
        _check_placeholders(section, argument, [*parameters, "seed"])
    at = 1 if arguments[:1] in (["-u"], ["run"]) else 0  # python -u train.py, uv run train.py
    if arguments[at:] and _SCRIPT.fullmatch(arguments[at]):
        arguments[at] = arguments[at].replace("\\", "/")
        section.existing("command", arguments[at])
    return (_program(section, program), *arguments)


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def _check_placeholders(section: Section, argument: str, names: list[str]) -> None:
    if re.search(r"[\s\"'($]", PLACEHOLDER.sub("", argument)):
        return  # inline code or JSON, whose braces are its own
    for match in PLACEHOLDER.finditer(argument):
        name = match["name"]
        if name and name not in names and re.fullmatch(r"[^\W\d]\w*(:[.\d]*[dfeg])?", name):
            fix = suggestion(name, names, f"Use one of {', '.join(names)}.")
            raise section.error(
                "command", f"{match[0]} is not a parameter. {fix} For braces write {{{match[0]}}}."
            )


def _program(section: Section, program: str) -> str:
    if PLACEHOLDER.search(program):
        return program
    if re.search(r"[/\\]", program):
        path = section.existing("command", program)
        if not shutil.which(path):
            raise section.error(
                "command", f"{program} is not executable. Put its interpreter first, or chmod +x."
            )
        return str(path)
    if shutil.which(program):
        return program
    if program in ("python", "python3"):  # many systems have only one of the two names
        return sys.executable
    local = os.path.isfile(section.locate("command", program))
    fix = (
        f"Write ./{program} for the file beside the spec"
        if local
        else "Install it, or give its path"
    )
    raise section.error("command", f"the program {program!r} is not on the PATH. {fix}.")


def _function(section: Section) -> str:
    """Check that the function is there, without running any of the user's code."""
    location, _, name = section.text("function").rpartition(":")
    is_module = all(part.isidentifier() for part in location.split("."))
    if not name.isidentifier() or not (is_module or location.endswith(".py")):
        raise section.wrong("function", 'a file and a name, such as "lab.py:run"')
    if not location.endswith(".py"):
        package = location.partition(".")[0]
        beside = PathFinder.find_spec(package, [str(section.folder)])
        if package == "__main__" or not (beside or package in sys.modules or find_spec(package)):
            raise section.error("function", f"there is no module {package}. Install it.")
        if os.path.isfile(section.folder / f"{location}.py"):
            _check_defines(section, f"{location}.py", name)
        return f"{location}:{name}"
    return f"{_check_defines(section, location, name)}:{name}"


def _check_defines(section: Section, location: str, name: str) -> Path:
    path = section.existing("function", location)
    try:
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        raise section.error("function", f"{location} does not load: {error}. Fix it.") from None
    if name not in code.co_names and ("*",) not in code.co_consts:  # `import *` may bring it
        fix = suggestion(name, code.co_names, f"Add def {name}(params) to it.")
        raise section.error("function", f"{location} does not define {name}. {fix}")
    return path
