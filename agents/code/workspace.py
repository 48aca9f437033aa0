"""Where versions are run: each run in a worker's copy of the project, which is checked after.

Before each run the copy is made equal to the project again, with the version's files in it. Only
what differs is copied, so a large data folder is copied once for each worker, not for each trial.
Links would be cheaper still, but a trial could write through them to the user's own files.
"""

import os
import shutil
import stat
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...tools.experiments import Experiment, Job, Outcome, Spec, make_runner, trial_seed
from ...tools.experiments.execution import Program
from ...tools.experiments.outcome import MAX_OBSERVATION_CHARS, in_units
from ..campaign.labs.pool import JobResult, Pool
from ..campaign.labs.units import units_so_far
from .judging import RunKind, next_run
from .project import Project
from .state import CodeTrial, Files
from .view import CodeCampaign

# Unlike the time of modification, the time of change cannot be set back by the program that runs.
Stamp = tuple[int, int, int, int]  # a file's inode, size, time of modification and time of change


class Workspace:
    """One worker's copy of the project."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.folder = folder
        self._project = project
        self._stamps: dict[str, Stamp | None] = {}  # of each file, as it was given

    def prepare(self, version: Files) -> None:
        """Leave nothing of the last run, and put a version in place."""
        intact = set(self._stamps) - set(self.changed()) - set(version)
        self._clear(self.folder, intact, set(self._project.folders))
        for path in self._project.folders:
            (self.folder / path).mkdir(exist_ok=True)
        for path in self._project.paths:
            if path in intact:
                continue
            original, copy = self._project.root / path, self.folder / path
            if path in version:
                copy.write_bytes(version[path].encode("utf-8"))
                copy.chmod(self._project.modes[path])
            elif original.exists():  # the user may have deleted a stray file since
                shutil.copy2(original, copy)
            self._stamps[path] = _stamp(copy)

    def changed(self) -> list[str]:
        """The given files that have been written to, replaced or removed since `prepare`."""
        return [path for path, was in self._stamps.items() if _stamp(self.folder / path) != was]

    def remove(self) -> None:
        if self.folder.exists():
            self._clear(self.folder, set(), set())
            self.folder.rmdir()

    def _clear(self, folder: Path, files: set[str], folders: set[str]) -> None:
        """Empty a folder of all but these files and folders. A link is removed, never followed."""
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(stat.S_IRWXU)  # a run may have locked it
        for entry in list(os.scandir(folder)):
            path = Path(entry)
            name = path.relative_to(self.folder).as_posix()
            if entry.is_dir(follow_symlinks=False):
                self._clear(path, files, folders)
                if name not in folders:
                    path.rmdir()
            elif name not in files:
                path.unlink()


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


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
                version = (
                    campaign.version(trial["confirmation"]["rival"]) if kind == "rival" else trial
                )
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
        """An argument, with a path into the project turned into one into the copy.

        Otherwise every version would score alike. What the copy leaves out, such as
        .venv/bin/python or ../data, is found where it is.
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
    """A version's next job. Its first measurement is named by the trial's number alone."""
    is_first = kind == "measure" and not trial["runs"]
    part = "" if is_first else f"{trial['jobs_done'] + 1}-{kind}"
    return Job({}, trial_seed(trial["seed"], trial["jobs_done"]), trial["trial"], part=part)


def _with_tail(outcome: Outcome, copy: Path) -> Outcome:
    """A failure with the end of its output, in which files have the names that the model knows."""
    log, error = (text.replace(f"{copy}{os.sep}", "") for text in (outcome.log, outcome.error))
    lines = [line for line in log[-20_000:].splitlines() if line.strip(" ~^=_-")]
    tail = "\n".join(lines)[-MAX_OBSERVATION_CHARS:]
    return replace(outcome, error=error, observations={"output_tail": tail})
