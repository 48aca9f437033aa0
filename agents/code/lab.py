"""Turns the run that each pending trial needs next into a job: in a copy, and in the sandbox."""

import os
import posixpath
import re
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...tools.experiments import Job, Outcome, Spec, make_runner, trial_seed
from ...tools.experiments.execution import Program, own_folder
from ...tools.experiments.measurement import BARE_NUMBER
from ...tools.experiments.outcome import in_units
from ...tools.experiments.redaction import without_secrets
from ...tools.gitignore import IgnoreRules
from ...tools.sandbox import Sandbox
from ..campaign.labs.pool import JobResult, Pool
from ..campaign.labs.unclear import known_shapes, read_again
from ..campaign.labs.units import units_so_far
from .judging import RunKind, next_run, runs_alone
from .project import Project
from .state import CodeTrial
from .view import CodeCampaign
from .workspace import Workspace, records_reads

BROKEN = ")( This file is broken on purpose, to prove that the evaluator loads it.\n"
EXCERPT_PART = 4000  # characters each of an output's start, its first error and its end
_ERROR = re.compile(r"(?im)^.*(?:error|traceback|exception|fail|panic)")


class CodeLab:
    """Runs versions. Beside a job's usual keys, a result has what `_Run.notes` describes."""

    def __init__(
        self, spec: Spec, project: Project, sandbox: Sandbox | None, pool: Pool, folder: Path
    ) -> None:
        self.spec, self.project, self.sandbox, self.pool = spec, project, sandbox, pool
        self.ignored = IgnoreRules(project.root)
        self.sees_reads = records_reads(folder.parent)
        self._folder = folder
        self._withheld = {p for p in project.paths if sandbox and sandbox.hides(project.root / p)}
        self._copies: list[Workspace] = []
        self._homes: dict[int, Workspace] = {}  # with a build: each version's copy, by its trial
        self._running: dict[int, _Run] = {}  # by the trial that it is for

    def due(self, campaign: CodeCampaign) -> list[CodeTrial]:
        """The trials whose next run could start now. One that must run alone holds up the rest."""
        if any(run.is_alone for run in self._running.values()):
            return []
        waiting = [t for t in campaign.unfinished if t["approved"] and t["trial"] not in self.pool]
        if alone := [trial for trial in waiting if runs_alone(campaign, trial)]:
            return [] if self._running else alone[:1]
        busy = [run.version["trial"] for run in self._running.values() if campaign.code.build]
        free = [trial for trial in waiting if _version_for(campaign, trial)["trial"] not in busy]
        return free[: self.pool.size - len(self._running)]

    def advance(self, campaign: CodeCampaign, wait: bool) -> list[JobResult]:
        """Start what is due, and return the results that have come."""
        while due := self.due(campaign):
            trial = due[0]
            run = _Run(self, campaign, trial, self._copy_for(campaign, trial))
            self._running[trial["trial"]] = run
            for each in self._running.values() if len(self._running) > 1 else ():
                each.notes["crowded"] = True
            self.pool.start(run.job(), run)
        return [self._completed(campaign, result) for result in self.pool.collect(wait)]

    def remove_copies(self) -> None:
        Workspace(self.project, self._folder).remove()

    def _completed(self, campaign: CodeCampaign, result: JobResult) -> JobResult:
        run = self._running.pop(result["trial"])
        # Only the baseline's output is worth a question. An edit that muddles it has failed.
        if "output" in result and run.trial["parent"] is None and run.kind == "measure":
            saved_at = self.pool.saved_at(result["trial"])
            result = read_again(result, campaign.spec, [campaign.baseline], saved_at)
        return result | run.notes

    def _copy_for(self, campaign: CodeCampaign, trial: CodeTrial) -> Workspace:
        """A free copy. A built version stays in its own, since builds may hold full paths."""
        version = _version_for(campaign, trial)["trial"]
        rivals = [t["confirmation"]["rival"] for t in campaign.unfinished if "confirmation" in t]
        needed = {*(t["trial"] for t in campaign.unfinished), *rivals, *campaign.state["kept"][-1:]}
        self._homes = {each: copy for each, copy in self._homes.items() if each in needed}
        stays = campaign.code.build and next_run(campaign, trial) != "probe"  # which spoils a build
        if stays and version in self._homes:
            return self._homes[version]
        taken = [*self._homes.values(), *(run.copy for run in self._running.values())]
        if not (free := [copy for copy in self._copies if copy not in taken]):
            free = [Workspace(self.project, self._folder / str(len(self._copies)), self._withheld)]
            self._copies += free
            self._folder.mkdir(exist_ok=True)
            if self.sandbox:  # so that load_dotenv(), looking upwards, stops short of the user's
                (self._folder / ".env").touch()
        if stays:
            self._homes[version] = free[0]
        return free[0]


