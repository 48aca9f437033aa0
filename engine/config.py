"""What a call passes beside its input: the config dict, and keyword options."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Annotated, Any, Literal, TypedDict

from .errors import warn


class InjectedConfig:
    """Marks a tool's parameter as the run's config, which the model neither sees nor sets."""


RunnableConfig = Annotated[dict[str, Any], InjectedConfig]
Durability = Literal["sync", "async", "exit"]


class RunOptions(TypedDict, total=False):
    """The keyword arguments of invoke, stream and their async twins."""

    context: Any
    output_keys: str | Sequence[str] | None
    interrupt_before: str | Sequence[str] | None
    interrupt_after: str | Sequence[str] | None
    durability: Durability | None
    debug: bool | None
    print_mode: str | Sequence[str]
    version: Literal["v1"]


TAG_NOSTREAM = "nostream"  # keeps a model call out of the `messages` stream
DEFAULT_RECURSION_LIMIT = 25
_LIMITS = ("recursion_limit", "max_concurrency")
_TOP_LEVEL = (*_LIMITS, "callbacks", "run_id", "run_name")


def check_options(options: RunOptions) -> None:
    known = RunOptions.__annotations__
    if unknown := options.keys() - known:
        raise TypeError(f"A run has no option {min(unknown)!r}. Choose from {list(known)}.")
    if options.get("version", "v1") != "v1":
        raise ValueError("Only version='v1' is offered: plain results, and chunks as tuples.")
    if options.get("print_mode"):
        warn("print_mode prints nothing. Pass debug=True, or watch with stream().")


def warn_of_callbacks(callbacks: Any) -> None:
    """LangChain's callbacks are never called. A chain passes a manager, which may hold none."""
    if getattr(callbacks, "handlers", callbacks):
        warn("`callbacks` is ignored. Watch a run with stream(), or read its journal.")


def merge(*layers: Mapping[str, Any] | None) -> RunnableConfig:
    """One config from several, of which the later win.

    A key that is no config key, such as `thread_id`, goes into `configurable`.
    """
    merged: RunnableConfig = {"configurable": {}, "metadata": {}, "tags": []}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(
                f"The config must be a dict such as {{'configurable': {{'thread_id': '1'}}}}, "
                f"not {layer!r}."
            )
        for key, value in (layer or {}).items():
            if value is None:
                continue
            if key in _LIMITS and not (isinstance(value, int | float) and value >= 1):
                raise ValueError(f"{key} must be a number of 1 or more, not {value!r}.")
            if key == "callbacks":
                warn_of_callbacks(value)
            if key in _TOP_LEVEL:
                merged[key] = value
            elif key == "tags":
                merged[key] = list(dict.fromkeys([*merged[key], *value]))
            elif key in ("configurable", "metadata"):
                merged[key].update(value)
            else:
                merged["configurable"][key] = value
    return merged


def thread_of(config: RunnableConfig) -> str:
    thread_id = config["configurable"].get("thread_id")
    if thread_id is None:
        raise ValueError(
            "A graph with a checkpointer needs a thread. "
            "Pass config={'configurable': {'thread_id': 'any name'}}."
        )
    return str(thread_id)


def plain_metadata(config: RunnableConfig) -> dict[str, Any]:
    """What checkpoints keep of a config. Configurables are left out, as they may hold keys."""
    return {
        str(key): value
        for key, value in config["metadata"].items()
        if type(value) in (str, int, bool) or (type(value) is float and isfinite(value))
        if key not in ("source", "step", "parents")
    }


def address(thread_id: Any, namespace: str, checkpoint: int | None = None) -> RunnableConfig:
    """The config that points at one checkpoint, or at the newest of a namespace."""
    configurable = {"thread_id": str(thread_id), "checkpoint_ns": namespace}
    if checkpoint is not None:
        configurable["checkpoint_id"] = f"{checkpoint:08d}"  # so that ids sort as text
    return {"configurable": configurable}
