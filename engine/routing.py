"""What runs next: from the tasks of one step to the agenda of the following one."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .control import END, START, Send, Target
from .errors import InvalidUpdateError

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph
    from .task import Task


class Join(NamedTuple):
    """`target` runs once all of `sources` have run."""

    sources: frozenset[str]
    target: str

    @property
    def key(self) -> str:
        return f"{'|'.join(sorted(self.sources))}:{self.target}"


@dataclass(slots=True)
class Agenda:
    """Everything that a run still means to do. With the state, it is all a checkpoint holds."""

    due: list[Target]  # nodes by name, then Sends as they were made: the order of their writes
    joins: dict[str, list[str]]  # for each join under way, the sources that have run
    deferred: list[str]  # nodes that wait until nothing else is due


def route(graph: "CompiledStateGraph", agenda: Agenda, finished: Sequence["Task"]) -> Agenda:
    """The agenda after the `finished` tasks."""
    targets: list[Target] = []
    for task in finished:
        targets += task.goto
        targets += task.node.edges
        targets += task.routes
    joins = agenda.joins
    if graph.joins:
        joins, completed = _advance(graph.joins, joins, {task.node.name for task in finished})
        targets += completed
    due, deferred = arrange(targets), agenda.deferred
    if graph.deferred:
        held = [name for name in due if isinstance(name, str) and name in graph.deferred]
        due = [target for target in due if target not in held]
        deferred = sorted({*deferred, *held})
        if not due:
            due, deferred = list(deferred), []
    return Agenda(due, joins, deferred)


def arrange(targets: list[Target]) -> list[Target]:
    """Each named node once, by name, then every Send."""
    if len(targets) == 1:
        return [] if targets[0] == END else targets
    names = sorted({target for target in targets if isinstance(target, str)} - {END})
    return [*names, *(target for target in targets if isinstance(target, Send))]


def _advance(
    joins: list[Join], progress: dict[str, list[str]], ran: set[str]
) -> tuple[dict[str, list[str]], list[str]]:
    waiting, completed = {}, []
    for join in joins:
        arrived = join.sources & ran.union(progress.get(join.key, ()))
        if arrived == join.sources:
            completed.append(join.target)
        elif arrived:
            waiting[join.key] = sorted(arrived)
    return waiting, completed


def check_targets(graph: "CompiledStateGraph", source: str, targets: Sequence[Any]) -> None:
    for target in targets:
        name = target.node if isinstance(target, Send) else target
        if name == END:
            if name is not target:
                raise InvalidUpdateError(f"{source!r} made a Send to END. Send it to a node.")
        elif not isinstance(name, str) or name not in graph.nodes or name == START:
            raise ValueError(
                f"{source!r} routed to {name!r}, which is not a node. "
                f"Choose END or one of {list(graph.nodes)[1:]}."
            )


def warn_of_open_joins(graph: "CompiledStateGraph", agenda: Agenda) -> None:
    for join in graph.joins:
        if join.key in agenda.joins and join.target != END:
            absent = sorted(join.sources.difference(agenda.joins[join.key]))
            warnings.warn(
                f"The run ended while {join.target!r} still waited for {absent}. "
                "If a branch may be skipped, use separate edges and defer=True.",
                stacklevel=2,
            )
