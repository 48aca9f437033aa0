"""Confine a program that a model wrote, so that a mistake in it cannot harm the user.

The program may read anything but credentials, and write only to the folders that it is given. It
has no network, and few environment variables. Linux enforces that with Landlock, and macOS with
sandbox-exec.

For Landlock this file writes the rules, and `experiments/supervisor.py` puts them on the program.
"""

import errno
import json
import os
import re
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# In the home folder. A shell's files are among them, since that is where people export their keys.
CREDENTIALS = """
    .ssh .gnupg .netrc .pgpass .my.cnf .password-store .local/share/keyrings Library/Keychains
    .aws .azure .oci .s3cfg .boto .config/gcloud .config/rclone .kube .docker .vault-token
    .git-credentials .config/git/credentials .config/gh .pypirc .npmrc .cargo/credentials
    .cargo/credentials.toml .gem/credentials .huggingface .cache/huggingface/token
    .cache/huggingface/stored_tokens .kaggle .config/kaggle .claude.json .codex/auth.json
    .claude/.credentials.json .gemini/oauth_creds.json
    .mozilla .config/google-chrome .config/chromium .env .envrc .config/fish
    .profile .bashrc .bash_profile .bash_history .zshrc .zshenv .zprofile .zsh_history
""".split()  # noqa: SIM905
ENV_FILES = (".env", ".env.*", ".envrc", "*.env")

# The variables that the program inherits. No list of the secret ones could be complete.
INHERITED = """
    PATH HOME USER LOGNAME LANG LC_* TZ TERM LD_LIBRARY_PATH DYLD_LIBRARY_PATH
    *_NUM_THREADS *_VISIBLE_DEVICES CUDA_HOME CUDA_PATH HF_HOME TORCH_HOME XDG_CACHE_HOME
    PYTHONPATH PYTHONHOME PYTHONHASHSEED VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH PKG_CONFIG_PATH SDKROOT
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS GOROOT GOPATH JAVA_HOME NODE_PATH
    SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT USERPROFILE
""".split()  # noqa: SIM905
# These lead to the temporary folder, so that a compiler has a cache and nothing outlives the run.
TEMPORARY = ("TMPDIR", "TEMP", "TMP")
CACHES = """
    GOCACHE CCACHE_DIR UV_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH MPLCONFIGDIR npm_config_cache
""".split()  # noqa: SIM905

# In /dev, what may be written to: the harmless devices, shared memory and accelerators.
DEVICES = "null zero full *random ptmx pts shm nvidia* dri kfd dxg accel*".split()  # noqa: SIM905

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_NETWORK_TROUBLE = re.compile(r"connect|socket|\.bind\(|resol(?:ve|ution)|urlopen", re.IGNORECASE)

# Landlock's system calls and rights, from linux/landlock.h.
CREATE_RULESET, ADD_RULE = 444, 445
WRITE_FILE, READ_FILE, TRUNCATE, USE_SOCKET = 1 << 1, 1 << 2, 1 << 14, 1 << 16
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # make, remove and move entries
TCP, UDP = 0b0011, 0b1100  # to bind, and to connect
ABSTRACT_SOCKETS, SIGNALS = 1, 2  # of processes outside the sandbox
# The version of Landlock that brought each. Before 3, any file could still be truncated.
FILES_SINCE, TCP_SINCE, SIGNALS_SINCE, SOCKETS_SINCE, UDP_SINCE = 3, 4, 6, 9, 10


