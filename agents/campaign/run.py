"""One run of a campaign: hold the folder, reconcile the spec, and invoke the graph."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic, Self

from ...engine.plain import check_whole, is_whole
from ...tools.errors import InputError
from ...tools.experiments import Spec
from .folder import CONFIG, PathLike, as_folder, held, saver_for, stored_state
from .kind import C, Kind
from .progress import Progress, unfailing
from .session import BaseSession
from .spec_changes import SpecWatcher, current_spec, opening_state, under_spec, warn_of_changes
from .state import FORMAT, Update, by_number, new_state, upgrade


class CampaignRun(Generic[C]):
    """One call of `optimize`, `ask` or `tell`. Its `with` block holds the folder."""

    def __init__(
        self,
        kind: Kind[C],
        spec: Spec,
        dir: PathLike | None,
        seed: int | None,
        trials: int | None = None,
        confirm: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise InputError(f"progress must be a function, such as print, not {progress!r}.")
        if seed is not None and not is_whole(seed):
            raise InputError(f"The seed must be a whole number, not {seed!r}.")
        self.kind, self.folder = kind, None if dir is None else as_folder(dir)
        self.progress = progress and unfailing(progress)
        self._declared, self._seed = spec, None if seed is None else int(seed)
        self._trials = None if trials is None else check_count("trials", trials)
        self._confirm = None if confirm is None else check_count("confirm", confirm, least=0)
        self._watcher = SpecWatcher(spec)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.stored: C | None = None
            if self.folder:
                stack.enter_context(held(self.folder))
                if state := stored_state(self.folder):
                    self.stored = opened(lambda spec: self.kind, state, str(self.folder))
            self.spec = current_spec(
                self.kind, self._declared, self.stored, trials=self._trials, confirm=self._confirm
            )
            self.exits = stack.pop_all()  # for whatever must be closed when the run ends
        if self.stored:
            warn_of_changes(self._declared, self.stored)
        return self

    def __exit__(self, *exception: object) -> None:
        self.exits.close()

    @property
    def campaign(self) -> C:
        """The campaign as it stood before this run, under today's spec."""
        return under_spec(self.spec, self.stored or self.kind.view(self.spec, new_state()))

    def opening(self, model_name: str | None) -> Update:
        """The graph's input, as far as any kind has it."""
        update = opening_state(self._declared, self.spec, self.stored, self._seed, model_name)
        return update | ({"folder": str(self.folder.resolve())} if self.folder else {})

    def session_fields(self) -> dict[str, Any]:
        """What any kind's session takes from the run."""
        return {
            "spec": self.spec,
            "kind": self.kind,
            "watcher": self._watcher,
            "folder": self.folder,
            "progress": self.progress,
        }

    def invoke(self, update: Update, session: BaseSession) -> C:
        """Apply an update, and run until the campaign ends or waits for a person."""
        graph = self.kind.build_graph().compile(saver_for(self.folder) if self.folder else None)
        state = graph.invoke(update, CONFIG, context=session)
        if session.model_error:
            raise session.model_error
        return self.kind.view(session.spec, state)


def opened(kind_of: Callable[[Spec], Kind[C]], state: dict[str, Any], source: str) -> C:
    """The campaign in a stored state of any format so far. `source` is named in an error."""
    if state["format"] > FORMAT:
        raise InputError(
            f"{source}: the campaign has format version {state['format']}, and this steploop "
            f"reads up to {FORMAT}. Upgrade steploop."
        )
    spec, update = Spec.from_json(state["spec"]), upgrade(state)
    # It keeps its format until a run writes to it.
    update |= {"format": state["format"]}
    update["trials"] = by_number(state["trials"], update.get("trials", []))
    return kind_of(spec).view(spec, state | update)


def check_count(name: str, value: object, least: int = 1) -> int:
    try:
        return check_whole(name, value, least)
    except ValueError as error:
        raise InputError(str(error)) from None
