"""`debug=True`: each super-step told in plain words, on standard output."""

import reprlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ..kernel.control import END, MISSING, START, Command, Overwrite, Send, Target, node_of
from ..kernel.graph import name_of
from ..kernel.loop import is_breakpoint
from ..kernel.routing import TaskResult
from ..kernel.run import Position, Tasks, Watcher
from ..messages import BaseMessage
from ..run import FullRun


class Narrator(Watcher[FullRun]):
    """Says what was due and why, what was written and folded, where it led, and what was saved."""

    def __init__(self) -> None:
        self._reasons: dict[str, list[str]] = {}  # why each node is due, or waits to be

    async def run_begins(self, run: FullRun, position: Position) -> None:
        if isinstance(command := run.input, Command):
            if command.update is not None:
                _say(run, f"The input is a Command that writes {_brief(command.update)}.")
            for target in command.targets:
                self._reasons[node_of(target)] = ["the input's Command goes to it"]
        saved = (run.recorder and run.recorder.head) or {}
        if position.resumed:
            fork = f", a fork of {saved['parent']}" if saved["source"] == "fork" else ""
            _say(run, f"Resuming at checkpoint {position.checkpoint}{fork}.")
            for answer in (position.resumed.answers | position.resumed.early_answers).values():
                _say(run, f"  It has the answer {_brief(answer)}.")
        elif saved.get("parent"):
            _say(run, f"Starting from the state at checkpoint {saved['parent']}.")
        if position.agenda.input is not MISSING:
            _say(run, f"Step {position.step + 1}: the input")
            if run.recorder and not position.resumed:
                _say(run, f"  Saved it, not yet applied, as checkpoint {position.checkpoint}.")
        elif not position.agenda.due:
            _say(run, "Nothing is due, so the run ends.")

    async def step_begins(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        if tasks[0].name == START:
            return
        _say(run, f"Step {position.step + 1}")
        for task in tasks:
            if task.slot:
                why = f"it was sent {_brief(task.arg)}"
            else:
                why = " and ".join(self._reasons.pop(task.name, ["the checkpoint lists it"]))
            _say(run, f"  {_title(task)} is due because {why}.")

    async def task_ends(self, run: FullRun, position: Position, task: TaskResult) -> None:
        if task.status == "failed":
            _say(run, f"  {_title(task)} failed with {task.error}")
            return
        writer = _title(task)
        if task.error:
            _say(run, f"  {writer} failed with {task.error}")
            writer = "Its error handler"
        writes = ", ".join(f"{key} = {_brief(value)}" for key, value in task.writes)
        when = " in an earlier run" if task.recalled else ""
        when += f" on attempt {task.retries + 1}" if task.retries else ""
        if not isinstance(position.agenda.input, Command):  # whose writes have been told
            _say(run, f"  {writer} wrote {writes or 'nothing'}{when}.")
        branches = run.blueprint.branches.get(task.name, ())
        for branch, choice in zip(branches, task.choices, strict=False):
            _say(run, f"  Its router {branch.router.name} chose {_brief(choice)}.")
        if task.goto:
            _say(run, f"  Its Command goes to {_names(task.goto)}.")
        if task.record_id and not task.recalled:
            _say(run, "  Saved its result, without waiting for the rest of the step.")

    async def step_ends(
        self, run: FullRun, position: Position, tasks: Tasks, after: Position
    ) -> None:
        for line in _folds(run, position, tasks, after):
            _say(run, f"  {line}")
        for name, reason in _reasons(run, tasks, after):
            if reason not in self._reasons.setdefault(name, []):
                self._reasons[name].append(reason)
        for join in run.blueprint.joins:
            if absent := join.sources.difference(after.agenda.joins.get(join.key, join.sources)):
                _say(run, f"  {join.target} still waits for {_names(sorted(absent))}.")
        if after.agenda.deferred:
            _say(run, f"  Deferred until nothing else is due: {_names(after.agenda.deferred)}.")
        if run.recorder and run.recorder.head:
            changed = ", ".join(run.recorder.head["changes"])
            what = f"what changed in {changed}" if changed else "no change of state"
            _say(run, f"  Saved checkpoint {after.checkpoint}, with {what}.")
        if not after.agenda.due and not is_breakpoint(run.break_after, tasks):
            _say(run, "Nothing is due, so the run ends.")

    async def run_pauses(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        for task in tasks:
            for question in task.interrupts:
                _say(run, f"  {_title(task)} asks {_brief(question.value)}.")
        if tasks:
            saved = "What was asked is saved" if run.recorder else "Nothing is saved"
            _say(run, f"The run pauses. {saved}, and the step stays open: it is not folded.")
        else:
            _say(run, f"The run pauses at a breakpoint. Next is {_names(position.agenda.due)}.")


def _folds(run: FullRun, before: Position, tasks: Tasks, after: Position) -> Iterator[str]:
    """A sentence for each key that was written."""
    written: dict[str, list[Any]] = {}
    for key, value in (write for task in tasks for write in task.writes):
        written.setdefault(key, []).append(value)
    for key, values in written.items():
        reducer, result = run.blueprint.state.keys[key].reducer, _brief(after.values[key])
        if reducer is None:
            yield f"{key} has no reducer, so it is now {result}."
        elif any(isinstance(value, Overwrite) for value in values):
            yield f"{key} skips its reducer for an Overwrite, so it is now {result}."
        else:
            old = _brief(before.values[key]) if key in before.values else "nothing"
            new = ", then ".join(map(_brief, values[:5])) + ", …" * (len(values) > 5)
            yield f"{key}: the reducer {name_of(reducer)} took {old} and {new}, and made {result}."


def _reasons(run: FullRun, tasks: Tasks, after: Position) -> Iterator[tuple[str, str]]:
    """Each node that a step led to, with how."""
    for task in tasks:
        source = "START" if task.name == START else task.name
        edges = () if task.error else run.blueprint.edges.get(task.name, ())
        ways = {
            f"an edge leads to it from {source}": edges,
            f"the router after {source} chose it": task.routes,
            f"a Command from {source} goes to it": () if task.name == START else task.goto,
        }
        for reason, targets in ways.items():
            yield from ((target, reason) for target in targets if isinstance(target, str))
    for join in run.blueprint.joins:
        if join.sources.issubset(after.agenda.joins.get(join.key, ())):
            yield join.target, f"all of {_names(sorted(join.sources))} have run"
    for name in run.blueprint.deferred:
        if name in after.agenda.due:
            yield name, "its wait as a deferred node is over"


def _title(task: TaskResult) -> str:
    if task.name == START:
        return "The input"
    return f"{task.name} (Send {task.slot})" if task.slot else task.name


def _names(targets: Sequence[Target]) -> str:
    return ", ".join("END" if each == END else node_of(each) for each in targets) or "nothing"


class _Brief(reprlib.Repr):
    """A repr that fits on a line, however large the value."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 60
        self.maxlevel = 3

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, BaseMessage):
            return f"{type(x).__name__}({self.repr1(x.content, level - 1)})"
        if isinstance(x, Send):
            return f"Send({x.node!r}, {self.repr1(x.arg, level - 1)})"
        if type(x) is list and len(x) > self.maxlist and level > 0:  # the new items are at its end
            last = ", ".join(self.repr1(item, level - 1) for item in x[-3:])
            return f"[…{len(x) - 3} more, {last}]"
        try:
            return "END" if type(x) is str and x == END else super().repr1(x, level)
        except Exception:  # watching must never stop a run
            return f"<{type(x).__name__}>"


_brief = _Brief().repr


def _say(run: FullRun, line: str) -> None:
    """Print a line, under its subgraph's name. One write keeps parallel subgraphs' lines whole."""
    text = f"    [{run.namespace}] {line}\n" if run.namespace else f"{line}\n"
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
