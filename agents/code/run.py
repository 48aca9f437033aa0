"""Code experiments as a kind of campaign, and one run: what is refused at once, then the graph."""

import logging
import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from ...engine.llm import ChatModel
from ...tools.errors import InputError
from ...tools.experiments import Spec
from ...tools.experiments.redaction import KEY_VARIABLES, hide, hide_variables
from ...tools.sandbox import Sandbox, is_env_file, secret_paths, variables_in
from ..campaign.folder import CONFIG, saver_for
from ..campaign.kind import Kind
from ..campaign.labs.outage import Outage
from ..campaign.labs.pool import Pool
from ..campaign.phrases import plural
from ..campaign.result import Result, common_result
from ..campaign.run import CampaignRun
from ..campaign.session import Approver
from ..campaign.state import Update, upgrade
from .briefing import MIN_CONTEXT
from .conclusion import standing, write_conclusion
from .graph import build_code_graph
from .lab import CodeLab
from .nodes import CodeSession
from .opening import START_ANEW, for_a_model, for_a_try, named_by_commands, warn_about_spec
from .patch import chosen_version
from .project import MAX_FILE_BYTES, Project, read_project
from .state import CodeTrial
from .view import CodeCampaign

COPIES = "work"  # in the campaign's folder: the copies of the project, during a run

_ADVICE = {  # by the cause of a baseline's failure
    "tampering": "If the run makes that file, list it in .gitignore or delete it from the project.",
    "not_loaded": "It must load them from the folder that it starts in, and not from an installed "
    "copy or a full path. If they must be compiled first, add a build command under [code].",
}

logger = logging.getLogger("steploop.campaign")


def _result(campaign: CodeCampaign) -> Result:
    """Nothing built in can write an edit, so without a model they all came through `try`."""
    return replace(
        common_result(campaign), planner="model" if campaign.state["model"] else "person"
    )


def _details(campaign: CodeCampaign) -> list[str]:
    advice = "`steploop diff` shows the best version, and `steploop apply` takes it."
    return ["", advice] if len(campaign.kept) > 1 else []


def _check_spec(campaign: CodeCampaign, spec: Spec) -> None:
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


# The kind of a spec that has [code].
CODE = Kind(
    trial_fields=("verdict", "parent", "source"),
    build_graph=build_code_graph,
    view=CodeCampaign,
    result=_result,
    standing=standing,
    conclusion=write_conclusion,
    details=_details,
    briefing=standing,
    check_spec=_check_spec,
)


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
    if model.context_size and model.context_size < MIN_CONTEXT:
        raise InputError(
            f"A context of {model.context_size:,} tokens is too small for a code experiment, which "
            f"needs {MIN_CONTEXT:,}. Give the model's real --context-size."
        )
    project = read_project(run.spec, run.folder)
    opening = for_a_model(run, project, model.model)
    return _run_graph(run, project, opening, model, parallel, approve, resume)


def try_files(run: CampaignRun[CodeCampaign], idea: str) -> tuple[CodeCampaign, CodeTrial]:
    """What `steploop try` does: judge the files as they stand. Returns their trial too."""
    project = read_project(run.spec, run.folder)
    opening = for_a_try(run, project, idea)
    campaign = _run_graph(run, project, opening, resume="run `steploop try` again.")
    trial = campaign.trial_with(project.editable)
    assert trial
    return campaign, trial


def discard_version(campaign: CodeCampaign, folder: Path, number: int) -> list[int]:
    """Stop keeping a version and those built on it, and return the ones that were kept."""
    if chosen_version(campaign, number)["verdict"] != "kept":
        kept = ", ".join(map(str, campaign.state["kept"][1:])) or "none"
        raise InputError(f"Trial {number} is not a kept edit. Those are: {kept}.")
    undone: dict[int, dict[str, Any]] = {}
    for trial in campaign.versions[number - 1 :]:
        if trial["trial"] == number or trial["parent"] in undone:
            why = "the user discarded " + ("it" if trial["trial"] == number else f"trial {number}")
            undone[trial["trial"]] = {**trial, "verdict": "discarded", "why": why, "undone": number}
            if trial["status"] == "pending":
                undone[trial["trial"]]["status"] = "ok" if trial["verdict"] else "withdrawn"
    update = upgrade(campaign.state)
    update["trials"] = [*update.get("trials", []), *undone.values()]
    update["kept"] = [each for each in campaign.state["kept"] if each not in undone]
    update |= {"tuning": None, "stop_reason": None, "conclusion": ""}
    build_code_graph().compile(saver_for(folder)).update_state(CONFIG, update, as_node="conclude")
    return [each for each in campaign.state["kept"] if each in undone]


