"""Who decides the next action. `RULES` is the whole answer: the first rule that applies wins.

A rule gives a `Decision` that no planner is asked about, or `Turns` that say which planner is. One
that does not apply gives None. To add a rule, list it above those that it should overrule. Rules
run with no model too, and `session.advisor` is then None.
"""

import math
from collections.abc import Callable
from itertools import pairwise, takewhile
from statistics import median_high
from typing import NamedTuple

from ...engine.llm import ModelError
from ..campaign.budget import STOP_REASONS, add_calls
from ..campaign.state import (
    ANALYZE,
    DESIGN_RUN,
    FINISH,
    Asked,
    Call,
    Decider,
    Decision,
    PlannedRun,
    Trial,
    Update,
)
from . import guards
from .planning.builtin import follow_surrogate, plan_by_rules
from .session import Planner, Session, Situation
from .view import Campaign

SPARE_CANDIDATES = 2  # beyond the trials wanted, so that a model has a choice
DROP = 0.1  # of the result before; two such drops force an analysis

# A model that only takes the surrogate's first choice is skipped, until there is news.
AGREEMENTS = 3  # calls in a row, before any is skipped
MAX_SKIPPED = 8  # trials between two calls
CLEAR_GAIN = 0.05  # of the range of results; a smaller gain is no news
LATELY = 8  # trials for which a failure is recent. As many with no gain are a plateau
MAX_KINDS = 8  # an observation with more values than this, such as a path, is never news

# The model and the surrogate share the trials, by how their latest results compare.
LEAD = 3  # the results that the model leads with, and how many of each side's are compared
TURNS_WHILE_GOOD = 4  # for each trial of the surrogate's, which is the yardstick
WAIT_WHILE_POOR = 8
MARGIN = 0.1  # what "about as good" forgives, as a share of the way down to the worst result


class Turns(NamedTuple):
    """Which planner plans the next trials."""

    planner: Planner
    trials: int  # how many it plans at once
    why: str = ""  # the reason for leaving the model out, which progress shows


def confirm_the_winner(campaign: Campaign, session: Session) -> Decision | None:
    if not (guards.replicate_due(campaign) and (winner := campaign.winner)):
        return None
    source = winner["source"] if winner["source"] != "imported" else "surrogate"
    run = PlannedRun(params=winner["params"], source=source, replicate_of=winner["trial"])
    return _run(run, f"confirm trial {winner['trial']}", by="guard")


def run_the_start(campaign: Campaign, session: Session) -> Decision | None:
    for params in campaign.start_due:
        if campaign.fits(params, session.batch(campaign)):
            run = PlannedRun(params=params, source="person")
            return _run(run, "the spec starts with it", by="person")
    return None


def try_what_was_steered(campaign: Campaign, session: Session) -> Decision | None:
    done = {step.get("steering") for step in campaign.state["steps"]}
    for index, steering in enumerate(campaign.state["steering"]):
        if (
            (params := steering["params"])
            and index not in done
            and campaign.spec.space.contains(params)
            and campaign.fits(params, session.batch(campaign))
        ):
            run = PlannedRun(params=params, source="person", steering=index)
            return _run(run, steering["text"] or "a person asked to try it", by="person")
    return None


def analyze_after_two_drops(campaign: Campaign, session: Session) -> Decision | None:
    scores = [campaign.score(t) for t in campaign.budgeted if campaign.has_score(t)][-3:]
    drops = sum(before - after > DROP * abs(before) for before, after in pairwise(scores))
    if drops < 2 or campaign.analysis_is_current:
        return None
    return Decision(action=ANALYZE, reason="two drops in a row of over 10%", by="guard")


def ask_a_model_that_must_be_asked(campaign: Campaign, session: Session) -> Turns | None:
    """The spec says so, or the model may want to finish."""
    must = campaign.spec.consult == "always" or campaign.at_best_possible
    return ask_the_model(campaign, session) if must else None


def skip_a_model_that_agrees(campaign: Campaign, session: Session) -> Turns | None:
    """Leave the model out for 1, 2, 4, then 8 trials, unless something happens."""
    asked, agreements = campaign.state["asked"], _agreements(campaign)
    if not (session.advisor and asked) or agreements < AGREEMENTS:
        return None
    skipped = takewhile(lambda trial: trial["chosen_by"] == "builtin", reversed(campaign.budgeted))
    left = min(2 ** (agreements - AGREEMENTS), MAX_SKIPPED) - len(list(skipped))
    if left <= 0 or _something_happened(campaign, asked):
        return None
    why = f"it took the surrogate's first choice {agreements} times in a row"
    return Turns(follow_surrogate, min(left, _trials_wanted(campaign, session)), why)


