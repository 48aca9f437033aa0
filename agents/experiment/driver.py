"""One run of the graph: hold the folder, reconcile the spec, invoke, and raise a model's error."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

from ...engine.llm import ChatModel
from ...tools.errors import InputError
from ...tools.experiments import Spec
from ...tools.function_tool import Tool
from .campaign import Campaign
from .folder import CONFIG, PathLike, as_folder, held, saver_for, stored_campaign
from .graph import build_graph
from .labs.lab import Lab
from .labs.outage import Outage
from .opening import cautions, check_seed, current_spec, opening_state, under_spec
from .planning.advisor import Advisor
from .planning.briefing import brief
from .planning.builtin import plan_by_rules
from .planning.notes import Notes
from .planning.planner import Planner, Prompter
from .planning.toolbox import ToolLike, open_tools
from .session import Approver, Progress, Session
from .state import CampaignState, new_state
from .watching import SpecWatcher

logger = logging.getLogger("steploop.campaign")


class CampaignRun:
    """One call of `optimize`, `ask` or `tell`. Its `with` block holds the folder."""

    def __init__(
        self,
        spec: Spec,
        dir: PathLike | None,
        seed: int | None,
        trials: int | None = None,
        confirm: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise InputError(f"progress must be a function, such as print, not {progress!r}.")
        self.folder = None if dir is None else as_folder(dir)
        self.progress = progress and unfailing(progress)
        self._declared, self._seed = spec, check_seed(seed)
        self._overrides = {"trials": trials, "confirm": confirm}
        self._watcher, self._notes = SpecWatcher(spec), Notes(spec)
        self._planner: Planner = plan_by_rules
        self._tools: dict[str, Tool] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.folder:
                stack.enter_context(held(self.folder))
            self.stored = stored_campaign(self.folder) if self.folder else None
            self.spec = current_spec(self._declared, self.stored, self._overrides)
            self._model = self.stored.state["model"] if self.stored else None
            self._exits = stack.pop_all()
        for caution in cautions(self._declared, self.stored) if self.stored else ():
            logger.warning(caution)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    @property
    def campaign(self) -> Campaign:
        """The campaign as it stood before this run, under today's spec."""
        return under_spec(self.spec, self.stored or Campaign(self.spec, new_state()))

    def plan_with(
        self, model: ChatModel | None, prompter: Prompter = brief, tools: Iterable[ToolLike] = ()
    ) -> None:
        if model is None and self._model:
            logger.warning(
                "This campaign used the model %s, but none is given now, so the built-in "
                "planner takes over. To go on with the model, stop and name it again.",
                self._model,
            )
        if model is not None and not hasattr(model, "with_structured_output"):
            raise InputError(f"The model must be a ChatModel, not {type(model).__name__}.")
        self._model = model.model if model else None
        self.spec.hide_secrets(model.secrets if model else ())
        if model:
            self._planner = Advisor(model, prompter)
            self._tools = open_tools(self.spec, tools, self._exits)
        elif tools or self.spec.tools or self.spec.mcp:
            logger.warning("Only a model can call tools, and none is set, so they go unused.")
        if self.progress:
            planner = f"the model {self._model}" if model else "built-in (no model is set)"
            done = f"; resuming after {len(self.stored.finished)} trials" if self.stored else ""
            self.progress(f"Planner: {planner}{done}")

    def advance(
        self, lab: Lab, approve: Approver | None = None, outage: Outage | None = None
    ) -> Campaign:
        """Run until the campaign ends, or waits for a person."""
        session = self._session(lab)
        session.approve, session.outage = approve, outage or Outage()
        campaign = self._invoke(self.opening(), session)
        if session.model_error:
            raise session.model_error
        return campaign

    def record(self, update: dict[str, Any], lab: Lab) -> None:
        """After `advance`, make one more change to the state."""
        self._invoke(update, self._session(lab))

    def opening(self) -> dict[str, Any]:
        """The graph's input."""
        return opening_state(self._declared, self.spec, self.stored, self._seed, self._model)

    def _session(self, lab: Lab) -> Session:
        return Session(
            self.spec,
            lab,
            self._notes,
            self._planner,
            folder=self.folder,
            model=self._model,
            tools=self._tools,
            watcher=self._watcher,
            progress=self.progress,
        )

    def _invoke(self, input: Any, session: Session) -> Campaign:
        graph = build_graph().compile(saver_for(self.folder) if self.folder else None)
        state = graph.invoke(input, CONFIG, context=session)
        return Campaign(session.spec, cast(CampaignState, state))


def unfailing(progress: Progress) -> Progress:
    """`progress`, made safe from a terminal that has closed: the run does not need a reader."""

    def report(line: str) -> None:
        with suppress(OSError):
            progress(line)

    return report