def _version_for(campaign: CodeCampaign, trial: CodeTrial) -> CodeTrial:
    """Whose files a trial's next run needs."""
    is_rivals_turn = next_run(campaign, trial) == "rival"
    return campaign.version(trial["confirmation"]["rival"]) if is_rivals_turn else trial


class _Run:
    """One job of a trial. A worker calls it.

    Its `notes` are an `excerpt` of its output, the `seconds` of the program alone, whether it ran
    `crowded` beside others, the paths that the baseline has `rewritten`, the metrics that it
    `printed_once`, and which of the files that it was to try went `unread`.
    """

    def __init__(
        self, lab: CodeLab, campaign: CodeCampaign, trial: CodeTrial, copy: Workspace
    ) -> None:
        self.lab, self.campaign, self.trial, self.copy = lab, campaign, trial, copy
        self.kind: RunKind = next_run(campaign, trial) or "measure"
        self.version, self.is_alone = _version_for(campaign, trial), runs_alone(campaign, trial)
        self.notes: dict[str, Any] = {}

    def job(self) -> Job:
        """A version's first measurement is named by the trial's number alone."""
        trial, campaign = self.trial, self.campaign
        is_first = self.kind == "measure" and not trial["runs"]
        part = "" if is_first else f"{trial['jobs_done'] + 1}-{self.kind}"
        seed = trial_seed(trial["seed"], trial["jobs_done"])
        shapes = known_shapes(campaign.spec, [campaign.baseline])
        return Job({}, seed, trial["trial"], part=part, shapes=shapes)

    def __call__(self, job: Job) -> Outcome:
        outcome = self._probe(job) if self.kind == "probe" else self._run_version(job)
        # The model knows the files by their paths in the project.
        shorten = partial(re.sub, re.escape(f"{self.copy.folder}{os.sep}"), "")
        self.notes["excerpt"] = excerpt(shorten(without_secrets(outcome.log)))
        return replace(outcome, error=shorten(outcome.error))

    def _run_version(self, job: Job) -> Outcome:
        number = self.version["trial"]
        self.copy.prepare(self.campaign.files_of(self.version), number)
        if self.trial["parent"] and not self.trial["runs"] and self.kind != "check":
            own = self.campaign.digests_of(self.trial)
            base = self.campaign.digests_of(self.campaign.base_of(self.trial))
            self._watch([path for path in own if own[path] != base.get(path)])
        # Builds last only as long as the copies, so a resumed campaign makes them anew.
        if self.campaign.code.build and self.copy.built_for != number:
            outcome = self._untampered(self._execute("build", job))
            if outcome.ok:
                self.copy.keep_build(number)
            if self.kind == "build" or not outcome.ok:
                return outcome
        outcome = self._untampered(self._execute(self.kind, job))
        return self._printed_once(outcome) if self.kind == "measure" else outcome

    def _probe(self, job: Job) -> Outcome:
        """Measure with every editable file broken. An evaluator that loads them must notice."""
        broken = dict.fromkeys(self.campaign.files_of(self.version), BROKEN)
        self.copy.prepare(broken, None)
        if self.campaign.code.build and not self._execute("build", job).ok:
            for path in self.version.get("rewrites", ()):  # the user's own build is still there
                if (output := self.copy.folder / path).is_file():
                    output.unlink()
        self._watch(broken)  # only now, since a build may read them and fail to make the program
        return self._execute("measure", job)

    def _watch(self, paths: Collection[str]) -> None:
        if self.lab.sees_reads:
            self.copy.watch(paths)
            self.notes["unread"] = list(paths)

    def _execute(self, kind: RunKind, job: Job) -> Outcome:
        campaign, spec, sandbox = self.campaign, self.lab.spec, self.lab.sandbox
        assert spec.experiment
        experiment = spec.experiment
        if kind not in ("measure", "rival"):
            command = getattr(spec.code, kind)
            experiment = replace(experiment, kind="command", function="", command=command)
        if self.trial["parent"] or self.kind == "probe":
            experiment = replace(experiment, timeout=campaign.time_limit)
        with ExitStack() as stack:
            own = stack.enter_context(own_folder(job))
            sandbox = sandbox and stack.enter_context(sandbox.for_one_run(self.copy.folder, own))
            experiment, job = self.copy.moved(experiment), replace(job, dir=own, sandbox=sandbox)
            started = time.monotonic()
            if kind in ("build", "check", "profile"):
                outcome = Program(experiment, job).run()
            else:
                outcome = make_runner(replace(spec, experiment=experiment)).run_job(job)
            self.notes["seconds"] = round(time.monotonic() - started, 3)
        if "unread" in self.notes:
            self.notes["unread"] = self.copy.unread(self.notes["unread"])
        if outcome.cause == "exit" and kind in ("build", "check"):
            return outcome.as_failure(kind, f"the {kind} did not pass: {outcome.error}")
        # The baseline's first run sets the units, even for its own repeats.
        units = units_so_far(campaign.spec, campaign.ok[:1]) | campaign.baseline.get("units", {})
        return in_units(outcome, units)

    def _untampered(self, outcome: Outcome) -> Outcome:
        """Fail a run that changed a given file, unless it is an ignored output of the baseline."""
        changed, project = self.copy.changed(), self.lab.project
        outputs = set(self.campaign.baseline.get("rewrites", ()))
        if self.version["parent"] is None:
            # What it makes counts too, since the user may build the project later.
            made = self.copy.made()
            outermost = [path for path in made if posixpath.dirname(path) not in made]
            self.notes["rewritten"] = [*changed, *outermost]
            if self.kind == "build":  # its names may vary, so all of an ignored folder is output
                folders = {str(each) for path in changed for each in PurePosixPath(path).parents}
                ignored = (each for each in folders if project.root / each in self.lab.ignored)
                self.notes["rewritten"] += ignored
            outputs.update(changed)

        def is_output(path: str) -> bool:
            is_written = outputs & {path, *map(str, PurePosixPath(path).parents)}
            if not is_written or path in project.editable or path in project.context:
                return False
            return project.root / path in self.lab.ignored

        if not (tampered := [path for path in changed if not is_output(path)]):
            return outcome
        problem = f"it changed {', '.join(tampered[:3])}, and a run may change no given file"
        return outcome.as_failure("tampering", problem)

    def _printed_once(self, outcome: Outcome) -> Outcome:
        """Fail a version that prints a metric again: which line is the evaluator's is unknown."""
        baseline, times = self.campaign.baseline, dict(outcome.times_printed)
        for name, line in baseline.get("lines", outcome.lines).items():
            if name in times and BARE_NUMBER.fullmatch(line):
                times[name] += sum(map(bool, map(BARE_NUMBER.fullmatch, outcome.log.splitlines())))
        if self.trial["parent"] is None:
            self.notes["printed_once"] = [name for name in times if times[name] == 1]
        elif twice := [name for name in baseline.get("printed_once", ()) if times.get(name, 0) > 1]:
            problem = f"it prints {twice[0]} a second time. Leave that to the evaluator"
            return replace(outcome, output={}).as_failure("printed_twice", problem)
        return outcome


def excerpt(log: str, part: int = EXCERPT_PART) -> str:
    """An output, or of a long one the start, the first error and the end."""
    if len(log) <= 3 * part:
        return log
    start, middle, end = log[:part], log[part:-part], log[-part:]
    error = _ERROR.search(middle)
    parts = [start, middle[error.start() :][:part], end] if error else [start, end]
    return "\n[...]\n".join(parts)