def ask_a_model_that_has_more_to_read(campaign: Campaign, session: Session) -> Turns | None:
    """The surrogate can read neither steering nor an error, so the model picks its candidates."""
    failed = any(trial["status"] == "failed" for trial in campaign.budgeted[-LATELY:])
    return ask_the_model(campaign, session) if campaign.steered or failed else None


def give_the_surrogate_its_share(campaign: Campaign, session: Session) -> Turns | None:
    share, why = surrogate_share(campaign, _trials_wanted(campaign, session))
    return Turns(follow_surrogate, share, why) if session.advisor and share else None


def ask_the_model(campaign: Campaign, session: Session) -> Turns | None:
    return Turns(session.advisor, _trials_wanted(campaign, session)) if session.advisor else None


def plan_without_a_model(campaign: Campaign, session: Session) -> Turns:
    return Turns(plan_by_rules, _trials_wanted(campaign, session))


RULES: list[Callable[[Campaign, Session], Decision | Turns | None]] = [
    confirm_the_winner,
    run_the_start,
    try_what_was_steered,
    analyze_after_two_drops,
    ask_a_model_that_must_be_asked,
    skip_a_model_that_agrees,
    ask_a_model_that_has_more_to_read,
    give_the_surrogate_its_share,
    ask_the_model,
    plan_without_a_model,
]


def decide(campaign: Campaign, session: Session) -> Update:
    """The node that chooses the next action."""
    if campaign.state["decision"]:
        return {}  # paid for, and still good after the crash or the news that held it up
    ruling = next(filter(None, (rule(campaign, session) for rule in RULES)))
    if not isinstance(ruling, Turns):
        return {"decision": ruling}
    calls: list[Call] = []
    decision = _ask_planner(campaign, session, ruling, calls)
    update: Update = {"usage": add_calls(campaign.state["usage"], calls)} if calls else {}
    if session.model_name != campaign.state["model"]:
        update["model"] = session.model_name
    if decision is None:
        return update
    if calls:  # by this record, later results are known to be new to the model
        pending = [trial["trial"] for trial in campaign.pending]
        update["asked"] = Asked(trials=len(campaign.state["trials"]), pending=pending)
        decision["calls"] = calls
    if "memo" in decision:
        update["memo"] = decision["memo"]
    chosen = f"{decision['action']}: {decision['reason']}" if decision["by"] == "model" else ""
    note = f"the model is left out: {ruling.why}" if ruling.why else decision.get("note", "")
    if chosen or note:
        details = f" ({note})" if chosen and note else ""
        session.report(campaign.after(update), chosen or note, details=details)
    return {**update, "decision": decision}


def _ask_planner(
    campaign: Campaign, session: Session, turns: Turns, calls: list[Call]
) -> Decision | None:
    """A planner's decision, or None if the batch is full, or the model must be tried again."""
    asks_model = turns.planner is session.advisor
    candidates = session.candidates(campaign, turns.trials + SPARE_CANDIDATES * asks_model)
    batch = session.batch(campaign)
    if not candidates and campaign.shared_by(batch):
        session.full_batch = batch
        return None
    if not candidates:
        return _stop("exhausted")
    wanted = min(turns.trials, len(candidates))
    own_allowed = wanted - surrogate_share(campaign, wanted)[0]
    situation = Situation(
        campaign, candidates, wanted, own_allowed, session.notes.whole, session.tools, batch
    )
    if not asks_model:
        return turns.planner(situation, calls)
    try:
        with session.waiting_for("the model"):
            decision = turns.planner(situation, calls)
    except ModelError as error:
        session.model_failed(error)
        return _stop("model_error") if session.model_error else None
    session.outage.answered()
    return decision


def _trials_wanted(campaign: Campaign, session: Session) -> int:
    """As many as the lab has room for, and the budget still allows."""
    budget = campaign.spec.budget
    limits = [session.room(campaign), budget.trials - len(campaign.budgeted)]
    if budget.iterations:
        limits.append(budget.iterations - campaign.decisions)
    return max(min(limits), 1)


def _run(run: PlannedRun, reason: str, by: Decider) -> Decision:
    return Decision(action=DESIGN_RUN, reason=reason, by=by, runs=[run])


