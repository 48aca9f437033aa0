"""How a run of a code experiment begins: what is refused at once, and the graph's input."""

import hashlib
import logging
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
            f"{sum(sizes.values()):,}, of which {largest} takes {sizes[largest]:,}. Name fewer or "
            "smaller files under [code], or give the model's real --context-size."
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
    update: dict[str, Any] = common | {"wasted_replies": 0, "judges": _judges(spec, project)}
    if stored and _can_go_on(stored, project, update["judges"]):
        _check_continues(stored, project, update["judges"])
        return update
    # Until an edit has been tried, the user may still be mending the project: begin afresh.
    update |= {"kept": [], "tuning": None, "problem": "", "texts": {}}
    state = cast(CodeState, {**(stored.state if stored else {}), **update})
    update |= new_trial(CodeCampaign(spec, state), project.editable, "baseline", None, "person")
    if stored:  # new seeds, so that no saved result is taken for one of these runs
        update["trials"][0]["jobs_done"] = stored.baseline["jobs_done"] + 1
    return update


def _can_go_on(stored: CodeCampaign, project: Project, judges: dict[str, str]) -> bool:
    if len(stored.versions) > 1:
        return True
    was = stored.baseline["files"], stored.state["judges"]
    return not stored.baseline_problem and was == (digests(project.editable), judges)


def _check_continues(stored: CodeCampaign, project: Project, judges: dict[str, str]) -> None:
    known = stored.baseline["files"].keys()
    if differing := sorted(known ^ project.editable.keys()):
        raise InputError(
            f"code.files: {differing[0]} was {'' if differing[0] in known else 'not '}among the "
            "files when the campaign began. Undo that, or start a new campaign with another --dir."
        )
    for path, digest in digests(project.editable).items():
        if all(trial["files"][path] != digest for trial in stored.versions):
            logger.warning("%s has changed. The campaign goes on from its own versions.", path)
    for path, digest in judges.items():
        if stored.state["judges"].get(path, digest) != digest:
            logger.warning("%s has changed. The earlier scores are taken to hold still.", path)


def _judges(spec: Spec, project: Project) -> dict[str, str]:
    """A digest of each script that the commands name. Warns if a glob has caught one."""
    assert spec.code and spec.experiment
    named = {*spec.experiment.command, *spec.code.check, *spec.code.holdout}
    named.add(spec.experiment.function.rpartition(":")[0])
    for path in sorted(named & project.editable.keys() - set(spec.code.files)):
        logger.warning(
            "A pattern in code.files lets the model read and edit %s, which a command runs. "
            "If that is your evaluator, narrow the pattern.",
            path,
        )
    found = {}
    for path in sorted(named & set(project.paths) - project.editable.keys()):
        with (project.root / path).open("rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    return found
