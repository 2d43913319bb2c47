"""`metercast replay`: play files into a node or a broker."""

import math
import time
from collections import Counter
from typing import Annotated

import typer

from metercast.cli.reading import Files, ReadingOptions
from metercast.cli.terminal import progress
from metercast.errors import InputError


def replay(
    files: Files,
    to: Annotated[str, typer.Option(metavar="URL", help="A node's http:// URL, or an mqtt:// or kafka:// one.")],
    reading: ReadingOptions,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="Readings a second; as many as are taken unless given.")
    ] = None,
) -> None:
    """Play meter files into a node or a broker, in time order. A token comes from METERCAST_WRITE_TOKEN."""
    from metercast.service.senders import play, sender

    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"--rate cannot be {rate:g}; give a number of readings a second above 0")
    outcomes: Counter[str] = Counter()
    connection = sender(to, outcomes)
    with progress("Reading"):
        readings = reading.examine(files).readings
    began = time.monotonic()
    with connection as send, progress("Sending", len(readings)) as advance:
        play(readings, send, rate, advance)
    counts = "; ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
    print(f"Sent {len(readings):,} readings in {time.monotonic() - began:.1f} s: {counts}.")
    if not any(count for outcome, count in outcomes.items() if not outcome.startswith(("rejected", "lost"))):
        raise InputError("none of the readings was taken; see the reasons above")
