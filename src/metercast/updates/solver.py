"""The batch size b and epochs e of the next update (Kim, Lee and Youn, sections III and IV).

`solve` is the product's solver and `algorithm_1` the paper's. In both, ``rate`` is instances a second (λ) and ``loss``
is the windowed loss (Eq. 11) over its usual level, so 1 on a calm stream.
"""

import math
from typing import NamedTuple

from metercast.updates.costs import CostModel
from metercast.updates.settings import UpdateSettings


class Choice(NamedTuple):
    """Train every ``wait`` seconds on the instances that came meanwhile, ``epochs`` samples for each."""

    wait: float
    epochs: float


def solve(rate: float, loss: float, settings: UpdateSettings) -> Choice:
    """Minimise the cost per instance, which is Eq. 17 with a price on compute:

        loss·(α·b/λ + β/e) + θc/b + θp·e

    subject to λ(θp·e + θc/b) ≤ budget, e ≥ 1 and 1 ≤ b ≤ λ·longest_wait. The weights α = θc/(λ·staleness²) and
    β = θp·epochs² make a calm stream follow the settings. With a multiplier μ on the budget, the optimum is
    b = λ·staleness/k and e = epochs·k, where k² = loss/(1 + μ). So a higher loss buys more training, sooner, until
    the budget binds, and then changes nothing.

    Epochs below 1 mean overload: not even one pass keeps up, and that share of the instances is sampled, on time.

    >>> solve(rate=0.01, loss=4, settings=UpdateSettings())
    Choice(wait=43200.0, epochs=4.0)
    """
    cost, share = settings.cost, settings.share
    shortest_wait = cost.shortest_wait(rate, share)
    if shortest_wait > settings.longest_wait:
        return Choice(settings.staleness, cost.most_epochs(rate, settings.staleness, share))
    calm_share = rate * cost.per_sample * settings.epochs + cost.per_update / settings.staleness
    urgency = math.sqrt(loss)
    wait = settings.staleness / min(urgency, share / calm_share)
    # The cost is convex in b, so the bounds on b just clip it.
    wait = min(max(wait, 1 / rate, shortest_wait), settings.longest_wait)
    return Choice(wait, min(settings.epochs * urgency, cost.most_epochs(rate, wait, share)))


def recency(batch: float, rate: float) -> float:
    """Eq. 10. The total wait is really b(b − 1)/2λ; as in the paper, the 2 is folded into γ1 and γ2."""
    return batch**2 / rate


def cost_reduction(batch: float, cost: CostModel) -> float:
    """Eq. 8: the overhead saved by one update in place of b."""
    return -cost.per_update * batch


def convergence(batch: float, epochs: float, loss: float) -> float:
    """Eq. 12."""
    return loss / (batch * epochs)


class PaperObjective:
    """Eq. 17. The paper gives no γ1 or γ2, so they come from the settings.

    γ1 puts the batch at λ·staleness when the loss is 0. γ2 makes convergence weigh as much as recency at that batch,
    a calm loss and the settings' epochs.
    """

    def __init__(self, rate: float, loss: float, settings: UpdateSettings) -> None:
        self._rate, self._loss, self._cost = rate, loss, settings.cost
        calm_batch = rate * settings.staleness
        self._gamma1 = 2 * settings.staleness / settings.cost.per_update
        self._gamma2 = recency(calm_batch, rate) / convergence(calm_batch, settings.epochs, 1)

    def __call__(self, batch: float, epochs: float) -> float:
        return (
            recency(batch, self._rate)
            + self._gamma1 * cost_reduction(batch, self._cost)
            + self._gamma2 * convergence(batch, epochs, self._loss)
        )

    def best_batch(self, epochs: float) -> int:
        """d(e): the whole number at the one positive root of Eq. 21, b³ − p·b² − q = 0, by Cardano's formula."""
        third = self._rate * self._gamma1 * self._cost.per_update / 6
        half = self._rate * self._gamma2 * self._loss / (4 * epochs)
        cube_root = math.cbrt(third**3 + half + math.sqrt(half * (half + 2 * third**3)))
        below = max(1, math.floor(third + cube_root + third**2 / cube_root))
        return min(below, below + 1, key=lambda batch: self(batch, epochs))


def algorithm_1(rate: float, loss: float, elapsed: float, settings: UpdateSettings) -> tuple[int, float] | None:
    """The paper's (b, e), ``elapsed`` seconds after the last update began, or None while its first line waits.

    Its search over e is left out: the cost only falls with e, so the search always returns the bound it starts from.
    """
    if elapsed <= settings.cost.shortest_wait(rate, settings.share):
        return None
    epochs = settings.cost.most_epochs(rate, elapsed, settings.share)
    return PaperObjective(rate, loss, settings).best_batch(epochs), epochs
