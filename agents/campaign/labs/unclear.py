"""Ask once which printed number is the metric, and read later trials in the same way.

A trial keeps the shape of the lines that it was read from, so the campaign's trials are all the
memory there is. A trial whose output is unclear keeps that output until the question is answered.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from ....tools.errors import InputError
from ....tools.experiments import Job, Spec
from ....tools.experiments.capture import DROPPED, fit_for_storing
from ....tools.experiments.mentions import MetricName
from ....tools.experiments.outcome import Shape
from ....tools.experiments.output import read_output
from ....tools.experiments.pruner import CatchUpPruner, Pruner
from ....tools.experiments.question import readings
from ....tools.experiments.tracker import STDERR
from ..state import Trial
from .pool import JobResult, job_result


def job_for(trial: Trial, spec: Spec, earlier: Sequence[Trial], pruner: Pruner | None) -> Job:
    """A pending trial's job, which knows how the `earlier` trials were read."""
    job = Job(trial["params"], trial["seed"], trial["trial"], pruner=pruner, optional=spec.optional)
    return replace(job, shapes=known_shapes(spec, earlier), curve_shape=curve_shape(earlier))


def known_shapes(spec: Spec, trials: Sequence[Trial]) -> dict[str, list[Shape]]:
    """For each metric, the shapes that it was read in: a person's choices, and then the oldest."""
    known: dict[str, list[Shape]] = {name: [] for name in spec.reported}
    for trial in trials:
        for name, shapes in known.items():
            shapes += [each for each in _shapes_of(trial, name, spec) if each not in shapes]
    return {name: sorted(each, key=lambda x: "picked" not in x) for name, each in known.items()}


def curve_shape(trials: Sequence[Trial]) -> str:
    """The shape of the lines that gave the newest curve."""
    return next((each["curve_shape"] for each in reversed(trials) if "curve_shape" in each), "")


def read_again(
    result: JobResult, spec: Spec, earlier: Sequence[Trial], saved_at: Path | None
) -> JobResult:
    """Read an unclear trial's saved output, with what has been settled since, or else by asking."""
    output, shapes = result["output"], known_shapes(spec, earlier)
    # It has ended, so it has no rivals. A curve is only of use if it starts at the first report.
    has_curve = spec.early_stop and not any(DROPPED in text for text in output.values())
    pruner = CatchUpPruner(spec.metrics[spec.objectives[0]], []) if has_curve else None
    job = replace(job_for(cast(Trial, result), spec, earlier, pruner), shapes=shapes)
    while True:
        reader = read_output(spec.reported, job, **output)
        outcome = reader.outcome()
        if not reader.question:
            kept = {key: result[key] for key in ("seconds", "log") if key in result}
            return job_result(job, fit_for_storing(outcome)) | kept
        question, answers = f"Trial {job.trial}: {outcome.error}", readings(reader.question)
        answer = _answer_at_terminal(question, len(answers))
        if answer is None:
            raise InputError(f"{question}\n{_how_to_answer(reader.question.metric.name, saved_at)}")
        if shape := answers[answer].shape:
            shapes[reader.question.metric.name].insert(0, shape)


def _shapes_of(trial: Trial, metric: str, spec: Spec) -> list[Shape]:
    if "shapes" in trial:
        return [shape] if (shape := trial["shapes"].get(metric)) else []
    # An earlier release kept only the line, and not which stream it was on.
    if metric not in trial.get("lines", ()):
        return []
    name = MetricName(metric, spec.metrics, trial["params"].values())
    mention = name.mention(trial["lines"][metric])
    return [Shape(words=stream + mention.shape) for stream in ("", STDERR)] if mention else []


def _answer_at_terminal(question: str, count: int) -> int | None:
    """The index of the reading that a person picks, or None if nobody is there or none fits."""
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return None
    print(question, file=sys.stderr)
    while True:
        print(
            f"Which is it? Type 1 to {count}, or Enter to stop: ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if not (typed := sys.stdin.readline().strip(" .\r\n")):
            return None
        if typed in map(str, range(1, count + 1)):
            return int(typed) - 1


def _how_to_answer(metric: str, saved_at: Path | None) -> str:
    advice = f"Add the right pattern to {metric} under [metrics], beside its goal, and run again."
    if saved_at is None:
        return advice
    return (
        f"{advice} The trial is then read from its saved output. If you change what the command "
        f"prints instead, delete {saved_at}, so that it runs again."
    )
