"""Turn a spec's file into a `Spec`, and check every file that it names, before anything runs.

`schema.py` checks the keys and their values, and `programs.py` what they point to.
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
from .programs import SpecFolder, check_placeholders
from .spec import TRIAL_PLACEHOLDERS, Allow, Code, Experiment, McpServer, Spec, with_earlier_values

if TYPE_CHECKING:
    from .schema import MetricTable, SpecFile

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
        return _Loader(check_spec(spec, "spec"), "spec", Path.cwd()).spec()
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A spec is the path of a TOML file or a dict, not {type(spec).__name__}.")
    source, folder = os.fspath(spec), Path(os.path.abspath(spec)).parent
    return _Loader(check_spec(read_toml(spec), source), source, folder).spec()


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


class _Loader:
    """Gives the checked keys their meaning. A code experiment's paths must hold in a copy too."""

    def __init__(self, written: "SpecFile", source: str, folder: Path) -> None:
        self.written, self.source, code = written, source, written.code
        self.folder = SpecFolder(folder, bool(code), has_build=bool(code and code.build))

    def spec(self) -> Spec:
        written, folder = self.written, self.folder
        metrics = {name: self._metric(name, table) for name, table in written.metrics.items()}
        parameters = _as_json(written.parameters)
        ignore = written.ignore + written.experiment.ignore
        code, experiment, rows = self._code(), self._experiment(), None
        if experiment and experiment.table:
            declared = self._space(parameters) if parameters else None
            parameters, measured = read_measured(
                experiment.table, parameters, declared, metrics, ignore
            )
            experiment = replace(experiment, measured=measured)
            rows = list(map((declared or self._space(parameters)).params_of, measured))
        space = Space({}) if code else self._space(parameters, rows)
        self._check_formulas(space, metrics)
        self._check_flags(space, experiment.command if experiment else ())
        with self._at("notes"):
            notes = folder.existing(written.notes) if written.notes else None
        with self._at("memory"):
            memory = folder.locate(written.memory) if written.memory else None
        with self._at("tools"):
            tools = tuple(map(SpecFolder(folder.path).function, written.tools))
        return Spec(
            source=self.source,
            objective=written.objective or _default_objective(metrics, code),
            hypothesis=written.hypothesis,
            parameters=parameters,
            space=space,
            metrics=metrics,
            budget=written.budget,
            experiment=experiment,
            notes=notes,
            memory=memory,
            ignore=ignore,
            start=tuple(self._start(space)),
            tools=tools,
            mcp=tuple(self._servers()),
            consult=written.consult,
            early_stop=written.experiment.early_stop,
            code=code,
            related={name.replace("\\", "/"): [] for name in written.related},
            folder=folder.path,
        )

    @contextmanager
    def _at(self, key: str = "") -> Iterator[None]:
        """Put the file and the key before the message of an error."""
        try:
            yield
        except InputError as error:
            parts = filter(None, (self.source, key, str(error)))
            raise InputError(": ".join(parts) + "." * (str(error)[-1] not in ".?")) from None

    def _metric(self, name: str, table: "MetricTable") -> Metric:
        with self._at(f"metrics.{name}"):
            metric = Metric(table.goal, **{key: each for key, each in table if key != "goal"})
            metric.check_limits()
        return metric

    def _check_formulas(self, space: Space, metrics: Mapping[str, Metric]) -> None:
        for name, metric in metrics.items():
            with self._at(f"metrics.{name}"):
                if metric.formula:
                    space.formula(metric.formula)
                    if space.within_limits({name: metric}).exhausted([]):
                        wanted = metric.limits_in_words() or "a value"
                        raise InputError(f"no allowed settings give it {wanted}. Check its formula")

    def _check_flags(self, space: Space, command: tuple[str, ...]) -> None:
        for name, parameter in space.parameters.items():
            if parameter.flag and parameter.flag in command:
                with self._at("experiment.command"):
                    problem = f"{parameter.flag} would be passed even where {name} is false"
                    raise InputError(f'{problem}. Write only "{{{name}}}", which stands for it')

    def _space(self, parameters: dict[str, Any], rows: list[dict[str, Any]] | None = None) -> Space:
        with self._at():
            if not parameters:
                raise InputError("parameters: add at least one, such as x = { low = 0, high = 1 }")
            return Space(parameters, self.written.constraints, rows)

    def _start(self, space: Space) -> Iterator[Params]:
        """The trials to run first. `Spec.check_start` says whether they are allowed."""
        names = f"The keys here are {', '.join(space.parameters)}."
        for number, settings in enumerate(self.written.start, 1):
            for name in settings.keys() - space.parameters.keys():
                with self._at(f"start[{number}].{name}"):
                    raise InputError(f"unknown key. {suggestion(name, space.parameters, names)}")
            with self._at(f"start[{number}]"):
                yield space.read(with_earlier_values(space, _as_json(settings)))

    def _experiment(self) -> Experiment | None:
        table, folder = self.written.experiment, self.folder
        if not table.kinds:
            return None
        kind, result = table.kinds[0], table.result.replace("\\", "/")
        program = {}
        if not table.manual:
            with self._at(f"experiment.{kind}"):  # the folder has a method for each kind
                program[kind] = getattr(folder, kind)(getattr(table, kind))
        experiment = Experiment(
            kind, folder.path, table.timeout, env=table.env, result=result, **program
        )
        templates = [("command", each) for each in experiment.command[1:]] + [("result", result)]
        for key, text in templates + [(f"env.{name}", each) for name, each in table.env.items()]:
            with self._at(f"experiment.{key}"):
                check_placeholders(text, [*self.written.parameters, "seed", *TRIAL_PLACEHOLDERS])
        return experiment

    def _servers(self) -> Iterator[McpServer]:
        folder = SpecFolder(self.folder.path)
        for number, table in enumerate(self.written.mcp, 1):
            with self._at(f"mcp[{number}].command"):
                command = () if table.url else folder.command(table.command, may_be_secret=True)
            yield McpServer(folder.path, command, table.url, table.env, table.headers)

    def _code(self) -> Code | None:
        if self.written.code is None:
            return None
        fields: dict[str, Any] = vars(self.written.code) | {"folder": self.folder.path}
        for key in ("build", "check", "holdout", "profile"):
            with self._at(f"code.{key}"):
                if not isinstance(fields[key], tuple):  # only the default is one
                    fields[key] = self.folder.command(fields[key])
        for key in ("files", "context"):
            with self._at(f"code.{key}"):
                fields[key] = tuple(map(self.folder.project_files, fields[key]))
        allowed = dict(vars(fields.pop("allow")))
        for key in ("read", "write"):
            with self._at(f"code.allow.{key}"):
                allowed[key] = tuple(os.path.abspath(self.folder.locate(x)) for x in allowed[key])
        return Code(allow=Allow(**allowed), **fields)


def _default_objective(metrics: Mapping[str, Metric], code: Code | None) -> str:
    """It gives no limit or target, as those may change and a campaign's objective does not."""
    aims = " and ".join(
        f"{metric.direction} {name}" if metric.direction else f"bring {name} to its target"
        for name, metric in metrics.items()
        if metric.is_objective
    )
    return f"Change the code to {aims}" if code else f"Find the settings that {aims}"


def _as_json(value: Any) -> Any:
    """A copy that can be stored. From Python, levels may come as a tuple, range or array."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) <= _MAX_LEVELS_COPIED:
        return [_as_json(item) for item in value]
    return plain(value) if hasattr(value, "tolist") else value
