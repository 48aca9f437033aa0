"""Run the campaigns of a comparison, and add up what each side's prompts cost."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from ....engine import AIMessage, BaseMessage
from ....engine.llm import (
    ChatModel,
    ContextOverflowError,
    ScriptedModel,
    count_tokens,
    counts_are_estimates,
)
from ....engine.llm.values import to_json
from ....tools.errors import InputError
from ....tools.experiments import Spec
from ....tools.search import Params
from ...api import find_campaign, load_campaign, optimize
from ...campaign.phrases import outcome
from ...campaign.progress import Progress
from ...campaign.state import Trial, new_state
from ...campaign.view import BaseCampaign
from ...experiment.planning.advisor import for_decisions
from ...experiment.planning.briefing import brief
from ...experiment.planning.builtin import plan_by_rules
from ...experiment.planning.notes import Notes
from ...experiment.session import Prompter, Situation
from ...experiment.view import Campaign
from .baselines import Conversation, as_reply

BRIEFING = "briefing"
OVERFLOW = "context_overflow"
MAX_FAILURES = 5  # that are shown


@dataclass(frozen=True)
class Side:
    """What one way of prompting cost and found."""

    name: str
    calls: int
    prompt_tokens: int
    completion_tokens: int
    estimated: bool
    stop_reason: str | None  # a campaign's, or context_overflow
    best: Trial | None
    replies_replaced: int  # by a guard. If many are, the best result is the surrogate's work
    calls_without_best: int  # made after the best trial so far had left the prompt
    cumulative: list[int]  # the prompt tokens spent to reach each trial

    def total(self, trials: int) -> int | None:
        """The prompt tokens spent to reach a trial, if this side got that far."""
        return self.cumulative[trials - 1] if trials <= len(self.cumulative) else None


@dataclass(frozen=True)
class Setup:
    """All that the sides have in common."""

    spec: Spec
    experiment: Callable[..., Any] | None
    folder: Path
    seed: int | None
    trials: int | None
    progress: Progress

    def run(self, name: str, model: ChatModel, prompter: Prompter) -> BaseCampaign:
        folder = self.folder / name.replace(" ", "-")
        if (kept := find_campaign(folder)) and kept.state["model"] != model.model:
            raise InputError(f"{folder} was not run with {model.model}. Give another --dir.")
        try:
            optimize(
                # With a memory, one side would read another's conclusion. Each is asked for every
                # trial, as a conventional agent is, so that only their prompts differ.
                replace(self.spec, memory=None, consult="always"),
                self.experiment,
                model,
                folder,
                self.seed,
                trials=self.trials,
                confirm=0,
                progress=lambda line: self.progress(f"{name}: {line}"),
                prompter=prompter,
            )
        except ContextOverflowError as error:
            self.progress(f"{name}: {error}")
            return load_campaign(folder).after({"stop_reason": OVERFLOW})
        return load_campaign(folder)


def run_sides(setup: Setup, windows: Iterable[int], model: ChatModel | None) -> list[Side]:
    """Measure the briefing, a sliding window of each size, and the full history."""
    sliding = {f"window {turns}": Conversation(turns) for turns in sorted(windows)}
    sides: dict[str, Prompter] = {BRIEFING: brief, **sliding, "full history": Conversation()}
    if model:  # each side is a campaign of its own, and the endpoint says what it cost
        return [_side(name, each, setup.run(name, model, each)) for name, each in sides.items()]
    # A script ignores its prompt, so one campaign serves, with every side's request counted.
    script = _Script(sides, setup.progress)
    quiet = replace(setup, progress=lambda _: None)  # its lines would speak of a model
    campaign = quiet.run("scripted", ScriptedModel(lambda _: script.reply), script)
    for trial in campaign.failed[:MAX_FAILURES]:
        setup.progress(f"Trial {trial['trial']} {outcome(trial)}")
    return [_side(name, each, campaign, script.spent[name]) for name, each in sides.items()]


def schema_tokens(spec: Spec) -> int:
    """The size of the first request's `response_format`. Later ones offer an action or two more."""
    notes = Notes(replace(spec, memory=None)).whole
    return _schema_tokens(Situation(Campaign(spec, new_state()), [], notes=notes))


