"""What a network costs on one kind of device, and the machine's cache of those figures."""

import contextlib
import json
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from metercast.compute import threads
from metercast.compute.cache import cache_path
from metercast.compute.layers import Architecture

_FORMAT = 1
_LEAST = 1e-12  # seconds


class Timing(NamedTuple):
    """Seconds for each item (θp) and for each call (θc)."""

    per_item: float
    per_call: float

    def seconds(self, items: float) -> float:
        return self.per_item * items + self.per_call

    @classmethod
    def through(cls, items: Sequence[int], seconds: Sequence[float]) -> "Timing":
        """The line through two measurements, kept above zero whatever the noise."""
        per_item = max(_LEAST, (seconds[1] - seconds[0]) / (items[1] - items[0]))
        return cls(per_item, max(_LEAST, seconds[0] - per_item * items[0]))


FREE = Timing(0.0, 0.0)


@dataclass(frozen=True)
class Profile:
    """The tuples have an entry for each block. None marks work that the device cannot do."""

    source: str  # measured, simulated or assumed
    inference: tuple[Timing | None, ...]  # per sample
    reconfigure: tuple[float, ...]  # seconds to load new weights
    training: Timing | None  # per sample of a whole update, from the host's memory and back
    link: Timing = FREE  # per number moved to or from the host
    start_up: float = 0.0  # seconds before a process can first use the device

    def save(self, kind: str, architecture: Architecture) -> None:
        path = _path(kind, architecture)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self)))

    @staticmethod
    def forget(kind: str, architecture: Architecture) -> None:
        with contextlib.suppress(OSError):
            _path(kind, architecture).unlink()

    @classmethod
    def cached(cls, kind: str, architecture: Architecture) -> "Profile | None":
        """None if this machine has no such profile, or only a damaged one."""
        try:
            saved = json.loads(_path(kind, architecture).read_text())
            inference = tuple(timing and Timing(*timing) for timing in saved["inference"])
            training, link = saved["training"] and Timing(*saved["training"]), Timing(*saved["link"])
            return cls(saved["source"], inference, tuple(saved["reconfigure"]), training, link, saved["start_up"])
        except (OSError, ValueError, KeyError, TypeError):
            return None


def _path(kind: str, architecture: Architecture) -> Path:
    # Machines may share a home folder.
    return cache_path(f"{kind}.json", _FORMAT, architecture, platform.node(), threads.cores())