def _stop(reason: str) -> Decision:
    return Decision(action=FINISH, reason=STOP_REASONS[reason], by="guard", stop_reason=reason)


def surrogate_share(campaign: Campaign, wanted: int) -> tuple[int, str]:
    """How many of the next `wanted` trials must have the surrogate's settings, and why.

    After its lead, the model gets four trials to each of the surrogate's while its latest results
    are about as good, and one to every eight while not. Pending trials count neither way.
    """
    own = [trial for trial in campaign.budgeted if trial["source"] == "model"]
    rivals = [trial for trial in campaign.budgeted if trial["source"] in ("surrogate", "initial")]
    if sum(trial["status"] != "pending" for trial in own) < LEAD:
        return 0, ""
    if _falls_short(campaign, own, rivals):
        waited = sum(trial["trial"] > own[-1]["trial"] for trial in rivals)
        turns = 1 if waited + wanted > WAIT_WHILE_POOR else 0
        why = f"its last {LEAD} results did not match the surrogate's"
    else:
        # Each trial that goes to the surrogate takes one place, and pays for four more.
        unpaid = len(own) + wanted - LEAD - TURNS_WHILE_GOOD * len(rivals)
        turns = wanted - math.ceil(unpaid / (TURNS_WHILE_GOOD + 1))
        why = "the surrogate gets a trial to compare it with"
    # A first crash, or steering, earns it a turn at once: it has read what the surrogate cannot.
    crashed = own[-1]["status"] == "failed" and own[-2]["status"] != "failed"
    said = (each["after_trial"] for each in campaign.state["steering"] if each["text"])
    least = 1 if crashed or max(said, default=0) >= own[-1]["trial"] else 0
    return wanted - min(max(turns, least), wanted), why


def _falls_short(campaign: Campaign, own: list[Trial], rivals: list[Trial]) -> bool:
    """Whether the median of the model's latest results is clearly below that of the surrogate's."""
    front = {trial["trial"] for trial in campaign.front}
    if not any(map(campaign.meets_limits, rivals)):
        return False
    worst = min(map(campaign.score, campaign.ok))

    def latest(trials: list[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial["status"] != "pending"][-LEAD:]

    def score(trial: Trial) -> float:
        return campaign.score(trial) if campaign.meets_limits(trial) else worst

    theirs = median_high(map(score, latest(rivals)))
    ours = median_high(math.inf if t["trial"] in front else score(t) for t in latest(own))
    return ours <= theirs - MARGIN * (theirs - worst)


def _agreements(campaign: Campaign) -> int:
    """How many calls in a row, since any steering, only took the surrogate's first choice."""
    steered_at = max((each["after_trial"] for each in campaign.state["steering"]), default=0)
    answers = (step for step in reversed(campaign.state["steps"]) if "calls" in step)
    agreeing = takewhile(lambda step: step.get("agreed"), answers)
    return sum(step.get("trial", 0) > steered_at for step in agreeing)


def _something_happened(campaign: Campaign, asked: Asked) -> bool:
    """Whether the results since the last call hold news that the model should hear."""
    seen: list[Trial] = []
    new: list[Trial] = []
    for trial in campaign.finished:
        is_new = trial["trial"] > asked["trials"] or trial["trial"] in asked["pending"]
        (new if is_new else seen).append(trial)
    stalled = campaign.trials_since_progress
    return (
        any(trial["status"] == "failed" for trial in new)
        or _clear_new_best(campaign, campaign.best_of(seen))
        or _new_kind_of_observation(seen, new)
        or stalled - len(new) < LATELY <= stalled
    )


def _clear_new_best(campaign: Campaign, old: Trial | None) -> bool:
    best = campaign.best
    if best is None or old is None:
        return best is not old
    return campaign.score(best) - campaign.score(old) > CLEAR_GAIN * campaign.spread


def _new_kind_of_observation(seen: list[Trial], new: list[Trial]) -> bool:
    """Whether a new trial reports a new name, or a new remark under a name that has few."""
    remarks: dict[str, set[str]] = {}
    for trial in seen:
        for name, value in trial["observations"].items():
            remarks.setdefault(name, set()).add(str(value))
    for trial in new:
        for name, value in trial["observations"].items():
            if name not in remarks:
                return True
            is_remark = type(value) not in (int, float) and len(remarks[name]) < MAX_KINDS
            if is_remark and str(value) not in remarks[name]:
                return True
    return False
