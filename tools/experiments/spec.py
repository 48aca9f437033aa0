"""A checked experiment spec, and the JSON form in which a campaign keeps it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..search import Space, Value

SPEC_VERSION = 1

# {name} in a command's argument; {{name}} stands for the text "{name}".
PLACEHOLDER = re.compile(r"\{(?P<escaped>\{\w+\})\}|\{(?P<name>[^{}]+)\}")


@dataclass(frozen=True)
class Budget:
    trials: int = 20
    target: float | None = None  # of the first metric
    patience: int | None = None
    iterations: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    input_price: float | None = None  # for a million tokens
    output_price: float | None = None
    confirm: int = 0  # replicates of the winner


@dataclass(frozen=True)
class Experiment:
    kind: str  # "command", "function", "table" or "manual": the key that the spec gave
    folder: Path  # where it runs
    timeout: float | None = None
    command: tuple[str, ...] = ()
    function: str = ""  # "/path/lab.py:run" or "package.module:run"
    table: str = ""
    # The table's mean results and observations, by the values of the parameters. Never stored.
    measured: Mapping[tuple[Value, ...], dict[str, Any]] = field(
        default_factory=dict, repr=False, compare=False
    )


@dataclass(frozen=True)
class Spec:
    """Made by `load_spec`, or by `from_json`."""

    source: str  # the file, for messages
    objective: str
    hypothesis: str
    parameters: Mapping[str, Any]  # as written; `space` is their meaning
    space: Space = field(repr=False, compare=False)
    metrics: Mapping[str, str]
    budget: Budget
    experiment: Experiment | None
    notes: Path | None
    memory: Path | None
    ignore: tuple[str, ...]

    @property
    def manual(self) -> bool:
        return self.experiment is not None and self.experiment.kind == "manual"

    def check_continues(self, old: "Spec") -> None:
        """Refuse, by name, a change after which the trials made under `old` would mean nothing."""
        try:
            self.space.check_continues(old.space)
        except InputError as error:
            raise InputError(f"{self.source}: {error}.") from None
        for name in {**old.metrics, **self.metrics}:
            before, now = (spec.metrics.get(name, "not a metric") for spec in (old, self))
            if before != now:
                raise InputError(
                    f"{self.source}: metrics.{name}: it was {before} and is now {now}. "
                    "Undo that, or start a new campaign."
                )

    def to_json(self) -> dict[str, Any]:
        experiment = self.experiment
        return {
            "version": SPEC_VERSION,
            "source": self.source,
            "objective": self.objective,
            "hypothesis": self.hypothesis,
            "parameters": dict(self.parameters),
            "constraints": [constraint.text for constraint in self.space.constraints],
            "metrics": dict(self.metrics),
            "budget": asdict(self.budget),
            "experiment": experiment and _experiment_to_json(experiment),
            "notes": self.notes and str(self.notes),
            "memory": self.memory and str(self.memory),
            "ignore": list(self.ignore),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spec":
        """A spec for reading a campaign: it opens no file, so a table comes without its rows."""
        if data["version"] > SPEC_VERSION:
            raise InputError(
                f"The campaign's spec has format version {data['version']}, and this steploop "
                f"reads up to {SPEC_VERSION}. Upgrade steploop."
            )
        return cls(
            source=data["source"],
            objective=data["objective"],
            hypothesis=data["hypothesis"],
            parameters=data["parameters"],
            space=Space(data["parameters"], data["constraints"]),
            metrics=data["metrics"],
            budget=Budget(**data["budget"]),
            experiment=data["experiment"] and _experiment_from_json(data["experiment"]),
            notes=data["notes"] and Path(data["notes"]),
            memory=data["memory"] and Path(data["memory"]),
            ignore=tuple(data["ignore"]),
        )


def _experiment_to_json(experiment: Experiment) -> dict[str, Any]:
    data = vars(experiment) | {"folder": str(experiment.folder), "command": [*experiment.command]}
    del data["measured"]
    return data


def _experiment_from_json(data: dict[str, Any]) -> Experiment:
    stored = Experiment(**data)
    return replace(stored, folder=Path(stored.folder), command=tuple(stored.command))
