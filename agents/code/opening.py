"""How a run of a code experiment begins: the stored campaign is compared with today's project."""

import hashlib
import logging
import posixpath
from operator import attrgetter
from pathlib import Path
from typing import cast

from ...tools.errors import InputError
from ...tools.experiments import Spec
from ...tools.gitignore import IgnoreRules
from ..campaign.phrases import shorten
from ..campaign.run import CampaignRun
from ..campaign.state import Update
from .judging import is_cheap, next_run
from .project import Project
from .proposals import MAX_IDEA, new_trial
from .state import CodeState, digest, digests
from .view import CodeCampaign

Run = CampaignRun[CodeCampaign]

START_ANEW = "Undo that, or start a new campaign with another --dir."
FOR_PARAMETERS = ("notes", "memory", "tools", "mcp", "early_stop", "budget.confirm")

logger = logging.getLogger("steploop.campaign")


def for_a_model(run: Run, project: Project, model: str) -> Update:
    """The graph's input, when a model is to write the edits."""
    stored, update = run.stored, _common(run, project, model) | {"model": model}
    if not (stored and stored.versions):
        return _afresh(run, project, update)
    judges = _digests_of_judges(run.spec, project)
    was = stored.baseline["files"], stored.state["judges"]
    is_current = not stored.baseline_problem and was == (digests(project.editable), judges)
    if len(stored.versions) == 1 and not is_current:  # the user may still be mending the project
        return _afresh(run, project, update)
    _check_files(stored, project, may_be_new=False)
    for path, key in digests(project.editable).items():
        if all(trial["files"].get(path) != key for trial in stored.versions):
            logger.warning("%s has changed. The campaign goes on from its own versions.", path)
    for path, key in judges.items():
        if stored.state["judges"].get(path, key) != key:
            logger.warning("%s has changed since the baseline, so old scores may not hold.", path)
    return _going_on(run, stored, project, update)


def for_a_try(run: Run, project: Project, idea: str) -> Update:
    """The graph's input, when the files as they stand are to be judged."""
    spec, stored, update = run.spec, run.stored, _common(run, project, None)
    if not (stored and stored.ok) or stored.baseline_problem:
        return _afresh(run, project, update)
    if not all(trial["approved"] for trial in stored.unfinished):
        raise InputError("An edit of the model waits for approval. Answer it with `steploop run`.")
    judges, were = _digests_of_judges(spec, project), stored.state["judges"]
    for path in sorted(judges | were):
        is_new_profile = path not in were and path in run.campaign.code.profile
        if judges.get(path) != were.get(path) and not is_new_profile:
            raise InputError(f"{path} differs from the baseline's. {START_ANEW}")
    _check_files(stored, project, may_be_new=True)
    update = _going_on(run, stored, project, update)
    known = stored.trial_with(project.editable)
    if known and known["status"] not in ("withdrawn", "failed"):  # a failure may be chance
        return update
    idea = shorten(idea, MAX_IDEA) or "an edit"
    new = new_trial(stored, project.editable, idea, stored.kept[-1]["trial"], "person")
    return update | new | {"trials": update["trials"] + new["trials"]}


def _common(run: Run, project: Project, model: str | None) -> Update:
    beside_spec = run.folder is not None and run.folder.resolve().parent == project.root
    return run.opening(model) | {"inside_project": beside_spec, "wasted_replies": 0}


def _afresh(run: Run, project: Project, update: Update) -> Update:
    """Take the files as they stand for the baseline."""
    spec, stored = run.spec, run.stored
    update |= {"kept": [], "tuning": None, "problem": "", "texts": {}, "outdated": 0}
    update |= {"judges": _digests_of_judges(spec, project), "inputs": _inputs(spec, project)}
    campaign = CodeCampaign(spec, cast(CodeState, {**run.campaign.state, **update}))
    update |= new_trial(campaign, project.editable, "baseline", None, "person")
    if stored and stored.versions:  # new seeds, so that no saved result is taken for a new run
        update["trials"][0]["jobs_done"] = stored.baseline["jobs_done"] + 1
    return update


