"""Run a campaign from Python: `optimize`, or `ask` and `tell` when a person runs the trials."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from ...engine.llm import ChatModel
from ...tools.errors import InputError
from ...tools.experiments import (
    JobRunner,
    Spec,
    load_spec,
    make_runner,
    parse_results,
    read_results,
)
from ...tools.experiments.runners import CallableRunner
from .code.run import improve_code
from .driver import CampaignRun
from .folder import PathLike, as_folder
from .labs.bench import Bench
from .labs.machine import Machine
from .labs.matching import Told
from .labs.outage import Outage
from .labs.pool import Pool, default_slots
from .labs.signals import orderly_shutdown
from .letters import tell_rows
from .opening import check_count
from .planning.briefing import brief
from .planning.planner import Prompter
from .planning.toolbox import ToolLike
from .result import Result, result_of
from .session import Approver, Progress
from .state import Trial

SpecLike = PathLike | Mapping[str, Any] | Spec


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
) -> Result:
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
    with orderly_shutdown(), CampaignRun(spec, dir, seed, trials, confirm, progress) as run:
        resume = how_to_resume(spec, run.folder, from_spec_alone=experiment is None)
        if spec.code:
            return result_of(improve_code(run, model, parallel or 1, approve, resume))
        run.plan_with(model, prompter, tools)
        parallel = parallel or default_slots(executor, run.spec.budget.trials)
        if run.progress and (executor or parallel > 1):
            run.progress(f"Trials at a time: {parallel}")
        with Pool(
            run.folder,
            parallel,
            executor,
            outage=Outage(spec.budget.outage),
            resume=resume,
            stoppable=not isinstance(runner, CallableRunner),  # nothing can end a thread
            on_stop=runner.stop,
        ) as pool:
            campaign = run.advance(Machine(runner, pool, run.progress), approve, pool.outage)
            pool.tidy()
        return result_of(campaign)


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
    n = check_count("n", n)
    with CampaignRun(_for_the_bench(spec), as_folder(dir), seed, trials, confirm, progress) as run:
        run.plan_with(model, tools=tools)
        bench = Bench(n, run.campaign.state["handed_out"])
        batch = [trial.copy() for trial in bench.batch(run.advance(bench))]
        if again := [trial for trial in batch if trial.pop("ask_again", False)]:
            run.record({"trials": again}, Bench())  # so that the next `ask` leaves them
        return batch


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
        file, table = None, parse_results(rows, spec)
    else:
        raise InputError(f"Cannot tell a {type(results).__name__}. Give a file or dicts.")
    told = tell_rows(spec, folder, seed, table.rows, file)
    told.notes[:0] = table.notes
    return told


def how_to_resume(spec: Spec, folder: Path | None, from_spec_alone: bool) -> str:
    """The end of the sentence that `status` begins with "To resume,"."""
    if folder is None or not from_spec_alone or not os.path.isfile(spec.source):
        return "call optimize again with the same dir."
    command = ["steploop", "run", os.path.abspath(spec.source), "--dir", os.path.abspath(folder)]
    return f"run this, with the flags that you gave before, such as --model: {shlex.join(command)}"


def _loaded(spec: SpecLike) -> Spec:
    return spec if isinstance(spec, Spec) else load_spec(spec)


def _for_the_bench(spec: SpecLike) -> Spec:
    spec = _loaded(spec)
    if spec.code:
        raise InputError(f"{spec.source}: code experiments run by themselves. Use `steploop run`.")
    return spec
