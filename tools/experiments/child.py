"""Call an experiment function. Run as a script, this is the child process of one trial.

It imports nothing from steploop, so that it starts quickly.
"""

import dataclasses
import importlib
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Coroutine, Mapping
from typing import Any


def call(function: Callable[..., Any], params: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Either {"value": plain data} or {"error": one line, "traceback": text}."""
    try:
        value = _call_as_declared(function, dict(params), seed)
        return {"value": plain(_awaited(value) if inspect.iscoroutine(value) else value)}
    except (Exception, SystemExit) as error:
        return _describe(error)


def _awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio  # slow to import, and rare
    from concurrent.futures import ThreadPoolExecutor

    if asyncio._get_running_loop() is None:  # the public twin raises, which would cloud tracebacks
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as pool:  # this thread's loop is busy, as in Jupyter
        return pool.submit(asyncio.run, coroutine).result()


def plain(value: Any) -> Any:
    """The value as JSON data. An object of any other kind gives its number or its text."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    # Named tuples, pydantic, pandas, arrays and tensors.
    for method in ("_asdict", "model_dump", "to_dict", "tolist"):
        if callable(getattr(value, method, None)):
            return plain(getattr(value, method)())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return float(value) if hasattr(value, "__float__") else str(value)


def _call_as_declared(function: Callable[..., Any], params: dict[str, Any], seed: int) -> Any:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in callables have none
        return function(params)
    extra = {"seed": seed} if "seed" in signature.parameters else {}
    # A dict would also fit run(temperature, pressure=1), which wants them by name.
    names = [name for name in signature.parameters if name not in extra]
    by_name = len(params) > 1 and set(names[: len(params)]) == set(params)

    try:
        signature.bind(params, **extra)
    except TypeError:
        by_name = True
    return function(**(extra | params)) if by_name else function(params, **extra)


def _describe(error: BaseException) -> dict[str, Any]:
    return {
        "error": f"{type(error).__name__}: {error}".removesuffix(": "),
        "traceback": "".join(traceback.format_exception(error)),
    }


def _load(location: str, name: str) -> Any:
    """`location` is the path of a .py file, or a module's name."""
    if not location.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return getattr(importlib.import_module(location), name)
    folder, file_name = os.path.split(location)
    sys.path.insert(0, folder)
    spec = importlib.util.spec_from_file_location(file_name.removesuffix(".py"), location)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # pickle and dataclasses look for it there
    spec.loader.exec_module(module)
    return getattr(module, name)


def main() -> None:
    location, name, seed, reply_path = sys.argv[1:]
    sys.argv = [location]  # the user's file may parse arguments of its own
    params = json.load(sys.stdin)
    try:
        function = _load(location, name)
    except Exception as error:
        reply = _describe(error)
    else:
        reply = call(function, params, int(seed))
    with open(reply_path, "w", encoding="utf-8") as file:
        json.dump(reply, file)


if __name__ == "__main__":
    main()
