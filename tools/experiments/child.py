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
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any

# Is given each value that a generator yields, and returns whether the generator should go on.
OnYield = Callable[[Any], bool]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_USUAL_NAMES_OF_THE_DICT = ("params", "parameters", "config")


def call(
    function: Callable[..., Any],
    params: Mapping[str, Any],
    tuned: Sequence[str],
    facts: Mapping[str, Any],
    on_yield: OnYield,
) -> dict[str, Any]:
    """Returns either {"value": plain data} or {"error": one line, "traceback": text}.

    `tuned` names all the spec's parameters, of which some may be inactive and not in `params`.
    `facts` has the trial's seed, trial, dir and worker.
    """
    try:
        value = _call_as_declared(function, dict(params), tuned, facts)
        if inspect.isasyncgen(value):
            value = _last_of_async(value, on_yield)
        if inspect.iscoroutine(value):
            value = awaited(value)
        if inspect.isgenerator(value):
            value = _last_of(value, on_yield)
        return {"value": plain(value)}
    except (Exception, SystemExit) as error:
        reply = _error_reply(error)
        if len(tuned) == 1 and isinstance(error, TypeError) and "'dict'" in str(error):
            reply["error"] += f". To get the value and not a dict, declare it as (*, {tuned[0]})"
        return reply


def _call_as_declared(
    function: Callable[..., Any],
    params: dict[str, Any],
    tuned: Sequence[str],
    facts: Mapping[str, Any],
) -> Any:
    """Pass the parameters as one dict or by name, and the facts that the function asks for."""
    if (signature := signature_of(function)) is None:
        return function(params)
    declared = signature.parameters
    # An argument such as dir="data" or trial=None is the function's own.
    asked = {
        name: Path(value) if name == "dir" else value
        for name, value in facts.items()
        if name in declared
        and (name == "seed" or (name not in tuned and declared[name].default is signature.empty))
    }
    first = next((each for each in declared.values() if each.kind in _POSITIONAL), None)
    # The dict goes first, even where that argument is called `trial`, as Optuna's users write it.
    beside_dict = {name: value for name, value in asked.items() if not first or name != first.name}
    by_name = asked | params
    if _accepts(signature, params, **beside_dict):
        meant_by_name = _names_its_parameters(signature, tuned, asked)
        if not (meant_by_name and _accepts(signature, **by_name)):
            return function(params, **beside_dict)
    return function(**by_name)


def _names_its_parameters(
    signature: inspect.Signature, tuned: Sequence[str], asked: Mapping[str, Any]
) -> bool:
    """For a function that could take the dict too, such as run(rate=0.1, epochs=5, decay=0)."""
    own = [each for name, each in signature.parameters.items() if name in tuned or name != "seed"]
    if len(own) < 2:
        return False
    first = own[0]
    if first.name not in tuned:
        all_named = all(name in signature.parameters for name in tuned)
        # In run(epochs=5, **rest), a dict cannot be what `epochs` is for.
        takes_rest = own[-1].kind is first.VAR_KEYWORD and type(first.default) in (int, float, str)
        return (all_named or takes_rest) and first.name not in _USUAL_NAMES_OF_THE_DICT
    # With one parameter x, run(x, verbose=False) takes the dict, just as run(x) does.
    return len(tuned) > 1 or first.default is not first.empty or bool(asked.keys() - {"seed"})


def _accepts(signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """The function's signature, if it has one. Some built-in callables do not."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # or a name imported only for type checking raises NameError
        options["annotation_format"] = importlib.import_module("annotationlib").Format.FORWARDREF
    try:
        return inspect.signature(function, **options)
    except (TypeError, ValueError):
        return None


def _last_of(generator: Generator[Any, Any, Any], on_yield: OnYield) -> Any:
    """What the generator returns or, if that is nothing, what it yielded last."""
    last = None
    with closing(generator):
        while True:
            try:
                last = plain(next(generator))
            except StopIteration as end:
                return last if end.value is None else end.value
            if not on_yield(last):
                return last


async def _last_of_async(generator: AsyncGenerator[Any, Any], on_yield: OnYield) -> Any:
    last = None
    async with aclosing(generator):
        async for value in generator:
            if not on_yield(last := plain(value)):
                break
    return last


def awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine to its end, even in a thread that already runs an event loop."""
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


def _error_reply(error: BaseException) -> dict[str, Any]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:  # start at the user's code
        frames = frames.tb_next
    return {
        "error": f"{type(error).__name__}: {error}".removesuffix(": "),
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


def load_module(location: str, project: str, prefix: str = "") -> Any:
    """Import a .py file by its path, or a module by its name, which may lie in `project`.

    A `prefix` to its name keeps a file such as code.py from hiding the standard library's module.
    """
    if not location.endswith(".py"):
        sys.path.insert(0, project)
        return importlib.import_module(location)
    folder, file_name = os.path.split(location)
    sys.path.insert(0, folder)
    spec = importlib.util.spec_from_file_location(prefix + file_name.removesuffix(".py"), location)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # pickle and dataclasses look for it there
    spec.loader.exec_module(module)
    return module


def main() -> None:
    """Talk to steploop in lines of JSON: the request, then an answer to each yield, come on stdin.

    Yields and the reply go to stdout. The function gets neither stream: it prints to stderr.
    """
    with open(os.dup(0), "rb") as incoming, open(os.dup(1), "wb") as outgoing:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

        def send(message: Mapping[str, Any]) -> None:
            outgoing.write(f"\n{json.dumps(message)}\n".encode())
            outgoing.flush()

        def on_yield(value: Any) -> bool:
            send({"yielded": value})
            return bool(json.loads(incoming.readline() or "false"))

        request = json.loads(incoming.readline())
        location, _, name = request.pop("function").rpartition(":")
        sys.argv = [location]  # the user's file may parse arguments of its own
        try:
            function = getattr(load_module(location, os.getcwd()), name)
        except Exception as error:
            send(_error_reply(error))
        else:
            send(call(function, **request, on_yield=on_yield))


if __name__ == "__main__":
    main()
