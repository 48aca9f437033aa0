"""A compiled graph as plain data, and the rule for what runs next.

`route` takes the results of one step's tasks, and gives the agenda of the following step. It calls
none of the user's code: each task has asked its own routers already.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

from .control import END, MISSING, START, Interrupt, InvalidUpdateError, Send, Struct, Target, Write
from .driver import Code
from .state import Schema, StateRules, Values

# One attempt at a task calls its node and its routers. A wrapper is an `async def` that is given
# the Task and the attempt. It awaits `attempt()`, and may do so again, or cut it short.
# To stand in for the node, or to change its result, it assigns new `writes` and `goto` to the task.
# The routers are then asked about those. The task's `name`, `run` and `position` say where it is.
Attempt = Callable[[], Awaitable[None]]
Wrapper = Callable[[Any, Attempt], Awaitable[None]]


class Function:
    """The code of a node or router, which takes the state. `acall` is its async form, if any."""

    def __init__(self, name: str, call: Code, acall: Code | None = None) -> None:
        self.name, self.call, self.acall = name, call, acall


class Node(Struct):
    """A function of the graph. `schema` says which keys of the state it sees."""

    function: Function
    schema: Schema
    defer: bool  # it waits until no other node is due
    wrappers: Sequence[Wrapper] = ()  # innermost first


class Branch(NamedTuple):
    """A conditional edge. `paths` maps what the router returns to node names."""

    router: Function
    schema: Schema
    paths: Mapping[Hashable, str] | None

    def targets(self, choice: Any) -> list[Target]:
        choices = choice if isinstance(choice, list | tuple) else [choice]
        if self.paths is None:
            return list(choices)
        try:
            return [c if isinstance(c, Send) else self.paths[c] for c in choices]
        except KeyError as error:
            raise KeyError(
                f"The router {self.router.name!r} returned {error}, "
                f"which is not among its paths: {list(self.paths)}."
            ) from None


class Join(NamedTuple):
    """An edge with several sources: `target` runs once all of them have run."""

    sources: frozenset[str]
    target: str

    @property
    def key(self) -> str:
        return f"{'|'.join(sorted(self.sources))}:{self.target}"


class Blueprint(Struct):
    """A graph's state, nodes and edges. START is no node, but edges and branches may leave it."""

    state: StateRules  # its keys and reducers. The values belong to a run
    input: Schema
    output: Schema
    nodes: Mapping[str, Node]  # in the order they were added
    edges: Mapping[str, Sequence[str]]  # targets, by source
    branches: Mapping[str, Sequence[Branch]]  # by source
    joins: Sequence[Join]
    deferred: frozenset[str]  # the nodes that wait until no other is due


TaskKey = tuple[str, str]


class TaskResult:
    """What one task did: its status, its writes, and where they lead.

    A task is one run of one node. If Sends run a node many times in a step, `slot` numbers them.
    """

    name: str
    slot: str
    arg: Any = MISSING  # what a Send gave it in place of the state
    status: Literal["pending", "done", "paused", "failed"] = "pending"
    writes: Sequence[Write] = ()
    goto: Sequence[Target] = ()  # where its Commands lead
    routes: Sequence[Target] = ()  # where its routers lead
    preview: Values | None = None  # the state with its writes alone, as its routers saw it

    # If it paused or failed
    asked: Sequence[str] = ()  # the ids of its own questions, in order
    interrupts: Sequence[Interrupt] = ()  # the questions that it waits on
    failure: BaseException | None = None
    error: str | None = None  # the failure as text. A task that is done has one if it was rescued

    # For the journal, and for watchers
    seconds: float = 0.0
    retries: int = 0  # counted by the wrapper that retries
    events: Sequence[dict[str, Any]] = ()  # notes for the journal
    record_id: int | None = None  # of its own record, if it was saved ahead of its step
    recalled: bool = False  # an earlier run finished it
    returned: Sequence[Write] = ()  # its writes as given, before they were prepared
    choices: Sequence[Any] = ()  # what each of its routers returned
    is_subtask: bool = False  # a call that a node made, such as a tool's. It writes no state

    def __init__(self, name: str, slot: str = "", **fields: Any) -> None:
        vars(self).update(fields, name=name, slot=slot)

    @property
    def key(self) -> TaskKey:
        """What tells it apart from the other tasks of its step."""
        return self.name, self.slot

    def id_at(self, checkpoint: int) -> str:
        """Its name when it is due at `checkpoint`, which no other task of the thread has."""
        return f"{self.name}:{checkpoint}.{self.slot}".removesuffix(".")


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
        if not task.error:  # where a wrapper rescued a failed node, its edges do not count
            targets += blueprint.edges.get(task.name, ())
        targets += task.routes
    if not (blueprint.joins or blueprint.deferred):
        return Agenda(arrange(targets), agenda.joins, agenda.deferred)
    joins, completed = advance_joins(blueprint, open_joins(blueprint, agenda), finished)
    due, deferred = hold_deferred(blueprint, targets + completed, agenda.deferred)
    return Agenda(due, joins, deferred)


def arrange(targets: list[Target]) -> list[Target]:
    """Each named node once, by name, then every Send. END is no task, so it is left out."""
    if len(targets) <= 1:
        return [] if END in targets else targets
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


def in_start_order(blueprint: Blueprint, tasks: Iterable[AnyTask]) -> list[AnyTask]:
    """Sends first, then nodes as they were added: the order in which tasks start and are listed."""
    rank = {name: index for index, name in enumerate([START, *blueprint.nodes])}
    return sorted(tasks, key=lambda task: -1 if task.slot else rank.get(task.name, len(rank)))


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


# Joins and deferred nodes: two ways to wait for branches of unequal length


def advance_joins(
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


def open_joins(blueprint: Blueprint, agenda: Agenda) -> Arrivals:
    """The joins once the due nodes are dealt with: one whose target was due starts again."""
    complete = complete_joins(blueprint, agenda.joins)
    used = {join.key for join in complete if join.target in agenda.due}
    return {key: arrived for key, arrived in agenda.joins.items() if key not in used}


def complete_joins(blueprint: Blueprint, joins: Arrivals) -> list[Join]:
    return [join for join in blueprint.joins if join.sources.issubset(joins.get(join.key, ()))]


def hold_deferred(
    blueprint: Blueprint, targets: list[Target], waiting: Sequence[str]
) -> tuple[list[Target], list[str]]:
    """What is due and what waits. Deferred nodes wait as long as a step leads to another node."""
    named = {target for target in targets if isinstance(target, str)} - {END}
    held = named & blueprint.deferred
    if named - held:
        due = [target for target in targets if isinstance(target, Send) or target not in held]
        return arrange(due), sorted({*waiting, *held})
    return arrange([*targets, *waiting]), []
