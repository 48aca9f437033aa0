"""`@entrypoint` and `@task`: a workflow written as plain functions, with `if` and `for` for edges.

An entrypoint is a graph of one node. Like any node it starts again from its top after a pause or a
crash. What must not happen twice goes in a task, whose result is saved (futures.py).
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper, wraps
from itertools import islice
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, overload

from ..compiled import CompiledStateGraph, RunOptions
from ..context import RunnableConfig, Runtime, running_task, write_custom
from ..graph import StateGraph
from ..hints import INJECTED, FullFunction, classes_in, hints_of, is_async, signature_of
from ..injection import ToolRuntime
from ..kernel.control import END, START, Config
from ..kernel.driver import Driver
from ..kernel.graph import name_of
from ..kernel.run import is_resume
from ..kernel.snapshot import StateSnapshot
from ..kernel.state import pairs
from ..run import FullRun, FullTask
from ..savers import BaseCheckpointSaver
from .digests import Digest, Outside, closure_digest, held_outside
from .futures import Given, TaskCall, calling_code, is_on_loop, start
from .matching import Identity
from .policies import Retries, wrappers_for
from .subtasks import Calls, Subtask, calls_of

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Saved = TypeVar("Saved")


class TaskFunction(Generic[Arguments]):
    """What `@task` makes of a function. Calling it starts `func`, and returns a future."""

    def __init__(
        self, func: Callable[Arguments, Any], name: str | None, retries: Retries, timeout: Any
    ) -> None:
        update_wrapper(self, func)
        bound = func if isinstance(func, partial) else None
        self._code = bound.func if bound else func
        self.func, self.name = func, name or name_of(self._code)
        self._bound = [(bound.args, bound.keywords)] if bound else []  # they count as arguments
        self._older_name = name or name_of(func)
        self._wrappers = wrappers_for(self.name, FullFunction(func), retries, timeout)
        self._signature = signature_of(func)
        maker = running_task()
        self._outside = _outside_of(maker) if maker else None
        self._closure = None if maker else closure_digest(self._code, {}, {})

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        caller, given = calling_code(self.name), (args, kwargs)
        if is_async(self.func) and not is_on_loop(caller):
            raise TypeError(f"The task {self.name!r} is async. Await it in an async function.")

        def blocking(_: None) -> Any:
            return self.func(*args, **kwargs, **self._injected(args, kwargs))

        async def awaitable(_: None) -> Any:
            return await blocking(None)

        source = awaitable if is_async(self.func) else blocking
        calls = calls_of(caller)
        calls.next_number()  # it counts in the namespaces of the subgraphs that follow it
        slot = calls.slot_for(self.name, self._identities(given, calls))
        call = TaskCall(caller, slot, self.name, source, given, self._wrappers, self._classes)
        return start(call)

    def _identities(self, given: Given, calls: Calls) -> Iterator[Identity]:
        """What a call is known by, and then what older journals know it by.

        The closure of a task that a running node made holds the call's data, so it counts. That
        of one made beforehand holds settings, which may change. It only tells namesakes apart.
        """
        data_in, has_arguments = partial(_data_in, calls.task), any(given) or bool(self._bound)
        arguments: list[Any] = []
        for args, kwargs in [given, *self._bound]:
            arguments += [list(map(data_in, args)), {key: data_in(kwargs[key]) for key in kwargs}]
        by_name = Identity(self.name, Digest(arguments), has_arguments)
        if self._outside is not None:
            if closure := closure_digest(self._code, self._outside, calls.closures, data_in):
                yield Identity(self.name, Digest([by_name.digest, closure]))
        elif closure := self._closure:
            in_full = Identity(self.name, Digest([by_name.digest, closure]))
            if calls.matchers[None].has_saved(in_full):
                yield in_full
            first = calls.closures.setdefault(by_name.key, closure)
            if first.text != closure.text:
                yield in_full
            elif first is not closure:  # they look the same, but opaque variables leave a doubt
                by_name.digest.is_exact &= closure.is_exact
        yield by_name
        yield Identity(self._older_name, Digest(given, into_objects=False), has_arguments)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else partial(self, instance)  # so that it can be a method

    def _injected(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """`config`, `store` and the like, where the function takes them and the call gave none."""
        given = self._signature.bind_partial(*args, **kwargs).arguments
        return {
            name: INJECTED[name]()
            for name, parameter in self._signature.parameters.items()
            if name in INJECTED and name not in given
            if parameter.default is parameter.empty or parameter.default is None
        }

    @cached_property
    def _classes(self) -> list[type]:
        return _classes_near(self.func)


def _outside_of(maker: FullTask) -> Outside:
    """What a running node or task has from outside its run."""
    holder = maker if isinstance(maker, Subtask) else maker.node
    return held_outside(holder and getattr(holder.function, "code", None), maker.run.context)


def _data_in(caller: FullTask, value: Any) -> Any:
    """An argument or a closure's variable, less what each run supplies afresh."""
    is_writer = type(value) is partial and value.func is write_custom
    if is_writer or isinstance(value, Runtime | ToolRuntime) or _is_setting(caller, value):
        return None
    scratch = caller.run.blueprint.state.scratch  # such as the steps that remain
    is_state_object = caller.node and type(value) is caller.node.schema.kind
    if scratch and (is_state_object or isinstance(value, Mapping)):
        return {key: item for key, item in pairs(value, caller.name) if key not in scratch}
    return value


