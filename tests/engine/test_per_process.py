import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from steploop.engine.processes import PerProcess

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def holds_in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_threads_share_one_value_until_it_is_closed():
    closed = []
    holder = PerProcess(object, closed.append)
    with ThreadPoolExecutor(8) as pool:
        (first,) = set(pool.map(lambda _, holder=holder: holder.get(), range(50)))
    holder.close()
    holder.close()
    second = holder.get()
    del holder
    gc.collect()
    assert closed == [first, second] and first is not second


@needs_fork
def test_a_child_makes_its_own_and_never_closes_its_parents():
    closed = []
    holders = [PerProcess(os.getpid, closed.append)]
    holders[0].get()

    def child():
        holders[0].close()
        own = holders.pop().get()
        gc.collect()
        return closed == [own] == [os.getpid()]

    assert holds_in_a_child(child)
    assert (holders[0].get(), closed) == (os.getpid(), [])


@needs_fork
def test_a_lock_that_was_held_at_the_fork_is_free_in_the_child():
    lock = PerProcess(threading.Lock)
    with lock.get():
        assert holds_in_a_child(lambda: lock.get().acquire(blocking=False))
