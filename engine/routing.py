"""What runs next: from the tasks of one step to the agenda of the following one."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .control import END, START, Send, Target, node_of
from .errors import InvalidUpdateError

if TYPE_CHECKING:
    from .checkpoint.outcome import Outcome
    from .compiled import CompiledStateGraph
    from .task import Task

AnyTask = TypeVar("AnyTask", bound="Outcome")


class Join(NamedTuple):
    """`target` runs once all of `sources` have run."""

    sources: frozenset[str]
    target: str

    @property
    def key(self) -> str:
        return f"{'|'.join(sorted(self.sources))}:{self.target}"


@dataclass(eq=False, repr=False)
class Agenda:
    """Everything that a run still means to do. With the state, it is all a checkpoint holds."""

    due: list[Target]  # nodes by name, then Sends as they were made: the order of their writes
    joins: dict[str, list[str]]  # for each join under way, the sources that have run
    deferred: list[str]  # nodes that wait until nothing else is due


def route(graph: "CompiledStateGraph", agenda: Agenda, finished: Sequence["Task"]) -> Agenda:
    """The agenda after a step whose tasks have all `finished`."""
    targets = _chosen_by(finished)
    if not (graph.joins or graph.deferred):
        return Agenda(arrange(targets), agenda.joins, agenda.deferred)
    joins, completed = _advance(graph, open_joins(graph, agenda), finished)
    due, deferred = _defer(graph, targets + completed, agenda.deferred)
    return Agenda(due, joins, deferred)


def reroute(graph: "CompiledStateGraph", agenda: Agenda, edit: "Task") -> Agenda:
    """The agenda after update_state, whose `edit` takes the place of the step that was due.

    That step is dropped, but for its joins and deferred nodes: nothing would make those due again.
    """
    gatherers = [*graph.deferred, *(join.target for join in _complete(graph, agenda.joins))]
    kept = [target for target in agenda.due if target in gatherers]
    joins, completed = _advance(graph, agenda.joins, [edit])
    due, deferred = _defer(graph, _chosen_by([edit]) + completed, agenda.deferred, kept)
    return Agenda(due, joins, deferred)


def _chosen_by(finished: Sequence["Task"]) -> list[Target]:
    targets: list[Target] = []
    for task in finished:
        targets += task.goto
        targets += task.node.edges
        targets += task.routes
    return targets


def _defer(
    graph: "CompiledStateGraph",
    targets: list[Target],
    waiting: list[str],
    kept: Sequence[Target] = (),
) -> tuple[list[Target], list[str]]:
    """What is due and what waits. Deferred nodes wait as long as a step leads to another node."""
    named = {target for target in targets if isinstance(target, str)} - {END}
    held = sorted(named & graph.deferred)
    if named.difference(held, kept):
        due = [target for target in (*targets, *kept) if target not in held]
        return arrange(due), sorted({*waiting, *held})
    return arrange([*targets, *kept, *waiting]), []


def arrange(targets: list[Target]) -> list[Target]:
    """Each named node once, by name, then every Send."""
    if len(targets) == 1:
        return [] if targets[0] == END else targets
    names = sorted({target for target in targets if isinstance(target, str)} - {END})
    return [*names, *(target for target in targets if isinstance(target, Send))]


def in_start_order(graph: "CompiledStateGraph", tasks: Iterable[AnyTask]) -> list[AnyTask]:
    """Sends first, then nodes as they were added: the order in which tasks start and are listed."""
    rank = {name: index for index, name in enumerate(graph.nodes)}
    return sorted(tasks, key=lambda task: -1 if task.slot else rank.get(task.name, len(rank)))


def slots(due: list[Target]) -> Iterator[tuple[Target, str]]:
    """Each target with its slot: Sends are numbered, since one node may have many."""
    sends = 0
    for target in due:
        if isinstance(target, Send) and target.node != START:
            yield target, str(sends)
            sends += 1
        else:
            yield target, ""


def open_joins(graph: "CompiledStateGraph", agenda: Agenda) -> dict[str, list[str]]:
    """The joins once the due nodes are dealt with: one whose target was due starts again."""
    done = {join.key for join in _complete(graph, agenda.joins) if join.target in agenda.due}
    return {key: arrived for key, arrived in agenda.joins.items() if key not in done}


def _complete(graph: "CompiledStateGraph", joins: dict[str, list[str]]) -> list[Join]:
    return [join for join in graph.joins if join.sources.issubset(joins.get(join.key, ()))]


def _advance(
    graph: "CompiledStateGraph", before: dict[str, list[str]], finished: Sequence["Task"]
) -> tuple[dict[str, list[str]], list[Target]]:
    """The joins after these tasks, and the targets of those that they complete."""
    names = {task.name for task in finished}
    after: dict[str, list[str]] = {}
    completed: list[Target] = []
    for join in graph.joins:
        earlier = set(before.get(join.key, ()))
        arrived = join.sources & (earlier | names)
        if arrived:
            after[join.key] = sorted(arrived)
        if arrived == join.sources and arrived != earlier:
            completed.append(join.target)
    return after, completed


def check_targets(graph: "CompiledStateGraph", source: str, targets: Sequence[Any]) -> None:
    for target in targets:
        name = node_of(target)
        if name == END:
            if isinstance(target, Send):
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
