"""Where versions are run: each run in a worker's copy of the project, which is checked after."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....tools.experiments import Experiment, Job, Outcome, Spec, make_runner, trial_seed
from ....tools.experiments.execution import Program
from ....tools.experiments.outcome import MAX_OBSERVATION_CHARS, in_units
from ..labs.pool import JobResult, Pool
from ..labs.units import units_so_far
from .campaign import CodeCampaign
from .judging import RunKind, next_run
from .project import Project
from .state import CodeTrial
from .workspace import Workspace


class CodeLab:
    """Turns the run that each pending trial needs next into a job of the pool."""

    def __init__(self, spec: Spec, project: Project, pool: Pool, folder: Path) -> None:
        assert spec.code and spec.experiment
        self.pool = pool
        self._spec, self._project, self._folder = spec, project, folder
        self._workspaces = [Workspace(project, folder / str(each)) for each in range(pool.size)]
        as_command = partial(replace, spec.experiment, kind="command", function="")
        self._experiments: dict[RunKind, Experiment] = {
            "check": as_command(command=spec.code.check),
            "measure": spec.experiment,
            "rival": spec.experiment,
            "holdout": as_command(command=spec.code.holdout),
        }

    def advance(self, campaign: CodeCampaign, wait: bool) -> list[JobResult]:
        """Start what is due, and return the results that have come."""
        for trial in campaign.unfinished:
            kind = next_run(campaign, trial)
            if kind and trial["approved"] and trial["trial"] not in self.pool:
                version = campaign.version(trial["duel"]["rival"]) if kind == "rival" else trial
                self.pool.start(_job(trial, kind), partial(self._run, campaign, version, kind))
        return self.pool.collect(wait)

    def remove_copies(self) -> None:
        Workspace(self._project, self._folder).remove()

    def _run(self, campaign: CodeCampaign, version: CodeTrial, kind: RunKind, job: Job) -> Outcome:
        workspace = self._workspaces[job.worker]
        workspace.prepare(campaign.files_of(version))
        experiment = replace(self._experiments[kind], timeout=campaign.time_limit)
        experiment = self._moved(experiment, workspace.folder)
        if kind == "check":
            outcome = Program(experiment, job, hide_keys=True).run()
            if outcome.cause == "exit":
                outcome = outcome.as_failure("check", f"the check did not pass: {outcome.error}")
        else:
            outcome = make_runner(replace(self._spec, experiment=experiment)).run_job(job)
            units = units_so_far(campaign.spec, campaign.ok[:1])
            # The baseline's first run sets the units, even for its own repeats.
            outcome = in_units(outcome, units | campaign.baseline.get("units", {}))
        if changed := workspace.changed():
            problem = f"it changed {', '.join(changed[:3])}, and a run may change no given file"
            outcome = outcome.as_failure("tampering", problem)
        return outcome if outcome.ok else _with_tail(outcome, workspace.folder)

    def _moved(self, experiment: Experiment, copy: Path) -> Experiment:
        """The experiment as it runs in a copy of the project."""
        location, colon, name = experiment.function.rpartition(":")
        # So that git, run by a trial, does not find the user's repository above the copy.
        env = {"GIT_CEILING_DIRECTORIES": str(self._folder), **experiment.env}
        given = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        entries = [self._path_in(copy, each) for each in given.split(os.pathsep)] if given else []
        # After `pip install -e .`, Python would otherwise import the user's files, not the copy's.
        entries += [str(copy / root) for root in self._project.import_roots()]
        if entries:
            env["PYTHONPATH"] = os.pathsep.join(entries)
        return replace(
            experiment,
            folder=copy,
            command=tuple(self._path_in(copy, argument) for argument in experiment.command),
            function=f"{self._path_in(copy, location)}{colon}{name}",
            env=env,
        )

    def _path_in(self, copy: Path, argument: str) -> str:
        """A path into the project must lead into the copy, or every version would score alike.

        What the copy leaves out, such as .venv/bin/python or ../data, is found where it is.
        """
        root = self._project.root
        if not argument or not os.path.exists(original := os.path.abspath(root / argument)):
            return argument
        # The last part may be a link, which the copy has under the link's own name.
        real = Path(original).parent.resolve() / Path(original).name
        if real.is_relative_to(root) and (twin := copy / real.relative_to(root)).exists():
            return str(twin) if os.path.isabs(argument) else argument
        is_copied = not os.path.isabs(argument) and (copy / argument).exists()
        return original if "/" in argument and not is_copied else argument


def _job(trial: CodeTrial, kind: RunKind) -> Job:
    """A version's first measurement has the trial's plain number for its log and its folder."""
    is_first = kind == "measure" and not trial["runs"]
    part = "" if is_first else f"{trial['jobs_done'] + 1}-{kind}"
    return Job({}, trial_seed(trial["seed"], trial["jobs_done"]), trial["trial"], part=part)


def _with_tail(outcome: Outcome, copy: Path) -> Outcome:
    """A failure with the end of its output, in which files have the names that the model knows."""
    log, error = (text.replace(f"{copy}{os.sep}", "") for text in (outcome.log, outcome.error))
    lines = [line for line in log[-20_000:].splitlines() if line.strip(" ~^=_-")]
    tail = "\n".join(lines)[-MAX_OBSERVATION_CHARS:]
    return replace(outcome, error=error, observations={"output_tail": tail})