def _schema_tokens(situation: Situation) -> int:
    model = ScriptedModel(["{}"])
    for_decisions(model, situation).invoke("Decide.")
    return count_tokens(to_json(model.requests[0]["response_format"]))


def stand_in(spec: Spec, params: Params, seed: int) -> dict[str, float]:
    """A noisy hill for each metric, in place of an experiment that may be costly to run."""
    noise, results = Random(seed), {}
    for metric, goal in spec.metrics.items():
        peak, distance = Random(metric), 0.0
        for name, value in params.items():
            parameter = spec.space.parameters[name]
            gap = parameter.position(value) - parameter.position(parameter.sample(peak))
            distance += min(gap**2, 1)
        height = 100 / (1 + distance) + noise.uniform(-1, 1)
        results[metric] = round(height if goal.sign > 0 else 110 - height, 2)
    return results


class _Script:
    """A prompter that counts each side's request, and has the built-in planner's answer ready."""

    def __init__(self, sides: Mapping[str, Prompter], progress: Progress) -> None:
        self.reply = AIMessage("")
        self.spent: dict[str, dict[int, int]] = {name: {} for name in sides}  # by step
        self._sides, self._progress = sides, progress
        self._announced = 0  # the last trial that progress has named
        self._count = cache(lambda text: count_tokens([("user", text)]))  # most recur in each call

    def __call__(self, situation: Situation) -> list[BaseMessage]:
        campaign = situation.campaign
        step, trial = len(campaign.state["steps"]), len(campaign.budgeted) + 1
        if trial != self._announced and (trial == 1 or trial % 10 == 0):
            self._progress(f"[{trial}/{campaign.spec.budget.trials}] counting each side's tokens")
            self._announced = trial
        schema = _schema_tokens(situation)
        for name, prompter in self._sides.items():
            texts = (message.text for message in prompter(situation))
            self.spent[name][step] = schema + sum(map(self._count, texts))
        text = as_reply(plan_by_rules(_as_if_builtin(situation), []), situation.candidates)
        usage = {"input_tokens": self.spent[BRIEFING][step], "output_tokens": count_tokens(text)}
        self.reply = AIMessage(text, usage_metadata=usage)
        return brief(situation)


def _as_if_builtin(situation: Situation) -> Situation:
    """The planner times its reviews by its own hypotheses, which here count as the model's."""
    campaign = situation.campaign
    own = [{**h, "by": "builtin"} for h in campaign.state["hypotheses"] if h["by"] == "model"]
    return replace(situation, campaign=campaign.after({"hypotheses": own}))


def _side(
    name: str, prompter: Prompter, campaign: BaseCampaign, counted: Mapping[int, int] | None = None
) -> Side:
    """Add up a side's prompts: as we `counted` them for each step, or else as the endpoint did."""
    steps, usage = campaign.state["steps"], campaign.state["usage"]
    total, cumulative = 0, []
    for index, step in enumerate(steps):
        reported = sum(call["prompt_tokens"] for call in step.get("calls", []))
        total += reported if counted is None else counted.get(index, 0)
        if "trial" in step:
            cumulative.append(total)
    forgetful = prompter.calls_without_best(campaign) if isinstance(prompter, Conversation) else 0
    return Side(
        name=name,
        calls=usage["calls"],
        prompt_tokens=total,
        completion_tokens=usage["completion_tokens"],
        estimated=usage["estimated"] if counted is None else counts_are_estimates(),
        stop_reason=campaign.state["stop_reason"],
        best=campaign.best,
        replies_replaced=sum(step.get("note", "").startswith("replaced") for step in steps),
        calls_without_best=forgetful,
        cumulative=cumulative,
    )
