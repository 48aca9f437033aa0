"""Turn a spec's file into a `Spec`, and check every file that it names, before anything runs.

`schema.py` checks the keys, and `programs.py` what they point to. This file reads the TOML, and
does all that depends on the parameters, which a table of measurements may have to give.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, suggestion
from ..search import Params, Space
from ..tables.units import is_unit
from ..text import read_text
from .child import plain
from .measured import read_measured
from .metric import Metric
from .programs import check_placeholders
from .spec import TRIAL_PLACEHOLDERS, Experiment, Spec, with_earlier_values

if TYPE_CHECKING:
    from .schema import SpecFile

_MAX_LEVELS_COPIED = 100_000  # a longer range is left as it is, for Space to refuse
MAX_SPEC_BYTES = 1_000_000
MAX_KEY_PARTS = 16  # tomllib's time and memory grow with the square of the parts in a.b.c

_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_KEY_PARTS}}}")
_MAY_HOLD_A_SECRET = re.compile(r"env|header|url|key|token|secret|passw|auth|://", re.IGNORECASE)
_BARE_KEY = re.compile(r"^([ \t]*)([\w-]+)(?=[ \t]*=)", re.MULTILINE)
# What a line that does not parse may contain, and the advice for it. The first match counts.
_SYNTAX_FIXES = (
    (r"[“”‘’＝，：［］｛｝\xa0\u3000]", "Retype its quotes, spaces and punctuation in ASCII"),
    (r"^```", "Remove the lines of backticks"),
    (r"\\", "Write paths with / in place of \\"),
    (r"\b(True|False)\b", "Write true and false in lower case"),
    (r"^[^=\"']*\S +[^=\s][^=]*=", 'Put quotes around a name with spaces: "flow rate" = ...'),
    (r"", 'Write each key once, as key = value, with text in "quotes" and brackets closed'),
)


def load_spec(spec: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read a TOML file, or a dict of the same form whose paths start from the current folder."""
    from .schema import check_spec  # pydantic is slow to import, and a worker has no need of it

    if isinstance(spec, Mapping):
        data, source, folder = spec, "spec", Path.cwd()
    elif isinstance(spec, str | os.PathLike):
        data, source, folder = read_toml(spec), os.fspath(spec), Path(os.path.abspath(spec)).parent
    else:
        raise InputError(f"A spec is the path of a TOML file or a dict, not {type(spec).__name__}.")
    return _meaning(check_spec(data, source, folder), source, folder)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    text = read_text(path, MAX_SPEC_BYTES, confirms=is_unit)
    if long_key := _LONG_DOTTED_KEY.search(text):
        number = text.count("\n", 0, long_key.start()) + 1
        raise InputError(
            f"{path}: line {number} has more than {MAX_KEY_PARTS} names joined by dots. "
            "No key of a spec is that deep: shorten it."
        )
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # TOML wants quotes around a name such as 温度
            return tomllib.loads(_BARE_KEY.sub(r'\1"\2"', text))
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:200] if place else ""
        fix = next(fix for sign, fix in _SYNTAX_FIXES if re.search(sign, line))
        shown = f"\n  {line}\n" if line and not _MAY_HOLD_A_SECRET.search(line) else " "
        raise InputError(f"{path}: is not valid TOML: {error}.{shown}{fix}.") from None


def _meaning(written: "SpecFile", source: str, folder: Path) -> Spec:
    def space_of(parameters: dict[str, Any], rows: list[Params] | None = None) -> Space:
        with _at(source):
            if not parameters:
                raise InputError("parameters: add at least one, such as x = { low = 0, high = 1 }")
            return Space(parameters, written.constraints, rows)

    parameters, metrics = _as_json(written.parameters), written.metrics
    ignore = written.ignore + written.experiment.ignore
    experiment, rows = _experiment(written, source, folder), None
    if experiment and (table := experiment.table):
        declared = space_of(parameters) if parameters else None
        parameters, measured = read_measured(table, parameters, declared, metrics, ignore)
        experiment = replace(experiment, measured=measured)
        rows = list(map((declared or space_of(parameters)).params_of, measured))
    space = Space({}) if written.code else space_of(parameters, rows)
    for name, metric in metrics.items():
        with _at(f"{source}: metrics.{name}"):
            _check_formula(name, metric, space)
    with _at(f"{source}: experiment.command"):
        _check_flags(written.experiment.command, space)
    return Spec(
        source=source,
        objective=written.objective or _default_objective(written),
        hypothesis=written.hypothesis,
        parameters=parameters,
        space=space,
        metrics=metrics,
        budget=written.budget,
        experiment=experiment,
        notes=Path(written.notes) if written.notes else None,
        memory=Path(written.memory) if written.memory else None,
        ignore=ignore,
        start=tuple(_start(written, source, space)),
        tools=written.tools,
        mcp=tuple(written.mcp),
        consult=written.consult,
        early_stop=written.experiment.early_stop,
        code=written.code,
        related={name.replace("\\", "/"): [] for name in written.related},
        folder=folder,
    )


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Put the file and the key before the message of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" + "." * (str(error)[-1] not in ".?")) from None


def _experiment(written: "SpecFile", source: str, folder: Path) -> Experiment | None:
    table, result = written.experiment, written.experiment.result.replace("\\", "/")
    if not table.kinds:
        return None
    templates = [("command", each) for each in table.command[1:]] + [("result", result)]
    for key, text in templates + [(f"env.{name}", each) for name, each in table.env.items()]:
        with _at(f"{source}: experiment.{key}"):
            check_placeholders(text, [*written.parameters, "seed", *TRIAL_PLACEHOLDERS])
    program = table.command, table.function, table.table
    return Experiment(table.kinds[0], folder, table.timeout, *program, result, env=table.env)


def _check_formula(name: str, metric: Metric, space: Space) -> None:
    if metric.formula:
        space.formula(metric.formula)
        if space.within_limits({name: metric}).exhausted([]):
            wanted = metric.limits_in_words() or "a value"
            raise InputError(f"no allowed settings give it {wanted}. Check its formula")


def _check_flags(command: tuple[str, ...], space: Space) -> None:
    for name, parameter in space.parameters.items():
        if parameter.flag and parameter.flag in command:
            problem = f"{parameter.flag} would be passed even where {name} is false"
            raise InputError(f'{problem}. Write only "{{{name}}}", which stands for it')


def _start(written: "SpecFile", source: str, space: Space) -> Iterator[Params]:
    """The trials to run first. `Spec.check_start` says whether they are allowed."""
    names = f"The keys here are {', '.join(space.parameters)}."
    for number, settings in enumerate(written.start, 1):
        for name in settings.keys() - space.parameters.keys():
            fix = suggestion(name, space.parameters, names)
            raise InputError(f"{source}: start[{number}].{name}: unknown key. {fix}")
        with _at(f"{source}: start[{number}]"):
            yield space.read(with_earlier_values(space, _as_json(settings)))


def _default_objective(written: "SpecFile") -> str:
    """It gives no limit or target, as those may change and a campaign's objective does not."""
    aims = " and ".join(
        f"{metric.direction} {name}" if metric.direction else f"bring {name} to its target"
        for name, metric in written.metrics.items()
        if metric.is_objective
    )
    return f"Change the code to {aims}" if written.code else f"Find the settings that {aims}"


def _as_json(value: Any) -> Any:
    """A copy that can be stored. From Python, levels may come as a tuple, range or array."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) <= _MAX_LEVELS_COPIED:
        return [_as_json(item) for item in value]
    return plain(value) if hasattr(value, "tolist") else value
