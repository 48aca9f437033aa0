"""Check the commands and functions that a spec names, without running any of them."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from .fields import Section, suggestion
from .spec import PLACEHOLDER, Spec, is_inline_code

_SCRIPT = re.compile(r"[^-{][^{]*\.(py|sh|r|jl|js|rb|pl|ps1)", re.IGNORECASE)
# A word in braces that was surely meant as a placeholder, such as {rate} or {rate:.3f}.
_MEANT_AS_PLACEHOLDER = re.compile(r"[^\W\d]\w*(:[.\d]*[dfeg])?")


def read_command(
    section: Section, key: str, relative: bool = False, secret: bool = False
) -> tuple[str, ...]:
    """A program and its arguments.

    A program's path is made absolute, unless `relative`. No error quotes `secret` arguments.
    """
    command = section.data[key]
    if isinstance(command, list) and len(command) == 1 and " " in str(command[0]):
        is_file = os.path.exists(section.locate(key, str(command[0])))
        command = command if is_file else str(command[0])  # a whole command line in one item
    if wanted := _better_form(command):
        if secret:
            raise section.error(key, 'it runs without a shell. Write a list: ["server", "--flag"].')
        raise section.wrong(key, wanted)
    program, *arguments = map(str, command)
    script = 1 if arguments[:1] in (["-u"], ["run"]) else 0  # python -u train.py, uv run train.py
    if arguments[script:] and _SCRIPT.fullmatch(arguments[script]):
        arguments[script] = arguments[script].replace("\\", "/")
        section.existing(key, arguments[script])
    return (_find_program(section, key, program, relative), *arguments)


def _better_form(command: object) -> str:
    """What to write in place of a command that is no list of arguments."""
    if isinstance(command, str):
        as_list = json.dumps(_split(command) or ["python", "run.py"], ensure_ascii=False)
        return f"a list, as it runs without a shell: {as_list}"
    if not isinstance(command, list | tuple) or not command:
        return 'a list such as ["python", "run.py"]'
    if not all(isinstance(item, str | int | float | os.PathLike) for item in command):
        return "each argument as text in quotes"
    return ""


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # a quote is not closed
        return command.split()


def _find_program(section: Section, key: str, program: str, relative: bool) -> str:
    if PLACEHOLDER.search(program):
        return program
    if re.search(r"[/\\]", program):
        path = section.existing(key, program)
        if not shutil.which(path):
            raise section.error(
                key, f"{program} is not executable. Put its interpreter first, or chmod +x."
            )
        return _as_written(program) if relative else str(path)
    if "\0" not in program and shutil.which(program):
        return program
    if program in ("python", "python3"):  # many systems have only one of the two names
        return sys.executable
    fix = "Install it, or give its path"
    if os.path.isfile(section.locate(key, program)):
        fix = f"Write ./{program} for the file beside the spec"
    raise section.error(key, f"the program {program!r} is not on the PATH. {fix}.")


def _as_written(path: str) -> str:
    return os.path.expanduser(path.replace("\\", "/"))


def check_placeholders(section: Section, key: str, text: str, names: Sequence[str]) -> None:
    """Refuse a {word} in an argument or a variable's value that is none of `names`."""
    if is_inline_code(text):
        return
    for match in PLACEHOLDER.finditer(text):
        name = match["name"]
        if name and name not in names and _MEANT_AS_PLACEHOLDER.fullmatch(name):
            fix = suggestion(name, names, f"Use one of {', '.join(names)}.")
            raise section.error(
                key, f"{match[0]} is not a parameter. {fix} For braces write {{{match[0]}}}."
            )


def without_placeholder(spec: Spec) -> list[str]:
    """The parameters that a command leaves out, if it takes others by their placeholders."""
    if not (spec.experiment and spec.experiment.command):
        return []
    texts = (*spec.experiment.command, *spec.experiment.env.values())
    given = {match["name"] for text in texts for match in PLACEHOLDER.finditer(text)}
    missing = [name for name in spec.parameters if name not in given]
    return missing if len(missing) < len(spec.parameters) else []


def read_function(section: Section, key: str, text: str, relative: bool = False) -> str:
    """Check "lab.py:run" or "package.module:run". A path is made absolute, unless `relative`."""
    location, _, name = text.rpartition(":")
    is_module = all(part.isidentifier() for part in location.split("."))
    if not name.isidentifier() or not (is_module or location.endswith(".py")):
        raise section.wrong(key, 'a file and a name, such as "lab.py:run"')
    if location.endswith(".py"):
        path = _check_defines(section, key, location, name)
        return f"{_as_written(location) if relative else path}:{name}"
    package = location.partition(".")[0]
    beside = PathFinder.find_spec(package, [str(section.folder)])
    if package == "__main__" or not (beside or package in sys.modules or find_spec(package)):
        raise section.error(key, f"there is no module {package}. Install it.")
    if os.path.isfile(section.folder / f"{location}.py"):
        _check_defines(section, key, f"{location}.py", name)
    return f"{location}:{name}"


def _check_defines(section: Section, key: str, location: str, name: str) -> Path:
    path = section.existing(key, location)
    try:
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        raise section.error(key, f"{location} does not load: {error}. Fix it.") from None
    if name not in code.co_names and ("*",) not in code.co_consts:  # `import *` may bring it
        fix = suggestion(name, code.co_names, f"Add def {name}(...) to it.")
        raise section.error(key, f"{location} does not define {name}. {fix}")
    return path
