"""Code experiments as a kind of campaign, and one run: what is refused at once, then the graph."""

import hashlib
import logging
import os
import posixpath
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ...engine.llm import ChatModel
from ...tools.errors import InputError
from ...tools.experiments import Spec
from ..campaign.kind import Kind
from ..campaign.labs.outage import Outage
from ..campaign.labs.pool import Pool
from ..campaign.phrases import plural
from ..campaign.result import common_result
from ..campaign.run import CampaignRun
from ..campaign.session import Approver
from .briefing import room_for_a_call
from .conclusion import standing, write_conclusion
from .graph import build_code_graph
from .nodes import CodeSession
from .project import Project, read_project
from .proposals import new_trial
from .state import CodeState, digests
from .view import CodeCampaign
from .workspace import CodeLab

COPIES = "work"  # in the campaign's folder: each worker's copy of the project, during a run

START_ANEW = "Undo that, or start a new campaign with another --dir."

logger = logging.getLogger("steploop.campaign")


class CodeKind:
    """The `Kind` of a spec that has [code]."""

    trial_fields: tuple[str, ...] = ("verdict", "parent", "source")
    build_graph = staticmethod(build_code_graph)
    view = CodeCampaign
    result = staticmethod(common_result)
    standing = briefing = staticmethod(standing)
    conclusion = staticmethod(write_conclusion)

    def details(self, campaign: CodeCampaign) -> list[str]:
        advice = "`steploop diff` shows the best version, and `steploop apply` takes it."
        return ["", advice] if len(campaign.kept) > 1 else []

    def check_spec(self, campaign: CodeCampaign, spec: Spec) -> None:
        """Refuse goals or limits that would change a verdict, since later ones rest on it."""
        if len(campaign.versions) == 1:
            return
        new = CodeCampaign(spec, campaign.state)
        for trial in campaign.versions:
            if not (results := trial["metrics"]):
                continue
            if campaign.score(trial) != new.score(trial):
                change = "the goal has changed"
            elif bool(campaign.spec.broken_limits(results)) != bool(spec.broken_limits(results)):
                change = f"trial {trial['trial']} now lies on the other side of a limit"
            else:
                continue
            raise InputError(
                f"{spec.source}: metrics: {change}, so the verdicts so far would not hold. "
                + START_ANEW
            )


CODE: Kind[CodeCampaign] = CodeKind()


def improve_code(
    run: CampaignRun[CodeCampaign],
    model: ChatModel | None,
    parallel: int,
    approve: Approver | None,
    resume: str,
) -> CodeCampaign:
    """What `optimize` does with a spec that has [code]."""
    assert run.spec.code
    if not isinstance(model, ChatModel):
        raise InputError(
            "A code experiment needs a model to write the edits. Give --model NAME and "
            "--base-url URL, or pass model=ChatModel(…)."
        )
    if approve is None and not run.spec.code.unattended:
        raise InputError(
            "Each edit needs a person's approval before it runs. Pass approve=, or set "
            "unattended = true under [code] to run the model's code unread."
        )
    run.spec.hide_secrets(model.secrets)
    spec = _without_keys(run.spec, model)
    project = read_project(spec, run.folder)
    room_for_a_call(model.context_size)  # refuses a context that is too small
    beside_spec = run.folder is not None and run.folder.resolve().parent == project.root
    common = run.opening(model.model) | {"model": model.model, "inside_project": beside_spec}
    opening = _opening(common, spec, run.stored, project)
    with ExitStack() as stack:
        outage = Outage(spec.budget.outage)
        home = run.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = Pool(run.folder, parallel, outage=outage, resume=resume)
        lab = CodeLab(spec, project, pool, home.resolve() / COPIES)
        lab.remove_copies()  # those of a run that was killed
        _check_disk_space(project, home, parallel)
        stack.callback(lab.remove_copies)
        stack.enter_context(pool)
        session = CodeSession(**run.session_fields(), lab=lab, model=model, project=project)
        session.model_name, session.approve, session.outage = model.model, approve, outage
        campaign = run.invoke(opening, session)
        pool.tidy()
    if problem := campaign.baseline_problem:
        advice = "Mend that, and run again."
        if campaign.baseline.get("cause") == "tampering":
            advice = "If the run makes that file, delete it from the project, and run again."
        raise InputError(
            f"The project does not run as it is, so no model was asked. {problem}\n{advice}"
        )
    return campaign


