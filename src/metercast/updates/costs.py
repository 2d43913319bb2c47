"""What an update costs, and what a stream of updates costs (Kim, Lee and Youn, Eq. 7 and 14 to 16)."""

import math
from dataclasses import dataclass

import numpy as np

from metercast.errors import InputError


@dataclass(frozen=True)
class CostModel:
    """Seconds of training per sample (θp) and per update (θc).

    In every method, ``rate`` is instances a second (λ) and ``share`` is the part of one core that training may take.

    >>> paper = CostModel(per_sample=0.0001, per_update=0.09)
    >>> round(340 * paper.shortest_wait(rate=340, share=1))  # the smallest batch that keeps up
    32
    """

    per_sample: float
    per_update: float

    def __post_init__(self) -> None:
        if not (0 < self.per_sample < math.inf and 0 < self.per_update < math.inf):
            raise InputError(
                f"a cost of {self.per_sample} s a sample and {self.per_update} s an update is impossible; "
                "give two times above 0"
            )

    def seconds(self, samples: float) -> float:
        """The time of one update on b·e samples (Eq. 7)."""
        return self.per_sample * samples + self.per_update

    def samples_within(self, seconds: float) -> float:
        """How many samples one update can train in the time given. Negative if it cannot even start."""
        return (seconds - self.per_update) / self.per_sample

    def most_epochs(self, rate: float, wait: float, share: float) -> float:
        """The queue-stability bound on e when updates are ``wait`` seconds apart (Eq. 15)."""
        return self.samples_within(share * wait) / (rate * wait)

    def shortest_wait(self, rate: float, share: float) -> float:
        """The shortest spacing at which one epoch keeps up (Eq. 16, its sign corrected). Infinite if none does."""
        spare = share - self.per_sample * rate
        return self.per_update / spare if spare > 0 else math.inf


class CostFit:
    """Fits a `CostModel` to timed updates as they happen, by least squares with forgetting.

    >>> fit = CostFit()
    >>> for samples in (100, 1_000, 10_000):
    ...     fit.observe(samples, 0.002 + 1e-5 * samples)
    >>> round(fit.model().per_update, 6)
    0.002
    """

    _KEEP = 0.98
    _SMALLEST = 1e-9

    def __init__(self) -> None:
        self._gram = np.zeros((2, 2))
        self._moment = np.zeros(2)

    def observe(self, samples: int, seconds: float) -> None:
        # Timing noise grows with the time, so the fit is of relative error. That also mutes a stalled update.
        row = np.array([samples, 1.0]) / max(seconds, self._SMALLEST)
        self._gram = self._KEEP * self._gram + np.outer(row, row)
        self._moment = self._KEEP * self._moment + row

    def model(self) -> CostModel:
        """The best fit so far. Until updates differ in size, nearly all of the time is put down to the samples."""
        fitted = np.linalg.lstsq(self._gram, self._moment, rcond=None)[0].clip(min=self._SMALLEST)
        return CostModel(*fitted.tolist())
