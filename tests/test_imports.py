"""Imports run one way and form no circle. Those for types, or inside a function, count too."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["engine", "tools", "agents"]  # each may import only itself and those before it


def module_name(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(["steploop", *parts]).removesuffix(".__init__")


FILES = {module_name(file): file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}


def imported_by(module):
    file = FILES[module]
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            submodules = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else source for name in submodules}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & FILES.keys()


IMPORTS = {module: imported_by(module) for module in FILES}


def layer_of(module):
    return LAYERS.index(module.split(".")[1])


def circle_in(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return " ← ".join(error.args[1])
    return None


def test_no_layer_imports_one_above_it():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert ("steploop.agents.experiment.graph", "steploop.engine") in pairs
    assert [pair for pair in pairs if layer_of(pair[0]) < layer_of(pair[1])] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_no_files_import_each_other_in_a_circle(layer):
    inside = {name: others for name, others in IMPORTS.items() if name.split(".")[1] == layer}
    assert circle_in(inside) is None


def test_the_client_imports_only_the_vocabulary_of_the_runtime():
    client = {module for module in IMPORTS if module.startswith("steploop.engine.llm")}
    used = {other for module in client for other in IMPORTS[module]} - client
    vocabulary = {"context", "kernel.control", "messages"}
    helpers = {"hints", "injection", "processes", "plain"}
    assert {name.removeprefix("steploop.engine.") for name in used} <= vocabulary | helpers


def test_the_runtime_imports_the_client_only_for_an_embedding_model_given_by_name():
    client = {module for module in IMPORTS if module.startswith("steploop.engine.llm")}
    runtime = [module for module in IMPORTS.keys() - client if layer_of(module) == 0]
    assert [module for module in runtime if IMPORTS[module] & client] == [
        "steploop.engine.store.vectors"
    ]
    code = "import sys; from steploop.engine import *; InMemoryStore(index={'embed': len}); "
    code += "assert 'steploop.engine.llm' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_two_campaign_graphs_stand_side_by_side_on_a_ground_that_knows_neither():
    def reached_from(part):
        inside = (module for module in IMPORTS if module.startswith(f"steploop.agents.{part}."))
        names = (other.split(".") for module in inside for other in IMPORTS[module])
        return {name[2] for name in names if name[1] == "agents"} - {part, "layout"}

    assert reached_from("campaign") == set()
    assert reached_from("experiment") == reached_from("code") == {"campaign"}


def test_a_class_name_has_one_meaning():
    statements = (node for file in FILES.values() for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name for node in statements if isinstance(node, ast.ClassDef))
    # The full engine gives its subclasses of these the same names.
    extended = ["CompiledStateGraph", "JsonFileSaver", "StateGraph"]
    assert sorted(name for name, count in names.items() if count > 1) == extended


@pytest.mark.parametrize("package", ["engine", "tools", "agents", "agents.experiment"])
def test_type_checkers_are_shown_the_names_that_a_package_exports(package):
    module = import_module(f"steploop.{package}")
    (typed,) = [n for n in ast.parse(Path(module.__file__).read_bytes()).body if type(n) is ast.If]
    assert sorted(alias.asname for node in typed.body for alias in node.names) == module.__all__
