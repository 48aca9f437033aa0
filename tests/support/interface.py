"""The public interface as plain data: what the manual shows of our names, arguments and flags.

After a release, record it with `python tests/support/interface.py > tests/fixtures/NAME.json`.
The manual also says that LangGraph's names work after a change of imports, so they count as shown.
"""

import argparse
import ast
import inspect
import json
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

from steploop.agents.app.cli.main import build_parser

FRONT_DOORS = ("steploop.engine", "steploop.engine.llm", "steploop.tools", "steploop.agents")
PEERS = (
    *(f"langgraph.{name}" for name in ("graph", "graph.message", "graph.state", "func", "types")),
    *(f"langgraph.{name}" for name in ("constants", "errors", "config", "runtime", "managed")),
    *(f"langgraph.checkpoint.{name}" for name in ("base", "memory", "sqlite", "sqlite.aio")),
    *(f"langgraph.store.{name}" for name in ("base", "memory", "sqlite")),
    *(f"langchain_core.{name}" for name in ("messages", "messages.utils", "runnables", "tools")),
    *("langgraph.prebuilt", "langchain.agents", "langchain.chat_models", "langchain_openai"),
)
FENCE = re.compile(r"^ *```[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PLAIN_VALUES = (bool, int, float, str, type(None))


def find(path):
    """What `path` names today, where `f()` is the type that `f` returns. None for a field."""
    start, *members = path.split(":")
    package, _, name = start.removesuffix("()").rpartition(".")
    value = getattr(import_module(package), name)
    if start.endswith("()"):
        value = get_type_hints(value)["return"]
    for member in members:
        if hasattr(value, member):
            return getattr(value, member)
        fields = {name for owner in value.__mro__ for name in inspect.get_annotations(owner)}
        if member not in fields | {parameter.name for parameter in parameters(value)}:
            raise AttributeError(member)
        return None
    return value


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each for each in found if each.name != "self"]


def by_position(function):
    return [each.name for each in parameters(function) if each.kind <= each.POSITIONAL_OR_KEYWORD]


def default_of(parameter):
    if parameter.default is parameter.empty:
        return "required"
    return repr(parameter.default) if isinstance(parameter.default, PLAIN_VALUES) else "…"


def commands(parser=None, command="steploop"):
    """Each command's flags, and how many arguments it takes by position."""
    found = {command: {"flags": [], "positionals": 0}}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= commands(subparser, f"{command} {name}")
        elif action.option_strings:
            found[command]["flags"] += action.option_strings
        else:
            found[command]["positionals"] += 1
    return found


def spans(text):
    """The pieces of code inside the sentences and tables of `text`."""
    paragraphs = FENCE.sub("", text).split("\n\n")
    return [span for paragraph in paragraphs for span in re.findall(r"`([^`]+)`", paragraph)]


def names_in(text):
    """The names that `text` sets as code, alone or as a call: `name` or `name(…)`."""
    return {span.partition("(")[0] for span in spans(text)}


class Manual:
    """The code that the manual of the project in `root` shows."""

    def __init__(self, root):
        pages = [root / "README.md", *(root / "docs").rglob("*.md")]
        self.pages = [page.read_text("utf-8") for page in pages if page.name != "code-map.md"]
        self.code = [file.read_text("utf-8") for file in (root / "docs").rglob("*.py")]
        self.code += [code for page in self.pages for code in FENCE.findall(page) + spans(page)]
        self.words = set(re.findall(r"-*\w[\w-]*", "\n".join(self.code)))
        self.nodes = []
        for code in self.code:
            with suppress(SyntaxError):
                self.nodes += ast.walk(ast.parse(code.replace("…", "...")))

    def paths(self):
        """Every name that is shown, at the import path that is shown."""
        at_front = {name: door for door in FRONT_DOORS for name in import_module(door).__all__}
        for name, door in at_front.items():
            if name.removeprefix("Async") in self.words or peer(name) is not None:
                yield f"{door}.{name}"
        for page in self.pages:  # a page that names an inner package shows its names there
            for package in set(re.findall(r"steploop\.(?:tools|agents)\.\w+", page)):
                shown = names_in(page) & set(import_module(package).__all__)
                yield from (f"{package}.{name}" for name in shown - at_front.keys())
        for node in self.nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("steploop."):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)

    def members(self, name, cls, theirs):
        """The members of `cls` that LangGraph's has, or that a section on `name` shows."""
        shown = {*dir(theirs), *getattr(theirs, "model_fields", ())}
        shown |= set(getattr(theirs, "__annotations__", ()))
        owners = list(filter(is_ours, cls.__mro__))
        titles = [name, *(owner.__name__ for owner in owners)]
        topic = re.compile(rf"\b({'|'.join(titles)})\b")
        for section in re.split(r"^#+ [A-Z]", "\n".join(self.pages), flags=re.MULTILINE):
            if topic.search(section):
                shown |= names_in(section) | set(re.findall(r"[\w)\]]\.(\w+)", section))
        for owner in owners:
            for member in [*inspect.get_annotations(owner), *vars(owner)]:
                if member in shown and member[0] != "_":
                    yield member

    def call(self, name, function, theirs):
        """The arguments that a program may give by position, and those it may give by name."""
        if not is_ours(function):
            return {}
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        counts = [len(c.args) for c in calls if ast.unparse(c.func).rpartition(".")[2] == name]
        required = [each.name for each in parameters(function) if default_of(each) == "required"]
        ours = by_position(function)
        shared = [n for n in range(len(ours) + 1) if ours[:n] == by_position(theirs)[:n]]
        order = ours[: max(len(set(required) & set(ours)), *counts, *shared)]
        known = self.words | {each.name for each in parameters(theirs)} | {*order, *required}
        gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        named = [each for each in parameters(function) if each.kind not in gathering]
        defaults = {each.name: default_of(each) for each in named if each.name in known}
        return {"order": order, "defaults": defaults} if defaults else {}

    def record(self):
        found = {}
        for path in sorted(set(self.paths())):
            name, value = path.rpartition(".")[2], find(path)
            theirs = peer(name)
            # Our errors and compiled graphs are made by us, so only their use is public.
            is_error = inspect.isclass(value) and issubclass(value, BaseException)
            made_by_us = is_error or name == "CompiledStateGraph"
            found[path] = {} if made_by_us else self.call(name, value, theirs)
            if inspect.isfunction(value) and theirs is None:
                with suppress(KeyError, NameError):
                    path, value = f"{path}()", find(f"{path}()")
                if getattr(value, "__name__", "").endswith(("StateGraph", "Campaign", "Spec")):
                    continue  # pinned under its own name, or only ever passed on
            if inspect.isclass(value):
                for member in self.members(name, value, theirs):
                    method = getattr(value, member, None)
                    taken = self.call(member, method, getattr(theirs, member, None))
                    found[f"{path}:{member}"] = taken if inspect.isroutine(method) else {}
        for command, taken in commands().items():
            found[command] = taken | {"flags": [f for f in taken["flags"] if f in self.words]}
        return found


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("steploop")


def peer(name):
    """LangGraph's or LangChain's thing of that name, if there is one."""
    for module in PEERS:
        with suppress(AttributeError):
            return getattr(import_module(module), name)
    return None


if __name__ == "__main__":
    entries = Manual(Path.cwd()).record().items()
    lines = [f'"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in entries]
    print("{\n" + ",\n".join(lines) + "\n}")
