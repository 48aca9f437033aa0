"""The parent process of one experiment, which sees to it that no descendant outlives it.

`process.py` runs this file as a script, in a process group of its own, and talks to it over a
socket. The supervisor starts the experiment and waits for one of three things:

    the experiment exits         what it left behind gets SIGTERM, and then SIGKILL
    steploop sends a grace time  all get SIGTERM, and SIGKILL once that time has passed
    steploop is gone (kill -9)   all get SIGKILL at once

Meanwhile steploop may send "!", to pass on a scheduler's SIGUSR1.

It signals only its own descendants and its own group, and never finds a process by name. It
imports little, and nothing from steploop, so that it starts quickly.
"""

import marshal
import os
import select
import signal
import sys
import time

assert sys.platform != "win32"  # which also tells a type checker to skip the rest there

POLL_SECONDS = 0.01
PATIENCE_SECONDS = 5  # after SIGKILL, for a process that is stuck in a driver or is root's
PR_CAPBSET_DROP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 24, 36, 38
CAP_SYS_ADMIN, CAP_PERFMON = 21, 38
LANDLOCK_RESTRICT_SELF = 446


class Supervisor:
    def __init__(self, channel: int, *rulesets: int) -> None:
        self.channel = channel
        self.rulesets = rulesets  # the experiment's sandbox, if it has one
        self.steploop = os.getppid()
        self.experiment = 0  # its process id, until it has exited
        self.signalled = False  # by someone else, such as a scheduler that shuts the job down
        self.warned = False  # by a scheduler, which has then warned the experiment too

    def run(self) -> None:
        os.set_inheritable(self.channel, False)
        with open(self.channel, "rb", closefd=False) as request:
            arguments, environment, grace = marshal.load(request)
        wakeup = self.listen_for_signals()
        adopt_orphans()
        self.tell("ready")
        try:
            self.start(arguments, environment)
            while self.experiment and not self.steploop_is_gone():
                ready, _, _ = select.select([self.channel, wakeup], [], [], 1)
                if self.channel in ready:
                    message = os.read(self.channel, 100)
                    if not message.endswith(b"!"):
                        grace = float(message.lstrip(b"!") or 0)
                        break
                    self.pass_on_warning()
                if wakeup in ready:
                    os.read(wakeup, 100)
                self.reap()
            self.ask_all_to_end(grace)
        finally:
            self.kill_all()

    def listen_for_signals(self) -> int:
        """Survive the signals of a shutdown. Returns a pipe that every signal makes readable."""
        wakeup, writing_end = os.pipe()
        os.set_blocking(writing_end, False)
        signal.set_wakeup_fd(writing_end)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # the experiment inherits `nohup`
                signal.signal(number, lambda *_: setattr(self, "signalled", True))
        # Schedulers send these to every process of a job, as a warning to save a checkpoint.
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: setattr(self, "warned", True))
        return wakeup

    def pass_on_warning(self) -> None:
        """Only to those that handle it, as it would kill the others, such as a wrapping shell."""
        if not self.warned:
            ready = [
                pid for pid, _ in descendants() if handles_warning(pid, pid == self.experiment)
            ]
            signal_all(ready, signal.SIGUSR1)
        self.warned = False

    def start(self, arguments: list[str], environment: dict[str, str]) -> None:
        self.experiment = os.fork()
        if self.experiment:
            return
        try:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them; others do not
                signal.signal(number, signal.SIG_DFL)
            for ruleset in self.rulesets:
                confine(ruleset)
            os.execvpe(arguments[0], arguments, environment)
        except (OSError, ValueError) as error:
            self.tell(f"error {getattr(error, 'strerror', error)}")
        finally:
            os._exit(127)

    def tell(self, line: str) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.write(self.channel, f"{line}\n".encode())
        except OSError:  # steploop is gone
            pass

    def steploop_is_gone(self) -> bool:
        """A fork of steploop may keep its end of the socket open, so also look at our parent."""
        return os.getppid() != self.steploop

    def reap(self) -> bool:
        """Collect the children that have exited. Returns whether any is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.experiment:
                    self.experiment = 0
                    self.tell(f"exit {os.waitstatus_to_exitcode(child[1])} {self.signalled}")
        except ChildProcessError:
            return False
        return True

    def ask_all_to_end(self, grace: float) -> None:
        if not grace or self.steploop_is_gone() or not self.reap():
            return
        os.killpg(0, signal.SIGTERM)
        signal_all([pid for pid, group in descendants() if group != os.getpid()], signal.SIGTERM)
        deadline = time.monotonic() + grace
        while self.reap() and time.monotonic() < deadline:
            readable, _, _ = select.select([self.channel], [], [], POLL_SECONDS)
            if readable and not os.read(self.channel, 100):
                return  # steploop will wait no longer

    def kill_all(self) -> None:
        """Repeat until none is left, since a process may start another while it is being found."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.reap() and time.monotonic() < deadline and (left := descendants()):
            signal_all([pid for pid, _ in left], signal.SIGKILL)
            time.sleep(POLL_SECONDS)
        os.killpg(0, signal.SIGKILL)  # the rest of the group, this process included


def adopt_orphans() -> None:
    """Have Linux make us the parent of a descendant whose own parent ends, so none gets lost."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:  # some builds of Python lack it
            return
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def confine(ruleset: int) -> None:
    """Put a Landlock ruleset on this process and all that it starts. It cannot be taken off."""
    import ctypes

    libc = ctypes.CDLL(None)
    # With either of these, root could still read steploop's variables in /proc.
    for capability in (CAP_SYS_ADMIN, CAP_PERFMON):
        libc.prctl(PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0)))
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if libc.syscall(*map(ctypes.c_long, (LANDLOCK_RESTRICT_SELF, ruleset, 0))):
        raise OSError(0, "the kernel refused the sandbox")
    os.close(ruleset)


def descendants() -> list[tuple[int, int]]:
    """The id and the group of every process that descends from this one."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group in process_table():
        children.setdefault(parent, []).append((pid, group))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:  # the list grows as it is walked
        found.extend(children.pop(pid, []))
    return found


def process_table() -> list[list[int]]:
    """The id, parent and group of every process."""
    if sys.platform != "linux":
        with os.popen("exec /bin/ps -A -o pid= -o ppid= -o pgid=") as listing:
            return [[int(word) for word in line.split()] for line in listing]
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return []  # there is no /proc, or it is another namespace's, whose ids are not ours
    table = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                _, parent, group = file.read().rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):  # it has just ended
            continue
        table.append([int(name), int(parent), int(group)])
    return table


def handles_warning(pid: int, if_unknown: bool) -> bool:
    """Whether a process has a handler for SIGUSR1. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            handled = int(file.read().partition(b"\nSigCgt:")[2].split()[0], 16)
    except (OSError, IndexError):
        return if_unknown
    return bool(handled & (1 << (signal.SIGUSR1 - 1)))


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:  # it has just ended, or is root's
            continue


if __name__ == "__main__":
    Supervisor(*map(int, sys.argv[1:])).run()
