"""The settings of incremental learning."""

import math
from dataclasses import dataclass

from metercast.errors import InputError
from metercast.updates.costs import CostModel

DAY = 86_400.0


@dataclass(frozen=True)
class UpdateSettings:
    """How fresh to keep the model, and what that may cost. Times are seconds of the data's own time."""

    staleness: float = DAY
    """How long an instance waits to be learned while the stream is calm. Drift shortens the wait."""

    longest_wait: float = 3 * DAY
    """No instance waits longer, however slow the stream or tight the budget."""

    epochs: float = 2.0
    """Samples trained for each new instance while the stream is calm, replay included. Drift raises it."""

    budget: float = 0.04
    """The most training, in seconds for each day of data. 86,400 is a whole core."""

    cost: CostModel = CostModel(per_sample=1e-6, per_update=2e-4)  # noqa: RUF009 (it is frozen)
    """The time that training is taken to cost. It is stored, not measured, so that results repeat."""

    replay: float = 2 / 3
    """The most of an update that is drawn from earlier instances. 0 turns replay off."""

    memory: int = 40_000_000
    """Bytes for the queue and the replay buffers together."""

    def __post_init__(self) -> None:
        rules = (
            ("staleness", 0 < self.staleness < math.inf, "give a time above 0"),
            ("longest_wait", self.staleness <= self.longest_wait < math.inf, "give a time no shorter than staleness"),
            ("epochs", 1 <= self.epochs < math.inf, "give 1 or more, since each new instance is trained on once"),
            ("budget", 0 < self.budget <= DAY, "give more than 0 and at most 86400, which is a whole core"),
            (
                "budget",
                self.cost.samples_within(self.share * self.staleness) >= 1,
                f"it cannot pay for one update of {self.cost.seconds(1):g} s every {self.staleness:g} s, "
                "so raise it or staleness",
            ),
            ("replay", 0 <= self.replay < 1, "give a share from 0 to below 1"),
            ("memory", 100_000 <= self.memory < math.inf, "give at least 100000 bytes"),
        )
        for name, holds, fix in rules:
            if not holds:
                raise InputError(f"{name} cannot be {getattr(self, name)}; {fix}")

    @property
    def share(self) -> float:
        """The budget as a share of one core."""
        return self.budget / DAY