def _going_on(run: Run, stored: CodeCampaign, project: Project, update: Update) -> Update:
    """Distrust the stored scores where the inputs have changed, or where checking costs little."""
    update["inputs"] = inputs = _inputs(run.spec, project)
    if not stored.kept:
        return update
    best, has_changed = stored.kept[-1], stored.state.get("inputs", inputs) != inputs
    if has_changed or is_cheap(stored, best):
        update["outdated"] = len(stored.versions)
    for trial in stored.unfinished if has_changed else ():
        if "confirmation" in trial and not trial["verdict"]:
            unmeasured = {**trial, "runs": [], "metrics": {}, "jobs_done": trial["jobs_done"] + 1}
            del unmeasured["confirmation"]
            update["trials"].append(unmeasured)
    # A profile may have been added to the spec since the best version was kept.
    if next_run(run.campaign, best) == "profile":
        update["trials"].append({**best, "status": "pending"})
    return update


def _inputs(spec: Spec, project: Project) -> str:
    """A digest of the command and of the files that it may read, by their sizes and times."""
    others = set(project.paths) - {*project.editable, Path(spec.source).name}
    statuses = ((path, (project.root / path).stat()) for path in sorted(others))
    files = [(path, status.st_size, status.st_mtime_ns) for path, status in statuses]
    return digest(ascii((spec.experiment, files)))


def _check_files(stored: CodeCampaign, project: Project, may_be_new: bool) -> None:
    """A version has all of the baseline's files, and may have added some."""
    known = {path for trial in stored.versions for path in trial["files"]}
    missing = stored.baseline["files"].keys() - project.editable.keys()
    if differing := sorted(missing or (() if may_be_new else project.editable.keys() - known)):
        was = "was" if missing else "was not"
        raise InputError(
            f"code.files: {differing[0]} {was} among the files when the campaign began. "
            + START_ANEW
        )


def warn_about_spec(spec: Spec, project: Project) -> None:
    """What the spec allows, but the user is unlikely to mean."""
    assert spec.code
    caught_by_a_glob = project.editable.keys() - set(spec.code.files)
    for path in sorted(named_by_commands(spec, project) & caught_by_a_glob):
        logger.warning(
            "A pattern in code.files lets the model read and edit %s, which a command runs. "
            "If that is your evaluator, narrow the pattern.",
            path,
        )
    if unused := [key.rpartition(".")[2] for key in FOR_PARAMETERS if attrgetter(key)(spec)]:
        logger.warning("A code experiment makes no use of %s.", ", ".join(unused))


def _digests_of_judges(spec: Spec, project: Project) -> dict[str, str]:
    """A digest of each file that is likely to decide a score: scripts and context files."""
    judges = named_by_commands(spec, project) | project.context.keys()
    found = {}
    for path in sorted(judges - project.editable.keys()):
        with (project.root / path).open("rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    return found


def named_by_commands(spec: Spec, project: Project) -> set[str]:
    """The project's files that a command names: as judge.py, ./judge.py or the module judge."""
    assert spec.code and spec.experiment
    code, function = spec.code, spec.experiment.function.rpartition(":")[0]
    commands = spec.experiment.command, code.build, code.check, code.holdout, code.profile
    arguments = [function, *(argument for command in commands for argument in command)]
    words = [*arguments, *(word for each in arguments for word in each.split())]  # as after sh -c
    paths = {posixpath.normpath(word).removeprefix(f"{project.root}/") for word in words}
    modules = {f"{word.replace('.', '/')}.py" for word in words}
    ignored = IgnoreRules(project.root)  # a built program, such as ./bench, is no script
    named = (paths | modules) & set(project.paths)
    return {path for path in named if path.endswith(".py") or project.root / path not in ignored}
