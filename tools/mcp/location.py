"""Where an MCP server is, checked, and how to speak of it without giving away a key."""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl

from ...engine.llm.providers import proxy_for, web_address
from ..errors import InputError

_SHORTEST_SECRET = 8  # a shorter value, such as "1" or "debug", would also match ordinary words
_SHORTEST_KEY = 12  # in a result, where hiding a password such as "postgres" would spoil the data
_KEY_NAME = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)


class LocalServer:
    """A program that speaks MCP on its stdin and stdout."""

    def __init__(
        self,
        command: str | Sequence[str | Path],
        env: Mapping[str, str] | Collection[str] | None,
        cwd: str | os.PathLike[str] | None,
    ) -> None:
        words = _split(command) if isinstance(command, str) else [str(word) for word in command]
        if not words:
            raise InputError("The MCP server's command is empty. Name the program to start.")
        self.name = os.path.basename(words[0])  # the arguments may hold a key
        self.env = self.secrets = _variables(env or {})
        self.cwd = os.path.abspath(os.path.expanduser(cwd or "."))
        if not os.path.isdir(self.cwd):
            raise InputError(f"The MCP server cannot start in {self.cwd}: it is no folder.")
        self.command = [self._find(os.path.expanduser(words[0])), *words[1:]]

    def _find(self, program: str) -> str:
        path = os.path.join(self.cwd, program) if os.path.dirname(program) else program
        # A server that pip installed beside us is found even if the environment is not activated.
        folders = [*os.get_exec_path({**os.environ, **self.env}), sysconfig.get_path("scripts")]
        if found := shutil.which(path, path=os.pathsep.join(folders)):
            return os.path.abspath(found)
        raise InputError(
            f"Cannot find the MCP server's program {self.name!r}. "
            "Install it, or give the path of an executable file."
        )


class RemoteServer:
    """An address that speaks MCP's streamable HTTP."""

    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        if not (parts := web_address(url)):
            raise InputError("An MCP server's URL must look like http://localhost:8000/mcp.")
        self.url, self.proxy = url, proxy_for(parts)
        self.name = parts.netloc.rpartition("@")[2]  # any other part may hold a key
        self.headers = {name: str(value).strip() for name, value in (headers or {}).items()}
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"The header {name!r} must be one line of ASCII text.")
        # Of "Bearer abc", a server would quote only the last word.
        self.secrets = {name: value.rpartition(" ")[2] for name, value in self.headers.items()}
        self.secrets |= {"URL's password": parts.password or "", "URL's path": parts.path}
        self.secrets |= parse_qsl(parts.query)


Server = LocalServer | RemoteServer


def without_secrets(text: str, server: Server) -> str:
    """An error's text, in which each value that we gave the server is replaced by its name."""
    for name, value in server.secrets.items():
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"<{name}>")
    return text


def without_keys(text: str, server: Server) -> str:
    """A result's text, less the values that are named as keys. Others, such as a path, are data."""
    for name, value in server.secrets.items():
        if len(value) >= _SHORTEST_KEY and _KEY_NAME.search(name):
            text = text.replace(value, f"<{name}>")
    return text


def _split(command: str) -> list[str]:
    try:  # on Windows a backslash is part of a path, and no escape
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise InputError(f"Cannot read the MCP server's command: {error}.") from None


def _variables(env: Mapping[str, str] | Collection[str]) -> dict[str, str]:
    """The variables to give a server: values by name, or the names of ours to pass on."""
    if isinstance(env, Mapping):
        values = {name: env[name] for name in env}
    else:
        values = {name: os.environ.get(name) for name in ([env] if isinstance(env, str) else env)}
    for name, value in values.items():
        if value is None:
            label = name.partition("=")[0]
            raise InputError(f"{label} is to be passed to the MCP server, but is not set. Set it.")
    return {name: str(value) for name, value in values.items()}
