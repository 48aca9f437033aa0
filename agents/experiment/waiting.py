"""Lines of progress that tell a slow answer from a hang."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FIRST_NOTICE = 2.0  # seconds; a quicker answer needs no line
SLOWDOWN = 4  # each notice comes this many times later than the last


@contextmanager
def waiting_for(what: str, progress: Callable[[str], None] | None) -> Iterator[None]:
    """While the block runs, say now and then: "Waiting for the model (8 s so far)"."""
    if progress is None:
        yield
        return
    done = threading.Event()

    def give_notices() -> None:
        waited, due = 0.0, FIRST_NOTICE
        while not done.wait(due - waited):
            progress(f"Waiting for {what} ({due:.0f} s so far)")
            waited, due = due, due * SLOWDOWN

    notices = threading.Thread(target=give_notices, name="steploop-waiting", daemon=True)
    notices.start()
    try:
        yield
    finally:
        done.set()
        notices.join()