@dataclass(frozen=True)
class Sandbox:
    """What one program may do. Its paths are absolute, with links resolved."""

    write: tuple[str, ...] = ()  # it may read these too
    read: tuple[str, ...] = ()  # of those that are secret
    secret: tuple[str, ...] = ()  # what it may not read, unless `read` or `write` has it
    env: tuple[str, ...] = ()  # the variables that it inherits beyond the usual ones
    network: bool = False
    temporary: str = ""  # its temporary folder, which `for_one_run` makes

    def problem(self) -> str:
        """Why this machine cannot enforce it, or "" if it can."""
        if sys.platform == "darwin":
            return "" if os.path.exists(SANDBOX_EXEC) else f"{SANDBOX_EXEC} is missing"
        if sys.platform != "linux":
            return "it needs Linux or macOS"
        version = landlock_version()
        if version < FILES_SINCE:
            return "it needs Linux 6.2 or later, with Landlock turned on"
        if version < TCP_SINCE and not self.network:
            return (
                "before Linux 6.7 it confines files but not the network, and "
                "allow = { network = true } accepts that"
            )
        return ""

    @contextmanager
    def for_one_run(self, *folders: Path | str) -> Iterator["Sandbox"]:
        """This sandbox, with more folders to write to, and a fresh temporary one."""
        with TemporaryDirectory(prefix="steploop-", ignore_cleanup_errors=True) as temporary:
            yield replace(
                self, write=(*self.write, *map(str, folders), temporary), temporary=temporary
            )

    def environment(self) -> dict[str, str]:
        usual = {name: text for name, text in os.environ.items() if _matches(name, INHERITED)}
        caches = {name: os.path.join(self.temporary, name.lower()) for name in CACHES}
        allowed = {name: os.environ[name] for name in self.env if name in os.environ}
        return usual | dict.fromkeys(TEMPORARY, self.temporary) | caches | allowed

    @contextmanager
    def enforced(self) -> Iterator[tuple[list[str], list[int]]]:
        """Words to put before the command, and Landlock's rulesets: what this machine can do."""
        if sys.platform == "darwin" and not self.problem():
            yield [SANDBOX_EXEC, "-p", self.macos_profile()], []
        elif (version := landlock_version()) >= FILES_SINCE:
            with _ruleset(self, version) as ruleset:
                yield [], [ruleset]
        else:
            yield [], []

    def hides(self, path: str | Path) -> bool:
        """Whether the program may not read this path, or what it is a link to."""
        return _lies_in(path, self.secret) and not _lies_in(path, self.read + self.write)

    def macos_profile(self) -> str:
        """The rules in sandbox-exec's language, in which the last one that matches decides."""

        def rule(action: str, paths: Iterable[str]) -> str:
            quoted = [json.dumps(os.path.realpath(path), ensure_ascii=False) for path in paths]
            return "".join(f"({action} (subpath {path}))" for path in quoted)

        rules = [
            "(version 1)(allow default)(deny file-write*)",
            '(allow file-write-data (require-all (subpath "/dev") (vnode-type CHARACTER-DEVICE)))',
            rule("allow file-write*", self.write),
            rule("deny file-read-data", self.secret),
            rule("allow file-read-data", self.read + self.write),
        ]
        if not self.network:
            rules += ["(deny network*)", rule("allow network*", self.write)]  # its own sockets
        return "\n".join(rules)

    def allow_line_for(self, output: str, sources: str = "") -> str:
        """The `allow` line for a program that failed with this output, or "" if nothing shows.

        If the output names nothing that was withheld, the program's `sources` may name a variable.
        """
        refused = _refused_paths(output)
        read = [path for path in refused if self.hides(path)]
        write = [path for path in refused if not _lies_in(path, [*self.write, *read])]
        makes_folder = "mkdir" in output or "makedirs" in output
        new_files = [path for path in write if not (makes_folder or os.path.exists(path))]
        # A new file needs its folder, but to open a folder such as the home opens its secrets too.
        folders = {path: os.path.dirname(path) for path in new_files}
        folders = {path: each for path, each in folders.items() if not self._holds_a_secret(each)}
        wanted = replace(
            self._with_variables_of(output),
            write=(*self.write, *(folders.get(path, path) for path in write)),
            network=self.network or bool(_NETWORK_TROUBLE.search(output)),
        )
        wanted = replace(wanted, read=(*wanted.read, *read))
        if wanted == self and (wanted := self._with_variables_of(sources)) == self:
            return ""
        lists = {"read": wanted.read, "write": wanted.write, "env": wanted.env}
        keys = [f"{key} = {json.dumps(sorted(set(each)))}" for key, each in lists.items() if each]
        line = f"allow = {{ {', '.join(keys + ['network = true'] * wanted.network)} }}"
        to_create = ", ".join(map(json.dumps, sorted({*new_files} - folders.keys())))
        return f"{line}  # first create the empty file {to_create}" if to_create else line

    def _holds_a_secret(self, folder: str) -> bool:
        return any(_lies_in(path, [os.path.realpath(folder)]) for path in self.secret)

    def _with_variables_of(self, text: str) -> "Sandbox":
        """This sandbox, with the withheld variables that a text names, or their .env files."""
        words = set(re.findall(r"\.?\w{2,}(?:\.\w+)*", text))
        env = words & (os.environ.keys() - self.environment().keys())
        files = [Path(path) for path in self.secret if is_env_file(path) and self.hides(path)]
        needed = [str(each) for each in files if (words - env) & {each.name, *variables_in(each)}]
        return replace(self, env=(*self.env, *env), read=(*self.read, *needed))


