"""Turn a reply, or a TUNE's next values, into a new trial."""

from ....engine.llm import estimate_tokens
from ....tools.errors import InputError
from ....tools.experiments import trial_seed
from ....tools.search import Params
from ..state import Source, Update
from ..wording.phrases import assignments, shorten
from .campaign import CodeCampaign
from .edits import apply_edits
from .ledger import outcome
from .reply import Reply
from .state import CodeTrial, Files, Tuning, digest, digests
from .tuning import start_tuning, with_values

MAX_IDEA = 300  # characters


def from_reply(campaign: CodeCampaign, reply: Reply, parent: CodeTrial, room: int) -> Update:
    """A reply's edit as a trial, and its TUNE. Raises InputError, with words for the model.

    `room` is how many tokens the files may take, if they are to be shown again.
    """
    if not reply.edits and not reply.tunes:
        raise InputError("it has no SEARCH/REPLACE block, no whole file and no TUNE line")
    idea = shorten(reply.idea, MAX_IDEA)
    files = apply_edits(campaign.files_of(parent), reply.edits)
    update: Update = {}
    if (version := campaign.trial_with(files)) is None:
        if estimate_tokens("".join(files.values())) > room:
            raise InputError("the files would grow too large for your context")
        update = new_trial(campaign, files, idea, parent["trial"], "model")
        version = update["trials"][0]
    elif not reply.tunes or version["status"] in ("failed", "withdrawn"):
        raise InputError(
            f"it leaves the files of #{version['trial']}, which were already tried: "
            f"{outcome(campaign, version)}. Try another edit"
        )
    if reply.tunes:
        update["tuning"] = start_tuning(reply.tunes, files, idea, version["trial"])
    return update


def from_values(campaign: CodeCampaign, tuning: Tuning, values: Params) -> Update:
    """A trial of the tuned version, with these values for its constants."""
    files = with_values(campaign.files_of(campaign.version(tuning["parent"])), values)
    by_name = {key.rpartition(":")[2]: value for key, value in values.items()}
    params = by_name if len(by_name) == len(values) else values  # two files may share a name
    idea = f"{tuning['idea']} ({assignments(params)})"
    update = new_trial(campaign, files, idea, tuning["parent"], "surrogate")
    update["trials"][0]["params"] = params
    return update


def new_trial(
    campaign: CodeCampaign, files: Files, idea: str, parent: int | None, source: Source
) -> Update:
    """A pending trial, and the texts that the state does not hold yet."""
    number = 1 if parent is None else len(campaign.versions) + 1
    trial = CodeTrial(
        trial=number,
        status="pending",
        params={},
        metrics={},
        observations={},
        source=source,
        chosen_by="builtin" if source == "surrogate" else "model" if parent else "person",
        reason=idea,
        seed=trial_seed(campaign.state["seed"], number),
        idea=idea,
        parent=parent,
        verdict=None,
        files=digests(files),
        approved=parent is None,
        runs=[],
        jobs_done=0,
    )
    texts = {digest(text): text for text in files.values()}
    unseen = {key: text for key, text in texts.items() if key not in campaign.state["texts"]}
    return {"trials": [trial], "texts": unseen}
