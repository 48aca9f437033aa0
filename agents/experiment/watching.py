"""Notice that a running campaign's spec has been saved, and take from it what can change now."""

from dataclasses import replace
from pathlib import Path

from ...tools.errors import InputError
from ...tools.experiments import Spec, load_spec

# A run has built its runner, notes and tools from these, so a change to one waits for the next.
FIXED_FOR_A_RUN = ("experiment", "notes", "memory", "tools", "mcp")


def spec_file(spec: Spec) -> Path | None:
    """The file that a spec was read from, if it was."""
    path = spec.folder / Path(spec.source).name
    from_a_file = spec.source != "spec" and spec.folder.is_absolute()
    return path if from_a_file and path.is_file() else None


class SpecWatcher:
    """Compares the file's bytes, which is cheap, and does not depend on any clock."""

    def __init__(self, spec: Spec) -> None:
        self._path, self._source = spec_file(spec), spec.source
        self._seen = self._contents()

    def changed(self) -> bool:
        return self._contents() not in (self._seen, None)

    def reload(self, running: Spec) -> tuple[Spec, list[str]]:
        """The saved spec as this run can use it, and the keys whose changes have to wait."""
        assert self._path
        self._seen = self._contents()
        saved = replace(load_spec(self._path), source=self._source)
        if not _same_experiment_serves(running, saved):
            raise InputError(
                f"{self._source}: parameters, metrics and a table's rows cannot be added or "
                "removed during a run. Stop it, and run it again."
            )
        kept = {key: getattr(running, key) for key in FIXED_FOR_A_RUN}
        waiting = [key for key, value in kept.items() if getattr(saved, key) != value]
        return replace(saved, **kept), waiting

    def _contents(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path else None
        except OSError:  # some editors remove a file for a moment as they save it
            return None


def _same_experiment_serves(running: Spec, saved: Spec) -> bool:
    def rows(spec: Spec) -> set[object]:
        return set(spec.experiment.measured) if spec.experiment else set()

    same_parameters = list(saved.parameters) == list(running.parameters)
    same_metrics = saved.metrics.keys() == running.metrics.keys()
    return same_parameters and same_metrics and rows(saved) <= rows(running)