def _run_graph(
    run: CampaignRun[CodeCampaign],
    project: Project,
    opening: Update,
    model: ChatModel | None = None,
    parallel: int = 1,
    approve: Approver | None = None,
    resume: str = "",
) -> CodeCampaign:
    """Run to the end. Raises InputError if the baseline fails."""
    warn_about_spec(run.spec, project)
    sandbox = _sandbox_for(run.spec, project, is_attended=approve is not None)
    spec = _without_keys(run.spec, model)
    with ExitStack() as stack:
        outage = Outage(spec.budget.outage)
        home = run.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = Pool(run.folder, parallel, outage=outage, resume=resume)
        lab = CodeLab(spec, project, sandbox, pool, home.resolve() / COPIES)
        lab.remove_copies()  # those of a run that was killed
        _check_disk_space(project, home, parallel + bool(spec.code and spec.code.build))
        if len(project.editable) > 1 and not lab.sees_reads:
            logger.warning(
                "The disk of %s records no reads, so an edit of a file that the evaluator loads "
                "from elsewhere will go unnoticed. Another --dir may lie on one that does.",
                home,
            )
        stack.callback(lab.remove_copies)
        stack.enter_context(pool)
        session = CodeSession(**run.session_fields(), lab=lab, model=model)
        session.model_name = model.model if model else None
        session.approve, session.outage = approve, outage
        campaign = run.invoke(opening, session)
    if problem := campaign.baseline_problem:
        advice = _advice_for_baseline(campaign, project, sandbox)
        raise InputError(
            f"The project does not run as it is, so no model was asked. {problem}\n{advice}"
        )
    return campaign


def _sandbox_for(spec: Spec, project: Project, is_attended: bool) -> Sandbox | None:
    """The spec's sandbox. From now on, what it lets in is a secret."""
    assert spec.code
    allow = spec.code.allow
    for name in filter(os.getenv, allow.env):
        hide(name, os.environ[name].strip())
        hide_variables({name: os.environ[name]})  # a program may print only a part of it
    if not spec.code.sandbox:
        return None
    read, write = (tuple(map(os.path.realpath, paths)) for paths in (allow.read, allow.write))
    secret = secret_paths(project.root, project.paths)
    sandbox = Sandbox(write, read, secret, allow.env, allow.network)
    if problem := sandbox.problem():
        if spec.code.unattended and not is_attended:
            raise InputError(
                f"The sandbox does not work here: {problem}. Remove `unattended` and read each "
                "edit, or set sandbox = false under [code] to run them unread with your own rights."
            )
        logger.warning("The sandbox does not work here (%s). Read each edit with care.", problem)
    for path in secret:
        if is_env_file(path) and not sandbox.hides(path):
            hide_variables(variables_in(Path(path)), spec.public_names)
    for path in filterfalse(os.path.exists, write):  # only what exists can be opened
        try:
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            raise InputError(f"code.allow.write: cannot make {path}: {error.strerror}.") from None
    return sandbox


def _without_keys(spec: Spec, model: ChatModel | None) -> Spec:
    """The spec, with a blank for each variable that holds a model's key, unless it is allowed."""
    assert spec.experiment and spec.code
    spec.hide_secrets(model.secrets if model else ())
    blanks = {
        name: ""
        for name, value in os.environ.items()
        if name in KEY_VARIABLES or (model and model.holds_key(value))
        if name not in spec.code.allow.env and not spec.code.sandbox  # which passes on only a few
    }
    return replace(spec, experiment=replace(spec.experiment, env=blanks | {**spec.experiment.env}))


def _advice_for_baseline(campaign: CodeCampaign, project: Project, sandbox: Sandbox | None) -> str:
    if advice := _ADVICE.get(campaign.baseline.get("cause", "")):
        return advice
    if not sandbox:
        return "Mend that, and run again."
    scripts = (project.root / path for path in named_by_commands(campaign.spec, project))
    texts = [f.read_text("utf-8", "replace") for f in scripts if f.stat().st_size < MAX_FILE_BYTES]
    assert campaign.spec.experiment
    sources = "\n".join([*campaign.spec.experiment.command, *texts, *project.editable.values()])
    output = campaign.output_of(campaign.baseline)
    if line := sandbox.allow_line_for(output, sources):
        advice = f"It ran in a sandbox. If that is the cause, put this under [code]:\n  {line}"
    else:
        advice = (
            "Mend that, and run again. If it runs outside the sandbox, open what it needs under "
            '[code], as in allow = { read = ["…"], write = ["…"], env = ["…"], network = true }.'
        )
    return f"{advice}\nA command that brings its own container needs sandbox = false."


def _check_disk_space(project: Project, folder: Path, copies: int) -> None:
    needed = copies * sum((project.root / path).stat().st_size for path in project.paths)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Copying {project.root} {plural(copies, 'time')} takes {needed / 1e9:.1f} GB, and "
            f"{folder} has {free / 1e9:.1f} GB free. Move large data out of the project."
        )
