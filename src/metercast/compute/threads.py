"""One pool of threads for all work that releases the GIL."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, TypeVar

from numba import config

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Role(threading.local):
    working = False


_role = _Role()


def cores() -> int:
    """How many threads `run` would use from here: the usable cores (or NUMBA_NUM_THREADS), and 1 inside `run`."""
    return 1 if _role.working else int(config.NUMBA_NUM_THREADS)


def keep_to_one_core() -> None:
    """From now on, `run` uses no other thread when it is called from this one."""
    _role.working = True


def run(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """`function` of each item, in order. If any raise, the earliest item's error is raised once all have ended.

    The caller takes items too, so it never waits for a thread that has yet to get a core.
    """
    pending = list(items)
    helpers = min(cores(), len(pending)) - 1
    if helpers < 1:
        return [function(item) for item in pending]
    job = _Job(function, pending)
    for _ in range(helpers):
        _pool().put(job)
    job.work()
    return job.results()


class _Job:
    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self._function, self._items = function, items
        self._tickets = itertools.count()
        self._ended: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
        self._failed = False

    def work(self) -> None:
        _role.working = True
        try:
            while (index := next(self._tickets)) < len(self._items):
                try:
                    self._ended.put((index, None if self._failed else self._function(self._items[index]), None))
                except BaseException as error:  # Ctrl-C too: the other threads must stop before the caller leaves
                    self._failed = True
                    self._ended.put((index, None, error))
        finally:
            _role.working = False

    def results(self) -> list[Any]:
        ended = sorted(self._ended.get() for _ in self._items)
        for _, _, error in ended:
            if error is not None:
                raise error
        return [result for _, result, _ in ended]


@functools.cache
def _pool() -> "SimpleQueue[_Job]":
    jobs: SimpleQueue[_Job] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get().work()

    for _ in range(cores() - 1):
        threading.Thread(target=serve, name="metercast", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
