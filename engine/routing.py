"""What runs next: from the tasks of one step to the agenda of the following one."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .control import END, START, Send, Target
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


def route(
    graph: "CompiledStateGraph", agenda: Agenda, finished: Sequence["Task"], ran: bool = True
) -> Agenda:
    """The agenda after the `finished` tasks.

    If what was due never `ran`, as in update_state, it is dropped, but for joins and deferred
    nodes: nothing would make those due again.
    """
    targets: list[Target] = []
    for task in finished:
        targets += task.goto
        targets += task.node.edges
        targets += task.routes
    if not (graph.joins or graph.deferred):
        return Agenda(arrange(targets), agenda.joins, agenda.deferred)

    before = agenda.joins
    left = [] if ran else [name for name in agenda.due if name in _gathering(graph, before)]
    joins, completed = _advance(graph.joins, spent(graph, agenda) if ran else before, finished)
    due = arrange(targets + completed)
    held = {name for name in due if isinstance(name, str) and name in graph.deferred}
    due = [target for target in (*due, *left) if isinstance(target, Send) or target not in held]
    deferred = sorted(held.union(agenda.deferred))
    if all(isinstance(target, Send) or target in left for target in due):
        due, deferred = [*due, *deferred], []
    return Agenda(arrange(due), joins, deferred)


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


def spent(graph: "CompiledStateGraph", agenda: Agenda) -> dict[str, list[str]]:
    """The joins once the due nodes are dealt with: a complete join then starts again."""
    done = {join.key for join in _complete(graph, agenda.joins) if join.target in agenda.due}
    return {key: arrived for key, arrived in agenda.joins.items() if key not in done}


def _complete(graph: "CompiledStateGraph", joins: dict[str, list[str]]) -> list[Join]:
    return [join for join in graph.joins if join.sources.issubset(joins.get(join.key, ()))]


def _gathering(graph: "CompiledStateGraph", joins: dict[str, list[str]]) -> list[str]:
    return [*graph.deferred, *(join.target for join in _complete(graph, joins))]


def _advance(
    joins: list[Join], before: dict[str, list[str]], finished: Sequence["Task"]
) -> tuple[dict[str, list[str]], list[Target]]:
    """The joins after these tasks, and the targets of those that they complete."""
    names = {task.name for task in finished}
    after: dict[str, list[str]] = {}
    completed: list[Target] = []
    for join in joins:
        earlier = set(before.get(join.key, ()))
        if arrived := join.sources & (earlier | names):
            after[join.key] = sorted(arrived)
        if arrived == join.sources != earlier:
            completed.append(join.target)
    return after, completed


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
