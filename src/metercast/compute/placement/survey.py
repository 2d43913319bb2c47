"""This machine's devices, what a network costs on each, and where the scheduler would put it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from metercast.compute.backend import check_device, profiles_for_auto
from metercast.compute.fallback import DEVICE_FAULTS
from metercast.compute.layers import Architecture
from metercast.compute.placement.automatic import fastest
from metercast.compute.placement.measure import profile_of
from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.placement.scheduler import Device, Task, by_load_rate, exact
from metercast.compute.spans import blocks

# Round figures for watts at work, not measurements. The FPGA's is what the paper reports for its own.
USUAL_PRICES = {"cpu": 30.0, "gpu": 250.0, "fpga": 2.0}


@dataclass
class Survey:
    architecture: Architecture
    profiles: dict[str, Profile] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # and why

    @classmethod
    def take(cls, architecture: Architecture, batch: int, refresh: bool = False) -> "Survey":
        survey = cls(architecture)
        for kind in USUAL_PRICES:
            try:
                check_device(kind)
                survey.profiles[kind] = profile_of(kind, architecture, batch, refresh=refresh)
            except DEVICE_FAULTS as error:
                survey.absent[kind] = str(error)
                Profile.forget(kind, architecture)
        return survey

    def as_json(self, samples: int, deadline: float, prices: Mapping[str, float]) -> dict[str, Any]:
        """The profiles, and the placements of one batch of `samples` to forecast. Times are seconds."""
        every = blocks(self.architecture)
        task = Task(every, self.profiles, samples, deadline=deadline)
        placements = {}
        for name, rule in ("exact", exact), ("paper", by_load_rate):
            placed = rule(task, [Device(kind, kind, prices[kind]) for kind in self.profiles])
            kinds, missed = [device.kind for device in placed.devices], placed.finish > deadline
            placements[name] = {"devices": kinds, "seconds": placed.finish, "cost": placed.cost, "missed": missed}
        real = profiles_for_auto(self.architecture) or {"cpu": self.profiles["cpu"]}
        return {
            "layers": list(map(str, every)),
            "devices": {kind: _described(profile, prices[kind]) for kind, profile in self.profiles.items()},
            "absent": self.absent,
            "samples": samples,
            "deadline": deadline if math.isfinite(deadline) else None,
            "auto": fastest(every, real, samples, calls=1),
            "placements": placements,
        }


def _described(profile: Profile, price: float) -> dict[str, Any]:
    def timing(times: Timing | None) -> dict[str, float] | None:
        return times and times._asdict()

    return {
        "source": profile.source,
        "price": price,
        "start_up": profile.start_up,
        "link": timing(profile.link),
        "inference": list(map(timing, profile.inference)),
        "reconfigure": profile.reconfigure,
        "training": timing(profile.training),
    }
