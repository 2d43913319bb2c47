"""Three real nodes on this machine: how soon a killed one's meters are answered, and what peers cost its ingest.

python benchmarks/resilience_nodes.py failover | ingest
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx
from resilience_rig import Peers
from service import cpu_seconds
from service_rig import as_text, named, readings, wait_for

OPTIONS = ("--interval", "30m", "--timezone", "UTC")
BATCH, TURN = 5000, 1_500_000  # readings


def seconds_until(condition):
    began = time.monotonic()
    wait_for(condition)
    return time.monotonic() - began


def answerer(node, meter):
    return node.http.get(f"/v1/meters/{meter}/forecast").json().get("served_by")


def failover(folder, options):
    meters = named("meter-", options.meters or 2000)
    with contextlib.closing(Peers(folder, "ABC", *OPTIONS, tapped=True).start(*"ABC").meet(*"ABC")) as nodes:
        for day in range(15):
            nodes["A"].post(readings(meters, day * 48 * len(meters), 48 * len(meters))).raise_for_status()
        sent, stop = [15 * 48 * len(meters)], threading.Event()

        def load():
            for name in itertools.cycle("ABC"):
                if stop.wait(0.1):
                    return
                with contextlib.suppress(httpx.HTTPError, RuntimeError):
                    nodes[name].post(readings(meters, sent[0], 1000)).raise_for_status()
                    sent[0] += 1000

        loader = threading.Thread(target=load)
        loader.start()
        time.sleep(5)
        nodes["A"].kill()
        print(f"first kill: answered after {seconds_until(lambda: answerer(nodes['B'], meters[7])):.3f} s")
        first = answerer(nodes["B"], meters[7])
        (last,) = set("BC") - {first}
        time.sleep(5)
        nodes[first].kill()
        print(f"second kill: answered after {seconds_until(lambda: answerer(nodes[last], meters[7]) == last):.3f} s")
        time.sleep(5)
        nodes.start("A")
        back = seconds_until(lambda: answerer(nodes[last], meters[7]) == "A")
        print(f"restart: the owner answers {back:.3f} s after it began to listen")
        nodes.taps["A"].cut = True
        print(f"silence: answered after {seconds_until(lambda: answerer(nodes[last], meters[7]) == last):.3f} s")
        time.sleep(2)
        nodes.taps["A"].cut = False
        stop.set()
        loader.join()
        nodes.meet("A", last)
        print(f"{sent[0]:,} readings acknowledged, {nodes['A'].status()['readings']:,} at the owner")


def ingest(folder, options):
    """A lone node and one with two peers take the same batches in turns, so that a noisy machine hits both alike."""
    meters = named("meter-", options.meters or 100_000)
    with contextlib.ExitStack() as stack:
        lone = stack.enter_context(contextlib.closing(Peers(folder, "L", *OPTIONS).start("L")))
        three = stack.enter_context(contextlib.closing(Peers(folder, "ABC", *OPTIONS).start(*"ABC").meet(*"ABC")))
        ratios, spent = [], {"L": 0.0, "A": 0.0}
        idle = [cpu_seconds(node) for node in (lone["L"], three["A"])]
        for turn in range(options.turns):
            starts = range(turn * TURN, (turn + 1) * TURN, BATCH)
            bodies, seconds = [as_text(readings(meters, first, BATCH)).write_json().encode() for first in starts], {}
            for name, nodes in [("L", lone), ("A", three)][:: 1 if turn % 2 else -1]:
                began = time.monotonic()
                for body in bodies:
                    nodes[name].post(body).raise_for_status()
                seconds[name] = time.monotonic() - began
                spent[name] += seconds[name]
            ratios.append(seconds["L"] / seconds["A"])
        alone, with_peers = (options.turns * TURN / spent[name] for name in "LA")
        print(f"{len(meters):,} meters: alone {alone:,.0f} readings/s, with two peers {with_peers:,.0f}")
        print(f"ratio {with_peers / alone:.3f} over all, {statistics.median(ratios):.3f} in the median turn")
        alone, with_peers = (cpu_seconds(node) - was for node, was in zip((lone["L"], three["A"]), idle, strict=True))
        print(f"CPU of the node that ingests: {with_peers / alone:.3f} times as much with peers")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["failover", "ingest"])
    parser.add_argument("--meters", type=int)
    parser.add_argument("--turns", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"failover": failover, "ingest": ingest}[options.case](Path(folder), options)


if __name__ == "__main__":
    main()