def secret_paths(folder: Path, files: Iterable[str] = ()) -> tuple[str, ...]:
    """The usual homes of credentials, and the .env files in a folder, above it or among `files`."""
    home = Path(os.path.expanduser("~"))
    around = [path for each in (folder, *folder.parents) for path in each.glob(".env*")]
    env_files = filter(is_env_file, [*around, *(folder / name for name in files)])
    found = [*(home / name for name in CREDENTIALS), *filter(os.path.isfile, env_files)]
    # A virtual environment may be called .env too.
    found = [path for path in found if not os.path.exists(path / "pyvenv.cfg")]
    return tuple(dict.fromkeys(os.path.realpath(path) for path in found if os.path.exists(path)))


def is_env_file(path: str | Path) -> bool:
    return _matches(os.path.basename(path), ENV_FILES)


def variables_in(env_file: Path) -> dict[str, str]:
    """The variables that a .env file sets. One that cannot be read sets none."""
    try:
        text = env_file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return {}
    return dict(re.findall(r"""(?m)^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*["']?([^\s"']*)""", text))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _lies_in(path: str | Path, places: Iterable[str]) -> bool:
    real = os.path.join(os.path.realpath(path), "")
    return any(real.startswith(os.path.join(place, "")) for place in places)


def _refused_paths(output: str) -> list[str]:
    """The full paths in the lines of an output that tell of a refusal."""
    refusals = "|".join(map(os.strerror, (errno.EACCES, errno.EPERM)))
    paths = []
    for line in filter(re.compile(refusals, re.IGNORECASE).search, output.splitlines()):
        found = re.findall(r"""['"‘`](/[^'"’`]+)|(?<!\S)(/[^\s:]+)""", line)
        paths += ["".join(each) for each in found[-1:]]  # an earlier one is the program's own
    return paths


def landlock_version() -> int:
    """The version of this kernel's Landlock, or 0 if it has none."""
    try:
        return _system_call(CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else 0
    except (OSError, ImportError):  # some builds of Python lack ctypes
        return 0


@contextmanager
def _ruleset(sandbox: Sandbox, version: int) -> Iterator[int]:
    """A Landlock ruleset. It names the rights that it takes away, and each rule gives some back."""
    files = READ_FILE | WRITE_FILE | TRUNCATE | CHANGE_FOLDER
    network, scopes = 0, SIGNALS if version >= SIGNALS_SINCE else 0
    if not sandbox.network:
        files |= USE_SOCKET if version >= SOCKETS_SINCE else 0
        network = (TCP if version >= TCP_SINCE else 0) | (UDP if version >= UDP_SINCE else 0)
        scopes |= ABSTRACT_SOCKETS if version >= SIGNALS_SINCE else 0
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if _matches(name, DEVICES)]
    ruleset = _system_call(CREATE_RULESET, struct.pack("QQQ", files, network, scopes), 24, 0)
    try:
        for path in (*_all_but("/", sandbox.secret), *sandbox.read):
            _grant(ruleset, path, READ_FILE)
        for path in (*sandbox.write, *devices):
            _grant(ruleset, path, files)
        if {"/dev/nvidiactl", "/dev/dxg"} & {*devices}:  # CUDA names its threads through /proc
            _grant(ruleset, "/proc", WRITE_FILE | TRUNCATE)
        yield ruleset
    finally:
        os.close(ruleset)


def _all_but(folder: str, secret: Collection[str]) -> Iterator[str]:
    """Paths that cover a folder less the secret ones. Landlock can only grant, and never deny."""
    try:
        entries = list(os.scandir(folder))
    except OSError:  # such as a /home that cannot be listed: go on towards what is known in it
        entries = []
    on_the_way = {
        os.path.join(folder, os.path.relpath(path, folder).split("/")[0])
        for path in secret
        if path.startswith(os.path.join(folder, ""))
    }
    # A link needs no rule, as what it leads to has its own.
    yield from (each.path for each in entries if not (each.path in on_the_way or each.is_symlink()))
    for path in on_the_way.difference(secret):
        yield from _all_but(path, secret)


def _grant(ruleset: int, path: str, rights: int) -> None:
    if sys.platform != "linux":
        raise OSError("Only Linux has Landlock")
    try:
        handle = os.open(path, os.O_PATH)
    except OSError:  # it has just gone, or is another user's
        return
    if not os.path.isdir(handle):
        rights &= ~CHANGE_FOLDER
    try:
        _system_call(ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, handle), 0)
    except OSError as error:
        if error.errno != errno.EBADFD:  # a pipe or a namespace, which Landlock leaves alone
            raise
    finally:
        os.close(handle)


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _system_call(*arguments: int | bytes) -> int:
    import ctypes

    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _libc().syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
