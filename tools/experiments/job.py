"""What a runner is told about one trial, and how the trial is called off."""

import hashlib
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..sandbox import Sandbox
from .outcome import Shape
from .pruner import Pruner

# Set on a cluster's worker: tells whether the campaign that asked for this trial has gone.
campaign_is_gone: ContextVar[Callable[[], bool]] = ContextVar(
    "campaign_is_gone", default=lambda: False
)
_cancelled_ids: set[str] = set()


@dataclass(frozen=True)
class Cancellation:
    """A flag that calls trials off. Unlike a `threading.Event`, it can be pickled.

    Copies in this process know it by its id. Those in a pool's processes see its file appear.
    """

    file: Path | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def set(self) -> None:
        _cancelled_ids.add(self.id)
        if self.file:
            with suppress(OSError):
                self.file.touch()

    def check(self) -> None:
        """Raise CancelledError if it is set."""
        has_file = self.file is not None and os.path.exists(self.file)
        if has_file or self.id in _cancelled_ids or campaign_is_gone.get()():
            raise CancelledError("The experiment was stopped.")


@dataclass(frozen=True)
class Job:
    """One trial, as it is handed to a runner. It can be pickled."""

    params: Mapping[str, Any]
    seed: int
    trial: int = 1  # its number
    worker: int = 0  # a slot that no other running trial has, as for choosing a GPU
    dir: Path | None = None  # its own folder, for checkpoints; by default a temporary one
    log: Path | None = None  # where its output goes while it runs
    working_folder: Path | None = None  # where a program runs; by default the spec's folder
    pruner: Pruner | None = None  # decides whether to stop it early
    shapes: Mapping[str, Sequence[Shape]] = field(default_factory=dict)  # to read each metric in
    optional: Sequence[str] = ()  # the metrics that it may report as having no value
    curve_shape: str = ""  # of the lines that gave the curves of the pruner's rivals
    cancellation: Cancellation = field(default_factory=Cancellation)
    sandbox: Sandbox | None = None  # for a program that a model wrote
    part: str = ""  # sets it apart from the trial's other jobs, if the trial has several

    @property
    def facts(self) -> dict[str, Any]:
        """What a trial knows of itself, under the names of its placeholders and arguments."""
        return {"seed": self.seed, "trial": self.trial, "dir": str(self.dir), "worker": self.worker}

    @property
    def name(self) -> str:
        """What its log and its folder are called."""
        return f"{self.trial}-{self.part}" if self.part else str(self.trial)


def trial_seed(campaign_seed: int, trial: int) -> int:
    """A seed below 2**31, which every random number library accepts."""
    digest = hashlib.sha256(f"{campaign_seed}/{trial}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1
