"""What an assistant may do with the campaigns in one folder. Nothing here runs a program.

Each public method is a tool, and its docstring is what the assistant reads.
"""

import re
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ....tools.errors import InputError
from ....tools.experiments import Spec, load_spec
from ....tools.experiments.loading import read_toml
from ... import api
from ...campaign.run import CampaignRun
from ...campaign.state import Trial
from ...campaign.view import BaseCampaign
from ...experiment.bench import settle
from ...experiment.run import PARAMETERS
from ..report.page import write_report

MAX_BATCH = 384

_NAME = re.compile(r"\w[\w-]{0,63}")
_MANUAL = {"manual": True}
# The keys of a spec that name no program and no file.
_HARMLESS_KEYS = (
    "objective",
    "hypothesis",
    "constraints",
    "start",
    "parameters",
    "metrics",
    "budget",
)


class CampaignTools:
    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve()

    def create(self, name: str, spec: str) -> dict[str, Any]:
        """Start a campaign. `name` is one word, and `spec` is TOML text such as:

        objective = "Find the highest yield"
        constraints = ["heat + 10 * pressure <= 330"]   # optional
        [parameters]
        heat = { low = 100, high = 300, unit = "°C" }   # may have step, or log = true
        pressure = [1, 2, 5]
        solvent = ["water", "ethanol"]
        dryness = { low = 0, high = 1, when = "solvent == 'ethanol'" }
        [metrics]
        yield = "maximize"   # or "minimize", or { target = 7.4 }
        cost = { max = 20 }  # a limit
        [budget]
        trials = 20
        """
        path, folder = self._spec_file(name), self._folder(name)
        if path.exists() or folder.exists():
            raise InputError(f"There is already a campaign or a file named {name}. Pick another.")
        path.write_text(_as_manual_spec(spec), encoding="utf-8")
        try:
            with CampaignRun(PARAMETERS, load_spec(path), folder, seed=None) as run:
                settle(run)
        except InputError:
            path.unlink()  # so that a corrected spec can take the same name
            raise
        return self.status(name)

    def ask(
        self,
        name: str,
        n: int = 1,
        settings: list[dict[str, Any]] | None = None,
        trials: int | None = None,
    ) -> dict[str, Any]:
        """Plan the next `n` trials, which stay pending until you `tell` their results.

        The surrogate chooses them. To try your own ideas, list them in `settings`: they come
        first. `trials` sets a new total budget.
        """
        spec, folder, own = self._spec(name), self._folder(name), settings or []
        n = max(n, len(own))
        if n > MAX_BATCH:
            raise InputError(f"Ask for at most {MAX_BATCH} trials at a time.")
        # Check everything first: settings that are steered and not used would head a later batch.
        if own and len(own) > (left := _trials_left(self._campaign(name), trials)):
            raise InputError(
                f"The budget has room for {left} more trials, and there are {len(own)} settings. "
                "Set a larger total with `trials`."
            )
        for params in [spec.space.clean(each) for each in own]:
            api.steer(folder, params=params)
        batch = api.ask(spec, folder, n, trials=trials)
        stop_reason = api.load_campaign(folder).state["stop_reason"]
        return {"trials": [_outline(trial) for trial in batch], "stop_reason": stop_reason}

    def tell(self, name: str, results: list[dict[str, Any]]) -> dict[str, Any]:
        """Record results: all of them or, on an error, none.

        A row is {"trial": 3, "yield": 71.5}; other keys are kept as observations. In place of a
        number, "failed: why" rules the settings out, and "retry: why" offers them again. For
        earlier data, give the parameters and no "trial".
        """
        told = api.tell(self._spec(name), results, self._folder(name))
        return asdict(told) | self.status(name)

    def status(self, name: str | None = None) -> dict[str, Any]:
        """The best result, what is pending, and a briefing with the surrogate's candidates.

        With no name, list the campaigns.
        """
        if name is None:
            folders = (path.parent.name for path in self._root.glob("steploop-*/campaign.jsonl"))
            return {"campaigns": sorted(each.removeprefix("steploop-") for each in folders)}
        campaign = self._campaign(name)
        return {
            "best": campaign.best and _outline(campaign.best),
            "pending": [_outline(trial) for trial in campaign.pending],
            "trials_left": _trials_left(campaign),
            "briefing": "\n".join(api.kind_of(campaign.spec).briefing(campaign)),
        }

    def predict(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        """Each metric's expected true value at some settings, with its standard deviation."""
        self._campaign(name)
        predicted: dict[str, Any] = api.predict(self._folder(name), params)
        return predicted

    def report(self, name: str) -> dict[str, Any]:
        """Write the campaign as one HTML page, with plots and every trial, and give its path."""
        self._campaign(name)
        return {"path": str(write_report(self._folder(name)))}

    def _campaign(self, name: str) -> BaseCampaign:
        if not self._folder(name).is_dir():
            raise InputError(f"There is no campaign named {name}. `status` lists them.")
        return api.load_campaign(self._folder(name))

    def _spec(self, name: str) -> Spec:
        """A spec to ask or tell. The user may have written or edited it."""
        if not self._spec_file(name).exists():
            raise InputError(f"There is no campaign with a spec {name}.toml. `status` lists them.")
        spec = load_spec(self._spec_file(name))
        if spec.experiment and not spec.manual:
            raise InputError(
                f"{name} runs its own trials, with `steploop run`. It is only read here."
            )
        for path in filter(None, (spec.notes, spec.memory)):
            self._inside(path)
        return spec

    def _spec_file(self, name: str) -> Path:
        return self._inside(self._root / f"{_checked(name)}.toml")

    def _folder(self, name: str) -> Path:
        return self._inside(self._root / f"steploop-{_checked(name)}")

    def _inside(self, path: Path) -> Path:
        if not path.resolve().is_relative_to(self._root):
            raise InputError(f"{path.name} leads out of the folder that this server works in.")
        return path


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r:.80} is no name. Use up to 64 letters, digits, _ and -.")
    return name


def _as_manual_spec(text: str) -> str:
    """The text as a valid spec whose trials a person runs. No file that it names is opened."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "spec.toml")
        draft.write_text(text, encoding="utf-8", errors="replace")
        try:
            written = read_toml(draft)
        except InputError as error:
            raise InputError(str(error).replace(str(draft), "spec")) from None
    others = sorted(written.keys() - {*_HARMLESS_KEYS, "experiment"})
    if others or written.get("experiment", _MANUAL) != _MANUAL:
        raise InputError(
            f"spec: leave out {', '.join(others) or 'experiment'}. This server runs nothing and "
            f"opens no file, so a spec has only {', '.join(_HARMLESS_KEYS)}."
        )
    load_spec(written)
    return text if "experiment" in written else f"{text}\n\n[experiment]\nmanual = true\n"


def _trials_left(campaign: BaseCampaign, total: int | None = None) -> int:
    """Of the campaign's budget, or of a new `total`."""
    total = campaign.spec.budget.trials if total is None else total
    return max(total - len(campaign.budgeted), 0)


def _outline(trial: Trial) -> dict[str, Any]:
    results = {"metrics": trial["metrics"]} if trial["metrics"] else {}
    return {"trial": trial["trial"], "params": trial["params"], **results}
