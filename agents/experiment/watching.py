"""Notice that a campaign's spec has been saved, and take from it what can change now."""

import logging
from dataclasses import replace
from pathlib import Path

from ...tools.errors import InputError
from ...tools.experiments import Spec, load_spec
from .campaign import Campaign
from .opening import current_spec, under_spec
from .wording.conclusion import write_conclusion

# A run has built its runner, notes and tools from these, so a change to one waits for the next.
FIXED_FOR_A_RUN = ("experiment", "notes", "memory", "tools", "mcp")
CHANGES_THE_FINDINGS = ("parameters", "constraints", "metric_details", "start", "budget")

logger = logging.getLogger("steploop.campaign")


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


def with_saved_spec(stored: Campaign) -> Campaign:
    """The campaign as its next run will see it, if its spec's file has been edited since."""
    path = spec_file(stored.spec)
    if path is None or stored.spec.code:
        return stored
    try:
        spec = current_spec(load_spec(path), stored, {"trials": None, "confirm": None})
    except InputError as error:
        logger.warning("This shows the spec of the last run. %s", error)
        return stored
    old, new = stored.spec.to_json(), spec.to_json()
    if all(old[key] == new[key] for key in CHANGES_THE_FINDINGS):
        return stored
    logger.warning("%s has been edited. This shows the results under the edited spec.", path.name)
    campaign = under_spec(spec, stored).after({"analysis": [], "conclusion": ""})
    if stored.state["conclusion"] and spec.budget.trials <= stored.spec.budget.trials:
        return campaign.after({"conclusion": write_conclusion(campaign)})
    return campaign
