import os
import subprocess
import sys
import threading

import pytest

from metercast.compute import threads


def test_results_come_in_order():
    assert threads.run(lambda item: item * item, iter(range(500))) == [item * item for item in range(500)]
    assert threads.run(str, []) == []


def test_one_item_runs_in_the_caller_with_every_core_to_use():
    assert threads.run(lambda _: (threading.get_ident(), threads.cores()), [0]) == [
        (threading.get_ident(), threads.cores())
    ]


def test_nested_work_stays_on_its_thread():
    def outer(_):
        return set(threads.run(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}

    assert all(threads.run(outer, range(20)))


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_the_pool_lives_on(kind):
    def fail(item):
        if item >= 3:
            raise kind(item)

    cores = threads.cores()
    with pytest.raises(kind):
        threads.run(fail, range(50))
    assert threads.cores() == cores
    assert threads.run(abs, [-1, -2]) == [1, 2]


def test_items_run_at_once_after_a_fork_and_at_exit_too():
    script = """
import atexit, os, threading
from metercast.compute import threads

def meet():
    barrier = threading.Barrier(3, timeout=30)
    print(sorted(threads.run(lambda _: barrier.wait(), range(3))), flush=True)

meet()
if os.fork():
    os.wait()
    atexit.register(meet)
else:
    meet()
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines() == ["[0, 1, 2]"] * 3
