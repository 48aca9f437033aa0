"""Keep each quantity in one unit throughout a campaign: the spec's, or else the first reported."""

from collections.abc import Iterable

from ....tools.experiments import Outcome, Spec
from ....tools.experiments.outcome import in_units
from ....tools.tables.units import MAGNITUDE_LETTERS
from ..state import Trial


def units_so_far(spec: Spec, trials: Iterable[Trial]) -> dict[str, str]:
    """Each quantity's unit, by name. It is "" for a metric that has only been printed bare."""
    units = {name: unit for name, unit in spec.units.items() if unit}
    for trial in trials:
        if trial["status"] in ("ok", "stopped"):
            bare = dict.fromkeys(trial.get("lines", ()), "")
            for name, unit in (bare | trial.get("units", {})).items():
                units[name] = units.get(name) or unit
    return units


def in_campaign_units(trial: Trial, spec: Spec, earlier: list[Trial]) -> Trial:
    """Convert the metrics of a trial that has just run. If they cannot be converted, it fails."""
    if "units" not in trial and "lines" not in trial:
        return trial
    wanted = units_so_far(spec, earlier)
    outcome = Outcome(trial["metrics"], trial["observations"], units=trial.get("units", {}))
    outcome = in_units(outcome, wanted)
    for name in outcome.metrics.keys() - outcome.units.keys():
        # After "1.2 M", a bare 850 may be under a thousandth of it. The spec's `unit` settles that.
        if wanted.get(name) in MAGNITUDE_LETTERS and not spec.metrics[name].unit:
            problem = f"{name} has no unit, and the campaign has it in {wanted[name]}"
            outcome = outcome.as_failure("no_metric", f"{problem}. Report it in one unit")
    trial = trial.copy()
    trial["metrics"], trial["observations"] = outcome.metrics, outcome.observations
    if "units" in trial:
        trial["units"] = outcome.units
    if outcome.cause:
        trial["status"], trial["cause"], trial["error"] = "failed", outcome.cause, outcome.error
    return trial
