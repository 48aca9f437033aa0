"""What a user holds: a StateGraph to build, and the compiled graph to call and to look into."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from .codec import Codec
from .control import DEFAULT_CONFIG, END, START, Config, Struct, merge, thread_of
from .driver import Driver, run_blocking
from .journal import JournalWriter, Saver
from .loop import super_steps
from .recorder import Recorder, RestoredCheckpoint
from .routing import Blueprint, Branch, Function, Join, Node, Wrapper
from .run import Run, Watcher
from .snapshot import StateSnapshot, snapshot_of
from .state import ROOT, Schema, StateRules, read_schema
from .task import Task, current

Paths = Mapping[Any, str] | Sequence[str] | None
NodeNames = Sequence[str] | str | None


class StateGraph:
    """A graph whose nodes read one shared state and return the keys that they change."""

    def __init__(
        self, state_schema: Any, *, input_schema: Any = None, output_schema: Any = None
    ) -> None:
        self.state_schema = state_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, Node] = {}
        self.edges: set[tuple[str, str]] = set()
        self.branches: dict[str, list[Branch]] = {}
        self._joins: list[Join] = []
        self._schemas: dict[Any, Schema] = {}
        for kind in (self.state_schema, self.input_schema, self.output_schema):
            self._schema(kind)

    def add_node(self, node: Any, action: Any = None, *, defer: bool = False) -> Self:
        """Add `action` under the name `node`, or the function `node` under its own name.

        A deferred node waits until no other node is due.
        """
        name, action = self._name_and_action(node, action)
        self.nodes[name] = Node(
            function=_plain_function(action), schema=self._schema(), defer=defer
        )
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`, or after all of them when it is a list."""
        sources = [start_key] if isinstance(start_key, str) else list(start_key)
        if not (sources and isinstance(end_key, str)):
            raise ValueError("An edge leads from one or more nodes to one node. Give their names.")
        if END in sources or end_key == START:
            raise ValueError("No edge can leave END or enter START.")
        if isinstance(start_key, str):
            self.edges.add((start_key, end_key))
        elif (join := Join(frozenset(sources), end_key)) not in self._joins:
            self._joins.append(join)
        return self

    def add_conditional_edges(self, source: str, path: Any, path_map: Paths = None) -> Self:
        """After `source`, go where the router `path` says: a node, END, a Send or a list."""
        return self._add_branch(source, _plain_function(path), self._schema(), path_map or ())

    def compile(
        self,
        checkpointer: Saver | None = None,
        *,
        interrupt_before: NodeNames = None,
        interrupt_after: NodeNames = None,
    ) -> "CompiledStateGraph":
        """Check the graph and make it runnable. Later changes to this builder do not reach it."""
        if not isinstance(checkpointer, Saver | None):
            raise TypeError(f"Give a saver such as JsonFileSaver('threads'), not {checkpointer!r}.")
        blueprint = self._blueprint()
        return CompiledStateGraph(
            blueprint=blueprint,
            checkpointer=checkpointer,
            interrupt_before=breakpoints(blueprint, interrupt_before),
            interrupt_after=breakpoints(blueprint, interrupt_after),
            codec=Codec(),
            watchers=[],
            wrappers=[],
        )

    def _name_and_action(self, node: Any, action: Any) -> tuple[str, Any]:
        name, action = (node, action) if isinstance(node, str) else (name_of(node), node)
        name = str.__str__(name)  # of an enum's member, its value
        if name in self.nodes:
            raise ValueError(f"There is already a node named {name!r}. Choose another name.")
        if name in (START, END) or "|" in name or ":" in name:
            raise ValueError(f"{name!r} cannot name a node: START, END, '|' and ':' are reserved.")
        return name, action

    def _add_branch(self, source: str, router: Function, schema: Schema, listed: Any) -> Self:
        paths = dict(listed) if isinstance(listed, Mapping) else {name: name for name in listed}
        self.branches.setdefault(source, []).append(Branch(router, schema, paths or None))
        return self

    def _schema(self, kind: Any = None) -> Schema:
        """The schema of a state class, by default the graph's. Its keys join the state."""
        kind = kind or self.state_schema
        if kind not in self._schemas:
            self._schemas[kind] = self._read_schema(kind)
        return self._schemas[kind]

    def _read_schema(self, kind: Any) -> Schema:
        return read_schema(kind)  # a subclass may understand more kinds of class

    def _blueprint(self) -> Blueprint:
        self._check_edges()
        edges: dict[str, list[str]] = {}
        for source, target in sorted(self.edges):
            edges.setdefault(source, []).append(target)
        return Blueprint(
            state=StateRules(list(self._schemas.values())),
            input=self._schema(self.input_schema),
            output=self._schema(self.output_schema),
            nodes=dict(self.nodes),
            edges=edges,
            branches={source: list(branches) for source, branches in self.branches.items()},
            joins=list(self._joins),
            deferred=frozenset(name for name, node in self.nodes.items() if node.defer),
        )

    def _check_edges(self) -> None:
        branches = [branch for listed in self.branches.values() for branch in listed]
        used = {
            *self.branches,
            *(name for edge in self.edges for name in edge),
            *(name for join in self._joins for name in (*join.sources, join.target)),
            *(name for branch in branches for name in (branch.paths or {}).values()),
        }
        if unknown := sorted(map(repr, used - {START, *self.nodes, END})):
            raise ValueError(
                f"An edge names {', '.join(unknown)}, but no such node was added. "
                f"The nodes are {list(self.nodes)}."
            )
        if START not in {*self.branches, *(source for source, _ in self.edges)}:
            raise ValueError("The graph has no entry point. Add one: add_edge(START, 'node').")


