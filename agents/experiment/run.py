"""The search for settings as a kind of campaign, and one run of it."""

import logging
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace

from ...engine.llm import ChatModel
from ...tools.errors import InputError
from ...tools.experiments import JobRunner
from ...tools.experiments.runners import CallableRunner
from ..campaign.kind import Kind
from ..campaign.labs.machine import Machine
from ..campaign.labs.outage import Outage
from ..campaign.labs.pool import Pool, default_slots
from ..campaign.progress import progress_line
from ..campaign.result import Result, common_result
from ..campaign.run import CampaignRun
from .graph import build_graph
from .planning.advisor import Advisor
from .planning.briefing import brief, candidate_lines, instructions, what_is_known
from .planning.notes import Notes
from .planning.toolbox import ToolLike, open_tools
from .session import Prompter, Session, Situation, suggestions
from .view import Campaign
from .wording.conclusion import best_estimate, confirmation, details, verdict, write_conclusion
from .wording.summary import write_summary

SHOWN_CANDIDATES = 3  # to someone else's assistant

logger = logging.getLogger("steploop.campaign")


def _result(campaign: Campaign) -> Result:
    common, confirmed = common_result(campaign), confirmation(campaign)
    return replace(
        common, estimate=best_estimate(campaign), confirmation=confirmed, pareto=campaign.front
    )


def _briefing(campaign: Campaign) -> list[str]:
    """What the campaign's own model would be shown, less the form of its reply."""
    campaign = campaign.after({"summary": write_summary(campaign)})
    goes_on = len(campaign.budgeted) < campaign.spec.budget.trials
    situation = Situation(campaign, suggestions(campaign, SHOWN_CANDIDATES) if goes_on else [])
    candidates = candidate_lines(situation) if situation.candidates else []
    return [instructions(situation), *what_is_known(campaign), *verdict(campaign), *candidates]


# The kind of a spec that has [parameters].
PARAMETERS = Kind(
    trial_fields=("source",),
    build_graph=build_graph,
    view=Campaign,
    result=_result,
    standing=verdict,
    conclusion=write_conclusion,
    details=details,
    briefing=_briefing,
)


def session_for(
    run: CampaignRun[Campaign],
    model: ChatModel | None,
    prompter: Prompter = brief,
    tools: Iterable[ToolLike] = (),
) -> Session:
    """A session that plans with this model, or with none. The caller gives it its lab."""
    if model is not None and not hasattr(model, "with_structured_output"):
        raise InputError(f"The model must be a ChatModel, not {type(model).__name__}.")
    run.spec.hide_secrets(model.secrets if model else ())
    session = Session(**run.session_fields(), notes=Notes(run.spec))
    if model:
        session.model_name, session.advisor = model.model, Advisor(model, prompter)
        session.tools = open_tools(run.spec, tools, run.exits)
    if not model and (earlier := run.campaign.state["model"]):
        logger.warning(
            "This campaign used the model %s, but none is given now, so the built-in "
            "planner takes over. To go on with the model, stop and name it again.",
            earlier,
        )
    if not model and (tools or run.spec.tools or run.spec.mcp):
        logger.warning("Only a model can call tools, and none is set, so they go unused.")
    if run.progress:
        planner = f"the model {model.model}" if model else "built-in (no model is set)"
        done = f"; resuming after {len(run.stored.finished)} trials" if run.stored else ""
        line, spent = f"Planner: {planner}{done}", run.campaign.state["seconds"]
        run.progress(progress_line(run.campaign, line, spent, numbered=False))
    return session


def search_settings(
    run: CampaignRun[Campaign],
    session: Session,
    runner: JobRunner,
    parallel: int | None,
    executor: Executor | None,
    resume: str,
) -> Campaign:
    """What `optimize` does with a spec that has [parameters]."""
    parallel = parallel or default_slots(executor, run.spec.budget.trials)
    if run.progress and (executor or parallel > 1):
        run.progress(f"Trials at a time: {parallel}")
    session.outage = Outage(run.spec.budget.outage)
    with Pool(
        run.folder,
        parallel,
        executor,
        outage=session.outage,
        resume=resume,
        stoppable=not isinstance(runner, CallableRunner),  # nothing can end a thread
        on_stop=runner.stop,
        show_failure=not (run.progress and run.folder),  # or the progress names its log
    ) as pool:
        session.lab = Machine(runner, pool, run.progress)
        return advance(run, session)


def advance(run: CampaignRun[Campaign], session: Session) -> Campaign:
    """Run until the campaign ends, or waits for a person."""
    opening = run.opening(session.model_name)
    if not run.spec.manual:  # at the bench, a trial that was handed out may be under way
        banned = (t for t in run.campaign.pending if not run.spec.space.contains(t["params"]))
        note = "the spec no longer allows these settings"
        opening["trials"] += [{**trial, "status": "withdrawn", "note": note} for trial in banned]
    return run.invoke(opening, session)
