"""The result that a program gets: it also gives a DataFrame, and draws itself in a notebook."""

from importlib import import_module
from typing import Any

from ..tools.experiments import Spec
from ..tools.search import Categorical
from .campaign.kind import Kind
from .campaign.result import Result
from .campaign.table import trial_table
from .campaign.view import BaseCampaign
from .plots.charts import plots_of
from .plots.markup import Markup, asset, tag

_LAYOUT = """
& { background: var(--card); color: var(--ink); padding: 12px; font: 14px system-ui, sans-serif }
p, h3 { margin: 4px 0; color: inherit; font-size: 14px; text-align: left }
figcaption p { color: var(--muted); font-size: 12px }
figure { display: inline-block; width: 360px; margin: 16px 16px 0 0; vertical-align: top }
svg { width: 100%; height: auto }
"""


class CampaignResult(Result):
    """A `Result` that keeps the state which it was made from, as plain data."""

    def __init__(self, kind: Kind[Any], campaign: BaseCampaign) -> None:
        super().__init__(**vars(kind.result(campaign)))
        self._kind = kind
        self._state: dict[str, Any] = {**campaign.state, "spec": campaign.spec.to_json()}

    def campaign(self) -> BaseCampaign:
        view: BaseCampaign = self._kind.view(Spec.from_json(self._state["spec"]), self._state)
        return view

    def to_dataframe(self) -> Any:
        """One row for each trial, with the columns of `trials --csv` under their bare names."""
        try:
            pandas = import_module("pandas")
        except ModuleNotFoundError as error:
            fix = "Run: pip install pandas. Without it, `trials` has the same trials as dicts"
            raise ModuleNotFoundError(f"A DataFrame needs pandas. {fix}.", name="pandas") from error
        campaign = self.campaign()
        names, rows = trial_table(campaign, self._kind.trial_fields)
        frame = pandas.DataFrame(rows, columns=names)
        for name, parameter in campaign.spec.space.parameters.items():
            if isinstance(parameter, Categorical):  # or [None, 3] would become NaN and 3.0
                frame[name] = pandas.Series([row.get(name) for row in rows], dtype=object)
        return frame

    def _repr_html_(self) -> str:
        """What a notebook shows: the conclusion, and the report's plots."""
        campaign = self.campaign()
        # Nested under one class, the rules leave the rest of the notebook as it is.
        style = Markup(f".steploop {{ {asset('plot.css').replace(':root', '&')}{_LAYOUT} }}")
        body = (tag("p", line) for line in self._kind.findings(campaign)), plots_of(campaign)
        return tag("div", tag("style", style), body, class_="steploop mathjax_ignore")
