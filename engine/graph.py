"""StateGraph: collects nodes and edges, checks them, and compiles them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from .checkpoint.savers.base import BaseCheckpointSaver
from .compiled import CompiledStateGraph, breakpoints, new_run
from .config import RunOptions
from .control import END, START, RetryPolicy
from .errors import NotOffered
from .running.error_handlers import with_handler
from .running.retries import with_retries
from .running.subgraphs import SubgraphNode
from .running.timeouts import AttemptTimeout
from .structure.blueprint import UNNAMED, Blueprint, Join
from .structure.node import Branch, Function, Node, Wrapper, name_of
from .structure.schemas import read_schema
from .structure.state import Schema, StateRules

Paths = Mapping[Any, str] | Sequence[str] | None


class StateGraph:
    """A graph whose nodes read one shared state and return the keys that they change.

    `recursion_limit` is the default for runs whose config sets none. `config_schema`, `input` and
    `output` are older names of the three other schemas.
    """

    invoke = ainvoke = stream = astream = get_graph = NotOffered("Call compile() on it first.")

    def __init__(
        self,
        state_schema: Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
        recursion_limit: int | None = None,
        config_schema: Any = None,
        input: Any = None,
        output: Any = None,
    ) -> None:
        self.state_schema = state_schema
        self.context_schema = context_schema or config_schema
        self.input_schema = input_schema or input or state_schema
        self.output_schema = output_schema or output or state_schema
        self.recursion_limit = recursion_limit
        self.nodes: dict[str, Node] = {}
        self.edges: set[tuple[str, str]] = set()
        self.branches: dict[str, list[Branch]] = {}
        self._joins: list[Join] = []
        self._subgraphs: dict[str, Blueprint] = {}
        self._schemas: dict[Any, Schema] = {}
        for kind in (self.state_schema, self.input_schema, self.output_schema):
            self._schema(kind)

    def __class_getitem__(cls, _types: Any) -> type[Self]:
        return cls

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: Mapping[str, Any] | None = None,
        input_schema: Any = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: Any = None,
        error_handler: Any = None,
        retry: RetryPolicy | Sequence[RetryPolicy] | None = None,
    ) -> Self:
        """Add `action` under the name `node`, or the function `node` under its own name.

        A deferred node waits until no other node is due. `destinations` lists, for drawings,
        where its Commands may go. `timeout` is seconds or a TimeoutPolicy, for each attempt of an
        async node. `error_handler` runs in the node's place when the last attempt has failed.
        `retry` is an older name of `retry_policy`.
        """
        name, action = (node, action) if isinstance(node, str) else (name_of(node), node)
        name = str.__str__(name)  # of an enum's member, its value
        if name in self.nodes:
            raise ValueError(f"There is already a node named {name!r}. Choose another name.")
        if name in (START, END) or "|" in name or ":" in name:
            raise ValueError(f"{name!r} cannot name a node: START, END, '|' and ':' are reserved.")
        if subgraph := action if type(action) is CompiledStateGraph else None:  # not a Workflow
            everything: RunOptions = {"output_keys": subgraph.blueprint.state.visible}  # to stream
            action = SubgraphNode(subgraph.name, partial(new_run, subgraph, None, everything))
            self._subgraphs[name] = subgraph.blueprint
        function = Function(action)
        wrappers = attempt_wrappers(name, function, retry_policy or retry, timeout)
        if error_handler is not None:
            wrappers.append(partial(with_handler, Function(error_handler)))
        labels = destinations if isinstance(destinations, Mapping) else {}
        self.nodes[name] = Node(
            function,
            self._schema(input_schema or function.input_class()),
            wrappers,
            defer,
            metadata=metadata or {},
            destinations={to: labels.get(to) for to in destinations or function.named_targets()},
        )
        return self

    def add_sequence(self, nodes: Iterable[Any]) -> Self:
        """Add functions, or `(name, function)` pairs, with an edge from each to the next."""
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (name_of(node), node)
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        if previous is None:
            raise ValueError("A sequence needs at least one node.")
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`, or after all of them when it is a list."""
        sources = [start_key] if isinstance(start_key, str) else list(start_key)
        if END in sources or end_key == START:
            raise ValueError("No edge can leave END or enter START.")
        if isinstance(start_key, str):
            self.edges.add((start_key, end_key))
        elif (join := Join(frozenset(sources), end_key)) not in self._joins:
            self._joins.append(join)
        return self

    def add_conditional_edges(self, source: str, path: Any, path_map: Paths = None) -> Self:
        """After `source`, go where the router `path` says: a node, END, a Send or a list."""
        router = Function(path)
        listed = router.named_targets() if path_map is None else path_map
        paths: dict[Hashable, str] = (
            dict(listed) if isinstance(listed, Mapping) else {name: name for name in listed}
        )
        branch = Branch(router, self._schema(router.input_class()), paths or None)
        self.branches.setdefault(source, []).append(branch)
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Any, path_map: Paths = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def compile(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        *,
        store: Any = None,
        interrupt_before: Sequence[str] | str | None = None,
        interrupt_after: Sequence[str] | str | None = None,
        name: str | None = None,
        types: Iterable[type] = (),
        debug: bool = False,
    ) -> CompiledStateGraph:
        """Check the graph and make it runnable. Later changes to this builder do not reach it.

        `types` are dataclasses, enums or pydantic models that the journal must store although
        the state's annotations do not mention them. `debug` narrates each step of every call.
        """
        if not isinstance(checkpointer, BaseCheckpointSaver | bool | None):
            raise TypeError(
                f"The checkpointer must be a saver such as InMemorySaver(), not {checkpointer!r}."
            )
        if isinstance(store, type):
            raise TypeError(f"The store is a class. Make one, as in {store.__name__}(…).")
        self._check_edges()
        blueprint = self._blueprint(name or UNNAMED, tuple(types))
        return CompiledStateGraph(
            blueprint=blueprint,
            builder=self,
            name=blueprint.name,
            checkpointer=checkpointer,
            store=store,
            config={"recursion_limit": self.recursion_limit} if self.recursion_limit else {},
            interrupt_before=breakpoints(blueprint, interrupt_before),
            interrupt_after=breakpoints(blueprint, interrupt_after),
            debug=debug,
        )

    def _blueprint(self, name: str, types: tuple[type, ...]) -> Blueprint:
        edges: dict[str, list[str]] = {}
        for source, target in sorted(self.edges):
            edges.setdefault(source, []).append(target)
        state, output = StateRules(list(self._schemas.values())), self._schema(self.output_schema)
        return Blueprint(
            name=name,
            state=state,
            input=self._schema(self.input_schema),
            output=output,
            output_keys=[key for key in output.keys if key not in state.countdowns],
            nodes=dict(self.nodes),
            edges=edges,
            branches={source: list(branches) for source, branches in self.branches.items()},
            joins=list(self._joins),
            deferred=frozenset(name for name, node in self.nodes.items() if node.defer),
            subgraphs=dict(self._subgraphs),
            types=types,
        )

    def _schema(self, kind: Any) -> Schema:
        kind = kind or self.state_schema
        if kind not in self._schemas:
            self._schemas[kind] = read_schema(kind)
        return self._schemas[kind]

    def _check_edges(self) -> None:
        if unknown := sorted(map(repr, self._names_used() - {START, *self.nodes, END})):
            raise ValueError(
                f"An edge names {', '.join(unknown)}, but no such node was added. "
                f"The nodes are {list(self.nodes)}."
            )
        if START not in {*self.branches, *(source for source, _ in self.edges)}:
            raise ValueError("The graph has no entry point. Add one: add_edge(START, 'node').")

    def _names_used(self) -> set[str]:
        branches = [branch for listed in self.branches.values() for branch in listed]
        return {
            *self.branches,
            *(name for edge in self.edges for name in edge),
            *(name for join in self._joins for name in (*join.sources, join.target)),
            *(name for branch in branches for name in (branch.paths or {}).values()),
            *(name for node in self.nodes.values() for name in node.destinations),
        }


def attempt_wrappers(
    name: str, function: Function, retries: RetryPolicy | Sequence[RetryPolicy] | None, timeout: Any
) -> list[Wrapper]:
    """The wrappers of a node or a `@task`, innermost first: each attempt gets the whole timeout."""
    wrappers: list[Wrapper] = [] if timeout is None else [AttemptTimeout(name, function, timeout)]
    if retries:
        policies = [retries] if isinstance(retries, RetryPolicy) else retries
        wrappers.append(partial(with_retries, policies))
    return wrappers
