"""Campaigns from Python: `optimize`, or `ask` and `tell` when a person runs the trials.

This is the one place that picks a graph for a spec.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..engine.llm import ChatModel
from ..tools.errors import InputError
from ..tools.experiments import JobRunner, Spec, load_spec, make_runner, parse_results, read_results
from ..tools.search import Params
from .campaign.folder import PathLike, as_folder, stored_state
from .campaign.inbox import STEER, Message, peek, post
from .campaign.kind import Kind
from .campaign.labs.signals import orderly_shutdown
from .campaign.news import with_told
from .campaign.phrases import one_line
from .campaign.progress import Progress
from .campaign.run import CampaignRun, check_count, opened
from .campaign.session import Approver
from .campaign.spec_changes import spec_file, where_it_lies, with_saved_spec
from .campaign.state import Trial
from .campaign.table import as_rows
from .campaign.told_rows import Told
from .campaign.view import BaseCampaign
from .code.run import CODE, improve_code
from .code.view import CodeCampaign
from .experiment.bench import hand_out, tell_rows
from .experiment.planning.briefing import brief
from .experiment.planning.toolbox import ToolLike
from .experiment.prediction import predict_frame, predict_from
from .experiment.run import PARAMETERS, search_settings, session_for
from .experiment.session import Prompter
from .experiment.view import Campaign
from .notebook import CampaignResult

MAX_STEERING = 2000  # characters

SpecLike = PathLike | Mapping[str, Any] | Spec


def kind_of(spec: Spec) -> Kind[Any]:
    return CODE if spec.code else PARAMETERS


def optimize(
    spec: SpecLike,
    experiment: Callable[..., Any] | JobRunner | None = None,
    model: ChatModel | None = None,
    dir: PathLike | None = None,
    seed: int | None = None,
    *,
    trials: int | None = None,
    confirm: int | None = None,
    parallel: int | None = None,
    executor: Executor | None = None,
    approve: Approver | None = None,
    progress: Progress | None = None,
    prompter: Prompter = brief,
    tools: Iterable[ToolLike] = (),
) -> CampaignResult:
    """Search for the best settings, or code. docs/first-campaign.md describes the arguments.

    With a `dir`, every step is saved there and the same call resumes; with none, nothing is
    written. A new campaign's seed is 0 unless one is given.
    """
    spec = _loaded(spec)
    runner = experiment if isinstance(experiment, JobRunner) else make_runner(spec, experiment)
    if parallel is not None:
        parallel = check_count("parallel", parallel)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    if approve is not None and not callable(approve):
        raise InputError(f"approve must be a function that takes a trial, not {approve!r}.")
    if spec.code and (experiment or executor or confirm or tools):
        raise InputError(
            "A code experiment runs its own [experiment] on this machine, and confirms each gain "
            "itself. Leave out the function, the executor, confirm and tools."
        )
    kind = kind_of(spec)
    with orderly_shutdown(), CampaignRun(kind, spec, dir, seed, trials, confirm, progress) as run:
        resume = _how_to_resume(spec, run.folder, from_spec_alone=experiment is None)
        if spec.code:
            return result_of(improve_code(run, model, parallel or 1, approve, resume))
        session = session_for(run, model, prompter, tools)
        session.approve = approve
        return result_of(search_settings(run, session, runner, parallel, executor, resume))


def ask(
    spec: SpecLike,
    dir: PathLike,
    n: int = 1,
    model: ChatModel | None = None,
    seed: int | None = None,
    *,
    trials: int | None = None,
    confirm: int | None = None,
    progress: Progress | None = None,
    tools: Iterable[ToolLike] = (),
) -> list[Trial]:
    """Plan `n` new trials, or as many as are left. They stay pending until they are told."""
    n, spec = check_count("n", n), _for_the_bench(spec)
    with CampaignRun(PARAMETERS, spec, as_folder(dir), seed, trials, confirm, progress) as run:
        return hand_out(run, session_for(run, model, tools=tools), n)


def tell(
    spec: SpecLike,
    results: PathLike | Mapping[str, Any] | Iterable[Mapping[str, Any]],
    dir: PathLike,
    seed: int | None = None,
    *,
    encoding: str | None = None,
) -> Told:
    """Record results from a CSV file, a workbook or dicts: all of them or, on an error, none."""
    spec, folder = _for_the_bench(spec), as_folder(dir)
    if isinstance(results, str | os.PathLike):
        file, table = Path(results).expanduser(), read_results(results, spec, encoding)
    elif isinstance(results, Iterable):
        rows = [results] if isinstance(results, Mapping) else results
        if not hasattr(rows, "columns"):  # which a DataFrame has
            rows = as_rows(rows, find_campaign(folder), spec)
        file, table = None, parse_results(rows, spec)
    else:
        raise InputError(f"Cannot tell a {type(results).__name__}. Give a file or dicts.")
    told = tell_rows(spec, folder, seed, table.rows, file)
    told.notes[:0] = table.notes
    return told


def steer(dir: PathLike, text: str = "", params: Mapping[str, Any] | None = None) -> None:
    """Say something to a campaign's model, or give settings to try next, or both.

    A running campaign takes it at its next decision, and a stopped one at its next run. Parameters
    that `params` leaves out keep their values from the best trial so far.
    """
    if not isinstance(text, str | None) or not isinstance(params, Mapping | None):
        raise InputError("steer takes a sentence as text, and settings as a dict in params.")
    text = one_line(text or "")
    if not text and not params:
        raise InputError("There is nothing to steer with. Give a sentence, settings or both.")
    if len(text) > MAX_STEERING:
        raise InputError(
            f"Steering holds at most {MAX_STEERING:,} characters, and this has {len(text):,}. "
            "Shorten it, or put it in the spec's notes."
        )
    campaign = load_campaign(dir)
    settings = whole_settings(campaign, params) if params else None
    post(as_folder(dir), STEER, {"text": text, "params": settings})


def whole_settings(campaign: BaseCampaign, params: Mapping[str, Any]) -> Params:
    """Settings that the spec allows, with those left out taken from the best trial."""
    space = _latest_spec(campaign).space
    if not space.parameters:
        raise InputError("This campaign has no parameters to set. Steer it with a sentence.")
    best = space.backfill(campaign.winner["params"]) if campaign.winner else {}
    try:
        return space.clean({**best, **params})
    except InputError as error:
        raise InputError(f"Those settings cannot be tried: {error}.") from None


def _latest_spec(campaign: BaseCampaign) -> Spec:
    """The spec as its file has it now, since a person may just have widened a bound."""
    if path := spec_file(campaign.spec):
        with suppress(InputError):
            return load_spec(path)
    return campaign.spec


def predict(dir: PathLike | CampaignResult, params: Any) -> Any:
    """Each metric's expected true value at these settings, as {"mean": …, "sd": …}.

    `sd` is the doubt about that value. One measurement also has its noise on top. A list of
    settings gives a list, and a DataFrame gives one with columns such as loss_mean and loss_sd.
    """
    campaign = for_predicting(dir)
    if hasattr(params, "columns") and hasattr(params, "to_dict"):
        return predict_frame(campaign, params)
    if isinstance(params, list | tuple):
        return [predict_from(campaign, each) for each in params]
    return predict_from(campaign, params)


def result_of(campaign: BaseCampaign) -> CampaignResult:
    """What a campaign has found so far, as `optimize` returns it."""
    return CampaignResult(kind_of(campaign.spec), campaign)


def load_campaign(dir: PathLike) -> BaseCampaign:
    """Read a campaign, even a running or crashed one. It needs no file but the journal."""
    if campaign := find_campaign(as_folder(dir)):
        return campaign
    raise InputError(
        f"{dir}: there is no campaign here. Give the --dir of a run or an ask, which is "
        "steploop-NAME beside the spec unless you chose another."
    )


def find_campaign(folder: Path) -> BaseCampaign | None:
    waiting = peek(folder)  # first, since a message is deleted only once the journal has it
    state = stored_state(folder)
    return where_it_lies(campaign_from(state, waiting, str(folder)), folder) if state else None


def campaign_from(state: dict[str, Any], waiting: list[Message], source: str) -> BaseCampaign:
    """The campaign in a stored state, with the results that were told and wait in its inbox."""
    stored: BaseCampaign = opened(kind_of, state, source)
    campaign = with_told(stored, waiting)
    if campaign is stored or not stored.state["conclusion"]:
        return campaign
    return campaign.after({"conclusion": kind_of(stored.spec).conclusion(campaign)})


def under_saved_spec(dir: PathLike) -> BaseCampaign:
    """A campaign as its next run will see it."""
    campaign = load_campaign(dir)
    kind: Kind[BaseCampaign] = kind_of(campaign.spec)
    return with_saved_spec(kind, campaign)


def for_predicting(dir: PathLike | CampaignResult) -> Campaign:
    campaign = dir.campaign() if isinstance(dir, CampaignResult) else under_saved_spec(dir)
    if isinstance(campaign, Campaign):
        return campaign
    raise InputError("A code experiment has no settings to predict from. Try `steploop status`.")


def with_versions(dir: PathLike) -> CodeCampaign:
    if isinstance(campaign := load_campaign(dir), CodeCampaign):
        return campaign
    raise InputError(f"{dir}: this campaign has no [code]. `steploop status` shows its best.")


def _for_the_bench(spec: SpecLike) -> Spec:
    spec = _loaded(spec)
    if spec.code:
        raise InputError(f"{spec.source}: code experiments run by themselves. Use `steploop run`.")
    return spec


def _how_to_resume(spec: Spec, folder: Path | None, from_spec_alone: bool) -> str:
    """The end of the sentence that `status` begins with "To resume,"."""
    if folder is None or not from_spec_alone or not os.path.isfile(spec.source):
        return "call optimize again with the same dir."
    command = ["steploop", "run", os.path.abspath(spec.source), "--dir", os.path.abspath(folder)]
    return f"run this, with the flags that you gave before, such as --model: {shlex.join(command)}"


def _loaded(spec: SpecLike) -> Spec:
    return spec if isinstance(spec, Spec) else load_spec(spec)
