"""The full StateGraph: the kernel's, with the options that need an extra."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, overload

from . import kernel
from .compiled import CompiledStateGraph, RunOptions
from .extras.values import FullCodec
from .generics import ContextT, InputT, OutputT, StateT
from .hints import COUNTDOWN, FullFunction, classes_in, is_pydantic, read_any_schema
from .kernel.control import END, START
from .kernel.graph import NodeNames, Paths, breakpoints, name_of
from .kernel.journal import Saver
from .kernel.routing import Node
from .kernel.state import Schema, Values
from .plain import NotOffered
from .run import UNNAMED, FullBlueprint

if TYPE_CHECKING:
    from typing import _SpecialForm

    from .extras.policies import Retries
    from .generics import NodeOf, NodeOfOwn, OwnState


class NodeOptions(TypedDict, total=False):
    """The keyword arguments of `add_node`, for type checkers."""

    defer: bool
    metadata: Mapping[str, Any] | None
    input_schema: Any
    retry_policy: "Retries"
    destinations: Mapping[str, str] | Sequence[str] | None
    timeout: Any
    error_handler: Any
    retry: "Retries"


class StateGraph(kernel.StateGraph, Generic[StateT, ContextT, InputT, OutputT]):
    """A graph whose nodes read one shared state and return the keys that they change.

    `recursion_limit` is the default for runs whose config sets none. `config_schema`, `input` and
    `output` are LangGraph's older names of the three other schemas.
    """

    if not TYPE_CHECKING:  # a type checker should find them missing
        invoke = ainvoke = stream = astream = get_graph = NotOffered("Call compile() on it first.")

    def __init__(
        self,
        state_schema: "type[StateT] | _SpecialForm",  # such as Annotated[list, operator.add]
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        recursion_limit: int | None = None,
        config_schema: Any = None,
        input: type[InputT] | None = None,
        output: type[OutputT] | None = None,
    ) -> None:
        super().__init__(
            state_schema, input_schema=input_schema or input, output_schema=output_schema or output
        )
        self.context_schema = context_schema or config_schema
        self.recursion_limit = recursion_limit
        self._metadata: dict[str, Mapping[str, Any]] = {}
        self._destinations: dict[str, dict[str, str | None]] = {}
        self._subgraphs: dict[str, FullBlueprint] = {}

    def __class_getitem__(cls, _types: Any) -> type[Self]:
        return cls  # Generic's own would want all four types

    @overload
    def add_node(
        self,
        node: "str | NodeOf[StateT, ContextT]",
        action: "NodeOf[StateT, ContextT] | None" = None,
        **options: Unpack[NodeOptions],
    ) -> Self: ...
    @overload
    def add_node(
        self,
        node: "str | NodeOfOwn[OwnState, ContextT]",
        action: "NodeOfOwn[OwnState, ContextT] | None" = None,
        **options: Unpack[NodeOptions],
    ) -> Self: ...
    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: Mapping[str, Any] | None = None,
        input_schema: Any = None,
        retry_policy: "Retries" = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: Any = None,
        error_handler: Any = None,
        retry: "Retries" = None,
    ) -> Self:
        """Add `action` under the name `node`, or the function `node` under its own name.

        A deferred node waits until no other node is due. `destinations` lists, for drawings,
        where its Commands may go. `timeout` is seconds or a TimeoutPolicy, for each attempt of an
        async node. `error_handler` runs in the node's place when the last attempt has failed.
        `retry` is LangGraph's older name of `retry_policy`.
        """
        name, action = self._name_and_action(node, action)
        if type(action) is CompiledStateGraph:  # and not a Workflow, which is called as a function
            action = self._subgraph_node(name, action)
        function, wrappers = FullFunction(action), []
        if retry_policy or retry or timeout is not None or error_handler is not None:
            from .extras.policies import wrappers_for

            wrappers = wrappers_for(name, function, retry_policy or retry, timeout, error_handler)
        schema = self._schema(input_schema or function.input_class())
        self.nodes[name] = Node(function=function, schema=schema, defer=defer, wrappers=wrappers)
        labels = destinations if isinstance(destinations, Mapping) else {}
        targets = destinations or function.named_targets()
        self._destinations[name] = {target: labels.get(target) for target in targets}
        self._metadata[name] = metadata or {}
        return self

    def add_sequence(self, nodes: Iterable["NodeOf[Any, ContextT] | tuple[str, Any]"]) -> Self:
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

    def add_conditional_edges(
        self, source: str, path: "NodeOf[Any, ContextT]", path_map: Paths = None
    ) -> Self:
        """After `source`, go where the router `path` says: a node, END, a Send or a list."""
        router = FullFunction(path)
        listed = router.named_targets() if path_map is None else path_map
        return self._add_branch(source, router, self._schema(router.input_class()), listed)

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: "NodeOf[Any, ContextT]", path_map: Paths = None
    ) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def compile(
        self,
        checkpointer: Saver | bool | None = None,
        *,
        store: Any = None,
        interrupt_before: NodeNames = None,
        interrupt_after: NodeNames = None,
        name: str | None = None,
        types: Iterable[type] = (),
        debug: bool = False,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Check the graph and make it runnable. Later changes to this builder do not reach it.

        `types` are dataclasses, enums or pydantic models that the journal must store although
        the state's annotations do not mention them. `debug` narrates each step of every call.
        """
        if not isinstance(checkpointer, bool | None):
            _check_saver(checkpointer)
        if isinstance(store, type):
            raise TypeError(f"The store is a class. Make one, as in {store.__name__}(…).")
        blueprint = self._full_blueprint(name or UNNAMED, tuple(types))
        return CompiledStateGraph(
            blueprint=blueprint,
            builder=self,
            name=blueprint.name,
            checkpointer=checkpointer,
            codec=blueprint.codec,
            store=store,
            config={"recursion_limit": self.recursion_limit} if self.recursion_limit else {},
            interrupt_before=breakpoints(blueprint, interrupt_before),
            interrupt_after=breakpoints(blueprint, interrupt_after),
            debug=debug,
            watchers=[],
            wrappers=[],
        )

    def _read_schema(self, kind: Any) -> Schema:
        return read_any_schema(kind)

    def _subgraph_node(self, name: str, graph: CompiledStateGraph) -> Any:
        from .extras.subgraphs import SubgraphNode

        self._subgraphs[name] = graph.blueprint
        everything: RunOptions = {"output_keys": graph.blueprint.state.visible}  # to stream
        return SubgraphNode(graph.name, partial(graph._new_run, None, everything))

    def _full_blueprint(self, name: str, types: tuple[type, ...]) -> FullBlueprint:
        plain = self._blueprint()
        rules = plain.state
        countdowns = [name for name, key in rules.keys.items() if COUNTDOWN in key.marks]
        rules.visible = [name for name in rules.keys if name not in countdowns]
        if is_pydantic(rules.schema.kind):
            rules.validate = partial(_validate, rules.schema)
        hints = [key.annotation for key in rules.keys.values()]
        hints += [*(node.schema.kind for node in plain.nodes.values()), *types]
        subgraphs = dict(self._subgraphs)
        return FullBlueprint(
            **vars(plain),
            name=name,
            countdowns=countdowns,
            output_keys=[key for key in plain.output.keys if key not in countdowns],
            metadata=dict(self._metadata),
            destinations=dict(self._destinations),
            subgraphs=subgraphs,
            codec=FullCodec(partial(_storable_classes, hints, list(subgraphs.values()))),
        )


def _storable_classes(hints: list[Any], subgraphs: list[FullBlueprint]) -> list[type]:
    return classes_in(hints) + [kind for each in subgraphs for kind in each.codec.classes]


def _check_saver(saver: Any) -> None:
    from .savers import BaseCheckpointSaver

    if not isinstance(saver, BaseCheckpointSaver):
        raise TypeError(f"The checkpointer must be a saver such as InMemorySaver(), not {saver!r}.")


def _validate(schema: Schema, values: Values) -> None:
    """Let a pydantic state refuse the values. A later node may still supply a required key."""
    from pydantic import ValidationError

    try:
        schema.view(values)
    except ValidationError as error:
        if any(each["type"] != "missing" or len(each["loc"]) > 1 for each in error.errors()):
            raise