def name_of(source: Any) -> str:
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else getattr(source, "__name__", type(source).__name__)


def _plain_function(code: Any) -> Function:
    with suppress(TypeError):  # it is no function, or cannot be called with the state alone
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(code, follow_wrapped=False).bind("state")
        if not any(map(inspect.iscoroutinefunction, (code, code.__call__))):
            return Function(name_of(code), code)
    raise TypeError(
        f"Expected a plain function of the state alone, not {code!r}. "
        "Async functions, more parameters, and graphs as nodes need the full engine."
    )


def breakpoints(blueprint: Blueprint, names: NodeNames) -> frozenset[str]:
    """The nodes that `interrupt_before` or `interrupt_after` names. "*" means all of them."""
    if names == "*":
        return frozenset(blueprint.nodes)
    wanted = frozenset([names] if names and isinstance(names, str) else names or ())
    if unknown := sorted(wanted - blueprint.nodes.keys()):
        raise ValueError(f"Cannot break at {unknown}: the nodes are {sorted(blueprint.nodes)}.")
    return wanted


class CompiledStateGraph(Struct):
    """A graph that can run. It holds nothing of a run, so any number of callers may share it."""

    blueprint: Blueprint
    checkpointer: Any  # a Saver, or None
    interrupt_before: frozenset[str]
    interrupt_after: frozenset[str]
    codec: Codec
    watchers: list[Watcher[Any]]
    wrappers: list[Wrapper]

    def invoke(self, input: Any, config: Config = None) -> Any:
        """Run until the graph ends or pauses, and return the state.

        An input of None or a Command resumes the thread. A paused call's result has the
        questions under "__interrupt__".
        """
        blueprint, config, recorder = self.blueprint, merge(DEFAULT_CONFIG, config), None
        if self.checkpointer:
            journal = JournalWriter(self.checkpointer, _present_thread(config))
            recorder = Recorder(journal, blueprint.state, self.codec)
        run = Run(
            blueprint=blueprint,
            config=config,
            driver=Driver(),
            task_class=Task,
            output_keys=ROOT if blueprint.state.is_root else list(blueprint.output.keys),
            recorder=recorder,
            break_before=self.interrupt_before,
            break_after=self.interrupt_after,
            wrappers=self.wrappers,
            watchers=self.watchers,
            parent=None if recorder else current.get(),  # so that its pause pauses its caller
        )
        return run_blocking(super_steps(run, input))

    def get_state(self, config: Config) -> StateSnapshot:
        """The thread as it stands. Reading takes no lock."""
        config = merge(config)
        thread = self._saver().load(_present_thread(config))
        if not (head := thread.heads.get("")):
            return StateSnapshot({}, (), config)
        saved = RestoredCheckpoint(thread, head, self.blueprint.state, self.codec)
        return snapshot_of(self.blueprint, saved, config)

    def _saver(self) -> Any:
        if not isinstance(self.checkpointer, Saver):
            raise ValueError("This graph keeps no threads. Use compile(checkpointer=…).")
        return self.checkpointer


def _present_thread(config: Mapping[str, Any]) -> str:
    if config["configurable"].get("checkpoint_id"):
        raise ValueError("Going back to a checkpoint_id needs the full engine. Leave it out.")
    return thread_of(config)
