"""`batch` and `abatch`: one call for each input, side by side."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from ..kernel.control import Config, merge
from ..kernel.driver import DEFAULT_THREADS

Configs = Config | Sequence[Config]


def in_threads(
    invoke: Callable[[Any, Config], Any],
    inputs: Sequence[Any],
    config: Configs,
    return_exceptions: bool,
) -> list[Any]:
    from concurrent.futures import ThreadPoolExecutor

    calls, limit = _calls(inputs, config)
    with ThreadPoolExecutor(limit) as pool:
        runs = [pool.submit(copy_context().run, partial(invoke, *call)) for call in calls]
        return [(return_exceptions and run.exception()) or run.result() for run in runs]


async def in_asyncio_tasks(
    ainvoke: Callable[[Any, Config], Awaitable[Any]],
    inputs: Sequence[Any],
    config: Configs,
    return_exceptions: bool,
) -> list[Any]:
    from asyncio import Semaphore, gather

    calls, limit = _calls(inputs, config)
    turns = Semaphore(limit)

    async def in_turn(input: Any, config: Config) -> Any:
        async with turns:
            return await ainvoke(input, config)

    return await gather(*(in_turn(*call) for call in calls), return_exceptions=return_exceptions)


def _calls(inputs: Sequence[Any], config: Configs) -> tuple[list[tuple[Any, Config]], int]:
    """Each input with its config, and how many may run at once."""
    configs = config if isinstance(config, Sequence) else [config] * len(inputs)
    if len(configs) != len(inputs):
        raise ValueError(f"{len(inputs)} inputs need one config, or as many, not {len(configs)}.")
    limit = merge(*configs[:1]).get("max_concurrency", DEFAULT_THREADS)
    return list(zip(inputs, configs, strict=True)), limit
