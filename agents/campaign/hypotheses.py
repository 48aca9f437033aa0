"""What later results say about each hypothesis.

Code cannot judge a sentence. A hypothesis gets a verdict only if it names the settings that it
favours; of any other, the record says how the best result moved while it stood.
"""

from typing import Literal

from ...tools.search import Categorical, Params, Space
from .phrases import number, plural
from .state import Hypothesis, Trial
from .view import BaseCampaign

NEAR = 0.15  # of a parameter's range
TOP = 0.1  # of the range of results

Verdict = Literal["open", "supported", "contradicted"]


class Assessed(Hypothesis):
    verdict: Verdict
    evidence: str


def assess(campaign: BaseCampaign, index: int) -> Assessed:
    hypothesis, *successors = campaign.state["hypotheses"][index:]
    start = hypothesis["after_trial"]
    later = [trial for trial in campaign.finished if trial["trial"] > start]
    verdict: Verdict = "open"
    if hypothesis["params"]:
        verdict, evidence = _test(campaign, hypothesis["params"], later)
    else:
        stood = [t for t in later if not successors or t["trial"] <= successors[0]["after_trial"]]
        evidence = _movement(campaign, start, stood)
    return Assessed(**hypothesis, verdict=verdict, evidence=evidence)


def _test(campaign: BaseCampaign, favoured: Params, later: list[Trial]) -> tuple[Verdict, str]:
    near = [trial for trial in later if _is_near(campaign.spec.space, trial["params"], favoured)]
    best_near, best = campaign.best_of(near), campaign.best
    if not near:
        return "open", "no trial near it yet"
    if best_near is None or best is None:
        trials = plural(len(near), "trial")
        return "contradicted", f"{trials} near it {_what_went_wrong(campaign, near)}"
    evidence = f"{plural(len(near), 'later trial')} near it reached {_result(campaign, best_near)}"
    if campaign.score(best) - campaign.score(best_near) > TOP * campaign.spread:
        return "contradicted", f"{evidence}, against {_result(campaign, best)} elsewhere"
    return "supported" if campaign.spread else "open", evidence


def _what_went_wrong(campaign: BaseCampaign, trials: list[Trial]) -> str:
    """Why none of these trials can be the best."""
    reasons = dict.fromkeys(map(campaign.why_not_best, trials))
    text = " or ".join(f"had {each}" if each.startswith("no ") else each for each in reasons)
    return text.replace("beyond a limit", "broke a limit")


def _movement(campaign: BaseCampaign, start: int, later: list[Trial]) -> str:
    before = campaign.best_of(trial for trial in campaign.ok if trial["trial"] <= start)
    after = campaign.best_of(later)
    if after is None:
        return f"later trials {_what_went_wrong(campaign, later)}" if later else "no result since"
    earlier = f", against {_result(campaign, before)} before" if before else ""
    return f"later trials reached {_result(campaign, after)}{earlier}"


def _result(campaign: BaseCampaign, trial: Trial) -> str:
    return number(trial["metrics"][campaign.metric], campaign.spread, digits=3)


def _is_near(space: Space, params: Params, favoured: Params) -> bool:
    for name, value in favoured.items():
        if name not in params:  # it was inactive
            return False
        parameter = space.parameters[name]
        reach = 0 if isinstance(parameter, Categorical) else NEAR
        if abs(parameter.position(params[name]) - parameter.position(value)) > reach:
            return False
    return True
