"""What runs next: from the tasks of one step to the agenda of the following one.

`route`, `arrange` and `tasks_due` are all that a plain graph needs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from ..control import END, MISSING, START, Send, Target
from ..errors import InvalidUpdateError, warn
from .blueprint import Blueprint, Join
from .result import TaskResult

AnyTask = TypeVar("AnyTask", bound=TaskResult)
Arrivals = Mapping[str, list[str]]  # for each join under way, the sources that have run


class Agenda(NamedTuple):
    """Everything that a run still means to do. With the state, it is all a checkpoint holds."""

    due: Sequence[Target] = ()  # nodes by name, then Sends as they were made: the order of writes
    joins: Arrivals = MappingProxyType({})
    deferred: Sequence[str] = ()  # nodes that wait until nothing else is due
    input: Any = MISSING  # input that has been received, and not yet applied


def route(blueprint: Blueprint, agenda: Agenda, finished: Sequence[TaskResult]) -> Agenda:
    """The agenda after a step whose tasks have all `finished`."""
    targets: list[Target] = []
    for task in finished:
        targets += task.goto
        if not task.error:  # where an error handler took the node's place, its edges do not count
            targets += blueprint.edges.get(task.name, ())
        targets += task.routes
    if not (blueprint.joins or blueprint.deferred):
        return Agenda(arrange(targets), agenda.joins, agenda.deferred)
    joins, completed = _advance_joins(blueprint, open_joins(blueprint, agenda), finished)
    due, deferred = _hold_deferred(blueprint, targets + completed, agenda.deferred)
    return Agenda(due, joins, deferred)


def arrange(targets: list[Target]) -> list[Target]:
    """Each named node once, by name, then every Send. END is no task, so it is left out."""
    if len(targets) == 1:
        return [] if targets[0] == END else targets
    if not targets:
        return targets
    names = sorted({target for target in targets if isinstance(target, str)} - {END})
    return [*names, *(target for target in targets if isinstance(target, Send))]


def tasks_due(agenda: Agenda) -> Iterator[tuple[str, str, Any]]:
    """The node, slot and argument of each task. Sends are numbered, since a node may have many."""
    sends = 0
    for target in agenda.due:
        # A target may be a member of a text enum. str.__str__ gives its value, the node's name.
        if isinstance(target, Send):
            yield str.__str__(target.node), str(sends), target.arg
            sends += 1
        else:
            yield str.__str__(target), "", MISSING


def check_targets(blueprint: Blueprint, source: str, targets: Sequence[Any]) -> None:
    for target in targets:
        name = target.node if isinstance(target, Send) else target
        if name == END:
            if isinstance(target, Send):
                raise InvalidUpdateError(f"{source!r} made a Send to END. Send it to a node.")
        elif not isinstance(name, str) or name not in blueprint.nodes:
            raise ValueError(
                f"{source!r} routed to {name!r}, which is not a node. "
                f"Choose END or one of {list(blueprint.nodes)}."
            )


# Parallel tasks


def in_start_order(blueprint: Blueprint, tasks: Iterable[AnyTask]) -> list[AnyTask]:
    """Sends first, then nodes as they were added: the order in which tasks start and are listed."""
    rank = {name: index for index, name in enumerate([START, *blueprint.nodes])}
    return sorted(tasks, key=lambda task: -1 if task.slot else rank.get(task.name, len(rank)))


# Joins and deferred nodes


def reroute(blueprint: Blueprint, agenda: Agenda, edit: TaskResult) -> Agenda:
    """The agenda after update_state, whose `edit` takes the place of the step that was due.

    That step is dropped, but for its joins and deferred nodes: nothing would make those due again.
    """
    complete = _complete_joins(blueprint, agenda.joins)
    irreplaceable = [*blueprint.deferred, *(join.target for join in complete)]
    kept = [target for target in agenda.due if target in irreplaceable]
    joins, completed = _advance_joins(blueprint, agenda.joins, [edit])
    targets = [*edit.goto, *blueprint.edges.get(edit.name, ()), *edit.routes, *completed]
    due, deferred = _hold_deferred(blueprint, targets, agenda.deferred, kept)
    return Agenda(due, joins, deferred)


def _hold_deferred(
    blueprint: Blueprint,
    targets: list[Target],
    waiting: Sequence[str],
    kept: Sequence[Target] = (),
) -> tuple[list[Target], list[str]]:
    """What is due and what waits. Deferred nodes wait as long as a step leads to another node."""
    named = {target for target in targets if isinstance(target, str)} - {END}
    held = sorted(named & blueprint.deferred)
    if named.difference(held, kept):
        due = [target for target in (*targets, *kept) if target not in held]
        return arrange(due), sorted({*waiting, *held})
    return arrange([*targets, *kept, *waiting]), []


def open_joins(blueprint: Blueprint, agenda: Agenda) -> Arrivals:
    """The joins once the due nodes are dealt with: one whose target was due starts again."""
    complete = _complete_joins(blueprint, agenda.joins)
    used = {join.key for join in complete if join.target in agenda.due}
    return {key: arrived for key, arrived in agenda.joins.items() if key not in used}


def _complete_joins(blueprint: Blueprint, joins: Arrivals) -> list[Join]:
    return [join for join in blueprint.joins if join.sources.issubset(joins.get(join.key, ()))]


def _advance_joins(
    blueprint: Blueprint, before: Arrivals, finished: Sequence[TaskResult]
) -> tuple[Arrivals, list[Target]]:
    """The joins after these tasks, and the targets of those that they complete."""
    names = {task.name for task in finished if not task.error}
    after: dict[str, list[str]] = {}
    completed: list[Target] = []
    for join in blueprint.joins:
        earlier = set(before.get(join.key, ()))
        arrived = join.sources & (earlier | names)
        if arrived:
            after[join.key] = sorted(arrived)
        if arrived == join.sources and arrived != earlier:
            completed.append(join.target)
    return after, completed


def warn_of_open_joins(blueprint: Blueprint, agenda: Agenda) -> None:
    for join in blueprint.joins:
        if join.key in agenda.joins and join.target != END:
            absent = sorted(join.sources.difference(agenda.joins[join.key]))
            warn(
                f"The run ended while {join.target!r} still waited for {absent}. "
                "If a branch may be skipped, use separate edges and defer=True."
            )
