"""How a run of a code experiment begins: what is refused at once, and the graph's input."""

import hashlib
import logging
import posixpath
import shutil
from pathlib import Path
from typing import Any, cast

from ....engine.llm import ChatModel, estimate_tokens
from ....tools.errors import InputError
from ....tools.experiments import Spec
from ..wording.phrases import plural
from .briefing import BESIDE_THE_FILES
from .campaign import CodeCampaign
from .project import Project
from .proposals import new_trial
from .state import CodeState, digests

ASSUMED_CONTEXT = 100_000  # tokens, for a model whose context_size is not given
ROOM_FOR_REPLY = 500
START_ANEW = "Undo that, or start a new campaign with another --dir."

logger = logging.getLogger("steploop.campaign")


def room_for_files(project: Project, model: ChatModel) -> int:
    """How many tokens the editable files may take. Raises InputError if they take more already."""
    limit = model.context_size or ASSUMED_CONTEXT
    sizes = {path: estimate_tokens(t) for path, t in (project.editable | project.context).items()}
    spare = limit - BESIDE_THE_FILES - ROOM_FOR_REPLY - sum(sizes.values())
    if spare < 0:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The files are too large for a context of {limit:,} tokens: they take about "
            f"{sum(sizes.values()):,}, of which {largest} takes {sizes[largest]:,}, and the rest "
            f"of a call needs {BESIDE_THE_FILES + ROOM_FOR_REPLY:,}. Name fewer or smaller files "
            "under [code], or give the model's real --context-size."
        )
    return spare + sum(sizes[path] for path in project.editable)


def check_disk_space(project: Project, folder: Path, workers: int) -> None:
    needed, free = project.size() * workers, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{plural(workers, 'worker')} would copy {needed / 1e9:.1f} GB of {project.root}, and "
            f"{folder} has {free / 1e9:.1f} GB free. Move large data out of the project."
        )


def code_opening(
    common: dict[str, Any], spec: Spec, stored: CodeCampaign | None, project: Project
) -> dict[str, Any]:
    """The graph's input. `common` is the part that any campaign has."""
    _warn_about_spec(spec, project)
    judges = _digests_of_judges(spec, project)
    update: dict[str, Any] = common | {"wasted_replies": 0, "judges": judges}
    if stored and _can_go_on(stored, project, judges):
        _check_same_files(stored, project)
        _check_same_verdicts(stored, spec)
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


def _check_same_verdicts(stored: CodeCampaign, spec: Spec) -> None:
    """Each verdict rests on those before it, so none can be revised under other goals or limits."""
    if len(stored.versions) == 1:
        return
    old, new = stored, CodeCampaign(spec, stored.state)
    for trial in stored.versions:
        if not (results := trial["metrics"]):
            continue
        if old.score(trial) != new.score(trial):
            change = "the goal has changed"
        elif bool(old.spec.broken_limits(results)) != bool(spec.broken_limits(results)):
            change = f"trial {trial['trial']} now lies on the other side of a limit"
        else:
            continue
        raise InputError(
            f"{spec.source}: metrics: {change}, so the verdicts so far would not hold. {START_ANEW}"
        )


def _warn_about_changes(stored: CodeCampaign, project: Project, judges: dict[str, str]) -> None:
    for path, digest in digests(project.editable).items():
        if all(trial["files"][path] != digest for trial in stored.versions):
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
