"""The usual sampler, which asks the surrogate in `tools.search`."""

from ....tools.search import Candidate, Observation, Params, suggest
from ..campaign import Campaign


def sample_with_surrogate(campaign: Campaign, count: int) -> list[Candidate]:
    spec = campaign.spec
    # Settings that a person rejected are passed as failures, so that the search keeps away.
    rejected = [Observation(params, None) for params in campaign.rejected]
    return suggest(
        spec.space,
        campaign.observations + rejected,
        pending=[trial["params"] for trial in campaign.pending],
        n=count,
        seed=campaign.state["seed"],
        goals=spec.metric_details,
        favoured=_favoured(campaign),
    )


def _favoured(campaign: Campaign) -> list[Params]:
    """The settings that the model's latest hypothesis names, for the candidates to lean toward.

    The built-in planner's hypotheses only repeat what the surrogate already believes.
    """
    stated = [each for each in campaign.state["hypotheses"] if each["by"] == "model"]
    return [each["params"] for each in stated[-1:] if each["params"]]
