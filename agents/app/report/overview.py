"""The top of a campaign's page: its best result, how it stands, what it spent, and why."""

import time
from collections.abc import Iterator

from ...campaign.budget import STOP_REASONS
from ...campaign.labs.run_files import Liveness
from ...campaign.phrases import duration, number, plural, with_unit
from ...code import conclusion as code
from ...code.view import CodeCampaign
from ...experiment.view import Campaign
from ...experiment.wording.certainty import true_value
from ...experiment.wording.conclusion import confirmation, recommended, verdict
from .markup import Markup, tag
from .timeline import moment
from .widgets import badge, card, tile


def campaign_overview(
    campaign: Campaign, standing: tuple[str, str], run: Liveness | None
) -> Markup:
    """The top of the page. `standing` is that of the campaign's thread."""
    conclusion = campaign.state["conclusion"].splitlines()
    lines = tag("ul", (tag("li", line) for line in conclusion or _so_far(campaign)))
    return tag(
        "div",
        tag("div", _best(campaign), class_="card best"),
        tag("div", _status(campaign, *standing, run), _spending(campaign), class_="tiles"),
        card("Conclusion" if conclusion else "So far", lines),
        class_="verdict",
    )


def _so_far(campaign: Campaign) -> list[str]:
    return code.standing(campaign) if isinstance(campaign, CodeCampaign) else verdict(campaign)


def _best(campaign: Campaign) -> Iterator[Markup]:
    spec, best = campaign.spec, recommended(campaign)
    if best is None:
        yield tag("h3", "Best result")
        yield tag("strong", "None within the limits" if campaign.ok else "None yet")
        return
    results = dict(best["metrics"])
    headline = number(results.pop(campaign.metric), campaign.spread, digits=6)
    if isinstance(campaign, CodeCampaign):
        yield tag("h3", f"Best {campaign.metric} · trial {best['trial']}")
        yield tag("strong", with_unit(headline, campaign.goal.unit))
        yield tag("p", best["reason"])
        return
    allowed = spec.space.contains(best["params"])
    warning = None if allowed else [" ", badge("not allowed by today's spec", "red")]
    among = "" if best is campaign.best else " that the spec allows"
    yield tag("h3", f"Best {campaign.metric}{among} · trial {best['trial']}", warning)
    yield tag("strong", with_unit(headline, campaign.goal.unit))
    yield tag("p", true_value(campaign, best), _replicates(campaign))
    values = {
        k: with_unit(str(v), spec.space.parameters[k].unit) for k, v in best["params"].items()
    }
    values |= {k: with_unit(f"{v:.6g}", spec.metrics[k].unit) for k, v in results.items()}
    yield tag("dl", (tag("div", tag("dt", name), tag("dd", text)) for name, text in values.items()))


def _replicates(campaign: Campaign) -> str:
    if not (confirmed := confirmation(campaign)):
        return ""
    runs = f"{plural(confirmed['replicates'], 'replicate')} of trial {confirmed['trial']}"
    return f" {runs} averaged {number(confirmed['mean'], campaign.spread)}."


def _status(campaign: Campaign, word: str, detail: str, run: Liveness | None) -> Markup:
    """How its thread stands, in a campaign's terms."""
    if run and run.alive and not campaign.state["conclusion"]:
        return tile("Status", "Running", " ".join(_activity(run)))
    if campaign.state["conclusion"]:
        reason = STOP_REASONS[campaign.state["stop_reason"] or ""]
        return tile("Status", "Ended", f"{reason.capitalize()}.")
    if word == "Failed":
        return tile("Status", word, detail)
    if word == "Paused":
        awaited = plural(len(campaign.pending), "result") if campaign.pending else "the next ask"
        return tile("Status", "Waiting", f"For {awaited}.")
    if run is None:
        return tile("Status", "Not ended", "It is running, or was cut short.")
    how = "To resume, run the same command again."
    return tile("Status", "Cut short", f"Last activity: {moment(run.last_active)}. {how}")


def _activity(run: Liveness) -> Iterator[str]:
    """Unlike `steploop status`, a report names no machine and no path, as it gets shared."""
    now = time.time()
    yield f"As of {moment(now)}. Last activity: {duration(max(now - run.last_active, 0))} before."
    for trial, started in sorted(run.running.items()):
        yield f"Trial {trial} had been running for {duration(now - started)}."
    yield run.waiting


def _spending(campaign: Campaign) -> Iterator[Markup]:
    state, budget, usage = campaign.state, campaign.spec.budget, campaign.state["usage"]
    used, free = len(campaign.budgeted), len(campaign.trials) - len(campaign.budgeted)
    counts = {"failed": len(campaign.failed), "stopped early": len(campaign.stopped)}
    counts |= {"pending": len(campaign.pending), "not counted": free}
    tally = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    bar = tag("progress", value=used, max=budget.trials, aria_label="Budget used")
    yield tile("Trial budget", f"{used:,} of {budget.trials:,}", bar, tally)

    if usage["calls"]:
        spent = f"{'About ' * usage['estimated']}{campaign.tokens:,} tokens"
        spent += f" of {budget.tokens:,}" if budget.tokens else ""
        spent += f" in {plural(usage['calls'], 'call')}"
        spent += "" if campaign.cost is None else f", costing {campaign.cost:.4g}"
        spent += f" of {budget.cost:g}" if budget.cost else ""
    else:
        spent = "No tokens were spent"
    yield tile("Planner", state["model"] or "Built-in", spent + ".")

    allowed = f" of {duration(budget.seconds)}" if budget.seconds else ""
    yield tile(
        "Time",
        duration(state["seconds"]) + allowed,
        plural(len(state["steps"]) or usage["calls"], "decision"),
    )
