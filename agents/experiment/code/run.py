"""One run of a code experiment, from the checks before it to the result."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

from ....engine.llm import ChatModel
from ....tools.errors import InputError
from ....tools.experiments import Spec
from ..driver import CampaignRun
from ..folder import CONFIG, saver_for
from ..labs.outage import Outage
from ..labs.pool import Pool
from ..session import Approver
from .campaign import CodeCampaign
from .graph import build_code_graph
from .lab import CodeLab
from .opening import check_disk_space, code_opening, room_for_files
from .project import read_project
from .session import CodeSession
from .state import CodeState

COPIES = "work"  # in the campaign's folder: each worker's copy of the project, during a run


def improve_code(
    run: CampaignRun, model: ChatModel | None, parallel: int, approve: Approver | None, resume: str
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
    room = room_for_files(project, model)
    stored = cast(CodeCampaign | None, run.stored)
    beside_spec = run.folder is not None and run.folder.resolve().parent == project.root
    common = run.opening() | {"model": model.model, "inside_project": beside_spec}
    opening = code_opening(common, spec, stored, project)
    with ExitStack() as stack:
        outage = Outage(spec.budget.outage)
        home = run.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = Pool(run.folder, parallel, outage=outage, resume=resume)
        lab = CodeLab(spec, project, pool, home.resolve() / COPIES)
        lab.remove_copies()  # those of a run that was killed
        check_disk_space(project, home, parallel)
        stack.callback(lab.remove_copies)
        stack.enter_context(pool)
        session = CodeSession(spec, lab, model, project.context, room, folder=run.folder)
        session.approve, session.progress = approve, run.progress
        graph = build_code_graph().compile(saver_for(run.folder) if run.folder else None)
        state = graph.invoke(opening, CONFIG, context=session)
        pool.tidy()
    campaign = CodeCampaign(spec, cast(CodeState, state))
    if session.model_error:
        raise session.model_error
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
