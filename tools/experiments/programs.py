"""Check the files, commands and functions that a spec names, without running any of them."""

import json
import os
import re
import reprlib
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import InputError, suggestion
from .spec import PLACEHOLDER, Spec, is_inline_code

_SCRIPT = re.compile(r"[^-{][^{]*\.(py|sh|r|jl|js|rb|pl|ps1)", re.IGNORECASE)
# A word in braces that was surely meant as a placeholder, such as {rate} or {rate:.3f}.
_MEANT_AS_PLACEHOLDER = re.compile(r"[^\W\d]\w*(:[.\d]*[dfeg])?")


@dataclass(frozen=True)
class SpecFolder:
    """The spec's folder, where its paths start. Each method raises an InputError with the fix."""

    path: Path
    keep_relative: bool = False  # otherwise the path of a program is made absolute
    has_build: bool = False  # then a program need not exist yet

    def locate(self, text: str) -> Path:
        """A path that may have been written on Windows."""
        if re.search(r"[\x00-\x1f]", text):
            raise InputError(f"{text!r} has a control character. Write / in place of \\.")
        return self.path / _as_written(text)

    def absolute(self, text: str) -> str:
        return os.path.abspath(self.locate(text))

    def existing(self, text: str) -> Path:
        """As `locate`, for a file or folder that must be there."""
        path = self.locate(text)
        if not os.path.exists(path):
            beside = os.listdir(path.parent) if os.access(f"{path.parent}/", os.R_OK) else []
            fix = suggestion(path.name, beside, "Paths start from the spec's folder.")
            raise InputError(f"{path} does not exist. {fix}")
        return path

    def table(self, text: str) -> str:
        if os.path.isdir(path := self.existing(text)):
            raise InputError(f"it is {text!r}. Write the path of a CSV file.")
        return str(path)

    def project_files(self, text: str) -> str:
        """Check that a path or glob names files inside the project, and spell it with / alone."""
        pattern, path = PureWindowsPath(text), self.locate(text)  # which reads both / and \
        inside = Path(os.path.realpath(path)).is_relative_to(self.path.resolve())
        if pattern.anchor or ".." in pattern.parts or not inside:
            raise InputError(f"{text} is outside the project. Move it to the spec's folder.")
        if os.path.isdir(path):
            raise InputError(f"{text!r} is a folder. Name its files, as in src/*.py.")
        if not any(sign in text for sign in "*?["):
            self.existing(text)
        try:
            if os.path.isfile(path) or any(map(os.path.isfile, self.path.glob(pattern.as_posix()))):
                return pattern.as_posix()
        except (OSError, ValueError) as error:
            raise InputError(f"{text}: {error}. Correct it.") from None
        raise InputError(f"no file matches {text}. Paths start from the spec's folder.")

    def command(self, command: Any, may_be_secret: bool = False) -> tuple[str, ...]:
        """A program and its arguments."""
        if isinstance(command, list | tuple) and len(command) == 1 and " " in str(command[0]):
            is_file = os.path.exists(self.locate(str(command[0])))
            command = command if is_file else str(command[0])  # a whole command line in one item
        if wanted := _better_form(command):
            if may_be_secret:
                raise InputError('it runs without a shell. Write a list: ["server", "--flag"].')
            raise InputError(f"it is {reprlib.repr(command)}. Write {wanted}.")
        program, *arguments = map(str, command)
        script = 1 if arguments[:1] in (["-u"], ["run"]) else 0  # python -u a.py, uv run a.py
        if arguments[script:] and _SCRIPT.fullmatch(arguments[script]):
            arguments[script] = arguments[script].replace("\\", "/")
            self.existing(arguments[script])
        return (self._program(program), *arguments)

    def function(self, text: str) -> str:
        """Check "lab.py:run" or "package.module:run"."""
        location, _, name = text.rpartition(":")
        is_module = all(part.isidentifier() for part in location.split("."))
        if not name.isidentifier() or not (is_module or location.endswith(".py")):
            raise InputError(f'it is {text!r:.80}. Write a file and a name, such as "lab.py:run".')
        if location.endswith(".py"):
            path = self._defining(location, name)
            return f"{_as_written(location) if self.keep_relative else path}:{name}"
        package = location.partition(".")[0]
        beside = PathFinder.find_spec(package, [str(self.path)])
        if package == "__main__" or not (beside or package in sys.modules or find_spec(package)):
            raise InputError(f"there is no module {package}. Install it.")
        if os.path.isfile(self.path / f"{location}.py"):
            self._defining(f"{location}.py", name)
        return f"{location}:{name}"

    def _program(self, program: str) -> str:
        if PLACEHOLDER.search(program):
            return program
        if re.search(r"[/\\]", program):
            if self.has_build and not os.path.exists(self.locate(program)):
                return _as_written(program)
            if not _can_start(path := self.existing(program)):
                fix = "Put its interpreter first, or chmod +x"
                raise InputError(f"{program} is not executable. {fix}.")
            return _as_written(program) if self.keep_relative else str(path)
        if "\0" not in program and _can_start(program):
            return program
        if program in ("python", "python3"):  # many systems have only one of the two names
            return sys.executable
        fix = "Install it, or give its path"
        if os.path.isfile(self.locate(program)):
            fix = f"Write ./{program} for the file beside the spec"
        raise InputError(f"the program {program!r} is not on the PATH. {fix}.")

    def _defining(self, location: str, name: str) -> Path:
        """The path of a Python file, which must define the name."""
        path = self.existing(location)
        try:
            code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{location} does not load: {error}. Fix it.") from None
        if name not in code.co_names and ("*",) not in code.co_consts:  # `import *` may bring it
            fix = suggestion(name, code.co_names, f"Add def {name}(...) to it.")
            raise InputError(f"{location} does not define {name}. {fix}")
        return path


def _can_start(program: str | Path) -> bool:
    """On Windows every file counts as executable, but only these kinds start without a shell."""
    found = str(shutil.which(program) or "").lower()
    return found.endswith((".exe", ".com", ".cmd", ".bat")) if os.name == "nt" else bool(found)


def check_placeholders(text: str, names: Sequence[str]) -> None:
    """Refuse a {word} in an argument or a variable's value that is none of `names`."""
    for match in () if is_inline_code(text) else PLACEHOLDER.finditer(text):
        name = match["name"]
        if name and name not in names and _MEANT_AS_PLACEHOLDER.fullmatch(name):
            fix = suggestion(name, names, f"Use one of {', '.join(names)}.")
            raise InputError(
                f"{match[0]} is not a parameter. {fix} For braces write {{{match[0]}}}."
            )


def without_placeholder(spec: Spec) -> list[str]:
    """The parameters that a command leaves out, if it takes others by their placeholders."""
    if not (spec.experiment and spec.experiment.command):
        return []
    texts = (*spec.experiment.command, *spec.experiment.env.values())
    given = {match["name"] for text in texts for match in PLACEHOLDER.finditer(text)}
    missing = [name for name in spec.parameters if name not in given]
    return missing if len(missing) < len(spec.parameters) else []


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


def _as_written(path: str) -> str:
    return os.path.expanduser(path.replace("\\", "/"))