def _without_keys(spec: Spec, model: ChatModel) -> Spec:
    """The spec, with a blank for any variable that holds this model's key, whatever its name."""
    assert spec.experiment
    blanks = {name: "" for name, value in os.environ.items() if model.holds_key(value)}
    return replace(spec, experiment=replace(spec.experiment, env=blanks | {**spec.experiment.env}))


def _check_disk_space(project: Project, folder: Path, workers: int) -> None:
    needed, free = project.size() * workers, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{plural(workers, 'worker')} would copy {needed / 1e9:.1f} GB of {project.root}, and "
            f"{folder} has {free / 1e9:.1f} GB free. Move large data out of the project."
        )


def _opening(
    common: dict[str, Any], spec: Spec, stored: CodeCampaign | None, project: Project
) -> dict[str, Any]:
    """The graph's input. `common` is the part that any campaign has."""
    _warn_about_spec(spec, project)
    judges = _digests_of_judges(spec, project)
    update: dict[str, Any] = common | {"wasted_replies": 0, "judges": judges}
    stored = stored if stored and stored.versions else None
    if stored and _can_go_on(stored, project, judges):
        _check_same_files(stored, project)
        _warn_about_changes(stored, project, judges)
        return update
    # Until an edit has been tried, the user may still be mending the project: begin afresh.
    update |= {"kept": [], "tuning": None, "problem": "", "texts": {}}
    state = cast(CodeState, {**(stored.state if stored else {}), **update})
    update |= new_trial(CodeCampaign(spec, state), project.editable, "baseline", None, "person")
    if stored:  # new seeds, so that no saved result is taken for one of these runs
        update["trials"][0]["jobs_done"] = stored.baseline["jobs_done"] + 1
    return update


def _can_go_on(stored: CodeCampaign, project: Project, judges: dict[str, str]) -> bool:
    """Whether to keep the stored baseline: edits build on it, or it works and is up to date."""
    if len(stored.versions) > 1:
        return True
    was = stored.baseline["files"], stored.state["judges"]
    return not stored.baseline_problem and was == (digests(project.editable), judges)


def _check_same_files(stored: CodeCampaign, project: Project) -> None:
    known = stored.baseline["files"].keys()
    if differing := sorted(known ^ project.editable.keys()):
        was = "was" if differing[0] in known else "was not"
        raise InputError(
            f"code.files: {differing[0]} {was} among the files when the campaign began. "
            + START_ANEW
        )


def _warn_about_changes(stored: CodeCampaign, project: Project, judges: dict[str, str]) -> None:
    for path, digest in digests(project.editable).items():
        if all(trial["files"].get(path) != digest for trial in stored.versions):
            logger.warning("%s has changed. The campaign goes on from its own versions.", path)
    for path, digest in judges.items():
        if stored.state["judges"].get(path, digest) != digest:
            logger.warning(
                "%s has changed. If it now scores differently, new versions cannot be compared "
                "with earlier ones: start a new campaign with another --dir.",
                path,
            )


def _warn_about_spec(spec: Spec, project: Project) -> None:
    """What the spec allows, but the user is unlikely to mean."""
    assert spec.code
    caught_by_a_glob = project.editable.keys() - set(spec.code.files)
    for path in sorted(_named_by_commands(spec, project) & caught_by_a_glob):
        logger.warning(
            "A pattern in code.files lets the model read and edit %s, which a command runs. "
            "If that is your evaluator, narrow the pattern.",
            path,
        )
    for_parameters = {
        "notes": spec.notes,
        "memory": spec.memory,
        "tools": spec.tools,
        "mcp": spec.mcp,
        "early_stop": spec.early_stop,
        "confirm": spec.budget.confirm,
    }
    if unused := [key for key, value in for_parameters.items() if value]:
        logger.warning("A code experiment makes no use of %s.", ", ".join(unused))


def _digests_of_judges(spec: Spec, project: Project) -> dict[str, str]:
    """A digest of each file that is likely to decide a score: scripts and context files."""
    judges = _named_by_commands(spec, project) | project.context.keys()
    found = {}
    for path in sorted(judges - project.editable.keys()):
        with (project.root / path).open("rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    return found


def _named_by_commands(spec: Spec, project: Project) -> set[str]:
    """The project's files that a command names: as judge.py, ./judge.py or the module judge."""
    assert spec.code and spec.experiment
    words = [*spec.experiment.command, *spec.code.check, *spec.code.holdout]
    words.append(spec.experiment.function.rpartition(":")[0])
    paths = {posixpath.normpath(word).removeprefix(f"{project.root}/") for word in words}
    modules = {f"{word.replace('.', '/')}.py" for word in words}
    return (paths | modules) & set(project.paths)
