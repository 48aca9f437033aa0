"""A campaign's folder: its journal, and the logs of its trials."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from ...engine import JsonFileSaver, ThreadBusyError
from ...tools.errors import InputError
from ...tools.experiments import Spec
from .campaign import Campaign
from .code.campaign import CodeCampaign
from .code.graph import build_code_graph
from .graph import build_graph
from .inbox import Letter, peek
from .migration import readable
from .state import FORMAT
from .telling import with_told
from .wording.conclusion import write_conclusion

THREAD = "campaign"
CONFIG = {"configurable": {"thread_id": THREAD}}

PathLike = str | os.PathLike[str]


def as_folder(dir: PathLike) -> Path:
    if not isinstance(dir, str | os.PathLike):
        raise InputError(f"dir must be the path of the campaign's folder, not {dir!r:.60}.")
    return Path(os.path.expanduser(dir))


def load_campaign(dir: PathLike) -> Campaign:
    """Read a campaign, even a running or crashed one. It needs no file but the journal."""
    if campaign := find_campaign(as_folder(dir)):
        return campaign
    raise InputError(
        f"{dir}: there is no campaign here. Give the --dir of a run or an ask, which is "
        "steploop-NAME beside the spec unless you chose another."
    )


@contextmanager
def held(folder: Path, lock: str = "owner", patience: float = 0) -> Iterator[None]:
    """Hold one of the folder's locks, after waiting for it up to `patience` seconds.

    A run holds "owner" from reading the campaign to its last change.
    """
    deadline = time.monotonic() + patience
    with ExitStack() as stack:
        if not os.path.exists(folder):
            stack.callback(_remove_if_empty, folder)
        while not _try_to_lock(folder, lock, stack):
            if time.monotonic() >= deadline:
                raise ThreadBusyError(
                    f"The campaign in {folder} is in use by another run. Wait for that to end, or "
                    "stop it. Meanwhile `steploop status` still works."
                )
            time.sleep(0.02)
        yield


def _try_to_lock(folder: Path, lock: str, stack: ExitStack) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(saver_for(folder).claim(lock))
    except OSError as error:
        problem = f"cannot be the campaign's folder ({error.strerror})"
        raise InputError(f"{folder}: {problem}. Give another.") from None
    except ThreadBusyError:
        return False
    return True


def saver_for(folder: Path) -> JsonFileSaver:
    return JsonFileSaver(folder, private=False)


def _remove_if_empty(folder: Path) -> None:
    """So that a refused command leaves nothing behind."""
    with suppress(OSError):
        folder.rmdir()


def find_campaign(folder: Path) -> Campaign | None:
    """The campaign in a folder, with any results that were told and still wait in its inbox."""
    letters = peek(folder)  # first, since a message is deleted only once the journal has it
    stored = stored_campaign(folder)
    return stored and with_waiting(stored, letters)


def with_waiting(stored: Campaign, letters: list[Letter]) -> Campaign:
    campaign = with_told(stored, letters)
    if campaign is stored or not stored.state["conclusion"]:
        return campaign
    return campaign.after({"conclusion": write_conclusion(campaign)})


def stored_campaign(folder: Path) -> Campaign | None:
    if not folder.is_dir():
        return None
    values: dict[str, Any] = build_graph().compile(JsonFileSaver(folder)).get_state(CONFIG).values
    if values.get("spec", {}).get("code"):  # its state has more keys
        values = build_code_graph().compile(JsonFileSaver(folder)).get_state(CONFIG).values
    return campaign_from(values, str(folder)) if "format" in values else None


def campaign_from(values: dict[str, Any], source: str) -> Campaign:
    """The campaign in a stored state of any format so far. `source` is named in an error."""
    if values["format"] > FORMAT:
        raise InputError(
            f"{source}: the campaign has format version {values['format']}, and this steploop "
            f"reads up to {FORMAT}. Upgrade steploop."
        )
    spec = Spec.from_json(values["spec"])
    return (CodeCampaign if spec.code else Campaign)(spec, cast(Any, readable(values)))