def _is_setting(task: FullTask, value: Any) -> bool:
    """Whether it is the store, or the config of this task or of one that called it."""
    config = task.config
    settings = task.run.store, config, config["configurable"], config["metadata"]
    is_inherited = isinstance(task, Subtask) and _is_setting(task.caller, value)
    return is_inherited or any(value is each for each in settings)


@overload
def task(func: Callable[Arguments, Any], /) -> TaskFunction[Arguments]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    timeout: Any = None,
    retry: Retries = None,
) -> Callable[[Callable[Arguments, Any]], TaskFunction[Arguments]]: ...
def task(
    func: Any = None,
    /,
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    timeout: Any = None,
    retry: Retries = None,
) -> Any:
    """Make a function a unit of work whose result is saved, so that a resumed run skips it.

    A call returns a future: use `.result()`, or `await` in async code.
    """
    decorate = partial(TaskFunction, name=name, retries=retry_policy or retry, timeout=timeout)
    return decorate if func is None else decorate(func)


class _WorkflowState(TypedDict, total=False):
    input: Any
    result: Any
    previous: Any


class entrypoint:  # lower case, since it is used as a decorator
    """Make a function of one argument into a Workflow, with `invoke`, `stream` and the rest.

    It may also take `previous`, which is what its last call on the thread returned, and what any
    node may take: `config`, `store`, `writer` and `runtime`.
    """

    @dataclass(frozen=True)
    class final(Generic[Value, Saved]):
        """Return `value` to the caller, and give `save` to the next call as `previous`."""

        value: Value
        save: Saved

    def __init__(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        store: Any = None,
        *,
        context_schema: Any = None,
        retry_policy: Retries = None,
        timeout: Any = None,
        types: Iterable[type] = (),
        config_schema: Any = None,
        retry: Retries = None,
    ) -> None:
        if inspect.isfunction(checkpointer):
            raise TypeError("Write @entrypoint() with its brackets.")
        self._checkpointer, self._store, self._types = checkpointer, store, tuple(types)
        self._context_schema = context_schema or config_schema
        self._retries, self._timeout = retry_policy or retry, timeout

    def __call__(self, func: Callable[..., Any]) -> "Workflow":
        if inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func):
            raise NotImplementedError("An entrypoint cannot yield. Stream with its `writer`.")
        if not signature_of(func).parameters:
            raise ValueError("An entrypoint takes its input as its first parameter. Add one.")
        name = name_of(func)
        builder = StateGraph(_WorkflowState, self._context_schema).add_edge(START, name)
        builder.add_node(
            name,
            _as_node(func),
            input_schema=_WorkflowState,
            retry_policy=self._retries,
            timeout=self._timeout,
            destinations=[END],
        )
        types = [*self._types, *_classes_near(func)]
        graph = builder.compile(self._checkpointer, store=self._store, name=name, types=types)
        graph.blueprint = graph.blueprint.replace(streams_eagerly=True)
        return Workflow(**vars(graph))


class Workflow(CompiledStateGraph):
    """What `@entrypoint` makes: a graph whose input and output are any values, and not a state."""

    def _new_run(
        self,
        config: Config,
        options: RunOptions,
        driver: Driver,
        input: Any,
        is_stream: bool = False,
    ) -> FullRun:
        """The argument goes in under one key of the state, and the result comes from another."""
        input = input if is_resume(input) else {"input": input}
        options = options | {"output_keys": "result"}
        return super()._new_run(config, options, driver, input, is_stream)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return self._with_results(super().get_state(config, subgraphs=subgraphs))

    def get_state_history(
        self, config: Config, *, limit: int | None = None, **options: Any
    ) -> Iterator[StateSnapshot]:
        # The input takes two checkpoints: as received, and as applied. One is enough to show.
        snapshots = super().get_state_history(config, **options)
        shown = (self._with_results(each) for each in snapshots if each.next != (START,))
        return islice(shown, limit)

    async def _edit(
        self, config: Config, driver: Driver, values: Any, as_node: str | None
    ) -> RunnableConfig:
        """`update_state` acts as if the function had returned `values`."""
        return await super()._edit(config, driver, _as_update(values), as_node or self.name)

    def _with_results(self, snapshot: StateSnapshot) -> StateSnapshot:
        """The snapshot with the function's result in place of the state that holds it."""
        if snapshot.metadata is None or snapshot.config["configurable"].get("checkpoint_ns"):
            return snapshot  # a new thread, or a graph that the function called
        tasks = [each._replace(result=(each.result or {}).get("result")) for each in snapshot.tasks]
        return snapshot._replace(values=snapshot.values.get("result"), tasks=tuple(tasks))


def _as_node(func: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a node. `wraps` keeps its signature, so it is given `config` and the rest."""
    takes_previous = "previous" in list(signature_of(func).parameters)[1:]
    default = signature_of(func).parameters["previous"].default if takes_previous else None

    def call(state: _WorkflowState, injected: dict[str, Any]) -> Any:
        if takes_previous:
            first_time = None if default is inspect.Parameter.empty else default
            injected["previous"] = state.get("previous", first_time)
        return func(state["input"], **injected)

    def blocking(state: _WorkflowState, **injected: Any) -> _WorkflowState:
        return _as_update(call(state, injected))

    async def awaitable(state: _WorkflowState, **injected: Any) -> _WorkflowState:
        return _as_update(await call(state, injected))

    return wraps(func)(awaitable if is_async(func) else blocking)


def _as_update(returned: Any) -> _WorkflowState:
    if isinstance(returned, entrypoint.final):
        return {"result": returned.value, "previous": returned.save}
    return {"result": returned, "previous": returned}


def _classes_near(func: Callable[..., Any]) -> list[type]:
    """The classes that a function's values may be saved with.

    They are those that its annotations or its code mention, those that its module defines, and
    LangChain's messages if the program has loaded them.
    """
    code = inspect.unwrap(func)
    in_module = list(getattr(code, "__globals__", {}).values())
    defined = [kind for kind in _only_classes(in_module) if kind.__module__ == code.__module__]
    mentioned = [getattr(sys.modules.get("langchain_core.messages"), "BaseMessage", None)]
    with suppress(TypeError, ValueError):  # it is no plain function, or a name has no value yet
        names = inspect.getclosurevars(code)
        mentioned += [*names.globals.values(), *names.nonlocals.values()]
    return classes_in([*hints_of(func).values(), *defined, *_only_classes(mentioned)])


def _only_classes(values: Iterable[Any]) -> list[type]:
    return [each for each in values if isinstance(each, type)]
