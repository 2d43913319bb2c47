"""Who stands in best for whom, and when a stand-in is worth maintaining."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

PLAIN = "none"  # the strategy of a neighbour that was sent nothing
CLOSE = 0.01  # a stand-in whose RMSE is within this share of the node's own needs nothing
FAR = 0.03  # beyond this it needs maintenance even though no drift was seen
_DAY = 86_400


class Edge(NamedTuple):
    """How `stand_in` did on the instances of `node`, after a summary of `size` bytes made by `strategy`."""

    node: str
    stand_in: str
    strategy: str
    rmse: float
    own_rmse: float
    size: int

    @property
    def excess(self) -> float:
        return self.rmse / self.own_rmse - 1 if self.own_rmse > 0 else self.rmse


class StandInGraph:
    """A directed graph of measured errors. Of the edges between two nodes, the last recorded is the one in force.

    >>> graph = StandInGraph([Edge("A", "B", "CG", 1.2, 1.0, 900), Edge("A", "C", "ECG", 1.1, 1.0, 300)])
    >>> graph.ranking("A", ["B", "C", "D"])
    ['C', 'B', 'D']
    """

    def __init__(self, edges: Iterable[Edge] = ()) -> None:
        self.edges: list[Edge] = []
        for edge in edges:
            self.record(edge)

    def record(self, edge: Edge) -> None:
        self.edges = [*(other for other in self.edges if other[:3] != edge[:3]), edge]

    def between(self, node: str, stand_in: str) -> list[Edge]:
        return [edge for edge in self.edges if edge[:2] == (node, stand_in)]

    def ranking(self, node: str, live: Iterable[str]) -> list[str]:
        """The `live` neighbours from the best stand-in for `node` to the worst, then the unmeasured by name."""
        excess = {edge.stand_in: edge.excess for edge in self.edges if edge.node == node}
        return sorted(live, key=lambda name: (excess.get(name, float("inf")), name))

    def best(self, node: str, stand_in: str, allowed: Collection[str], budget: float) -> Edge | None:
        """The best measured edge that is allowed and affordable: the smallest that is close enough, or the closest."""
        edges = [edge for edge in self.between(node, stand_in) if edge.strategy in allowed and edge.size <= budget]
        return min(edges, key=lambda edge: (max(edge.excess, CLOSE), edge.size), default=None)

    def maintenance(
        self, node: str, stand_in: str, drifted: bool, sizes: Mapping[str, int], budget: float
    ) -> str | None:
        """The strategy to maintain a stand-in with now, if it needs any. `sizes` has those allowed, in order of trial.

        Strategies not yet measured are tried until one is close enough.
        """
        measured = self.between(node, stand_in)
        if not measured or measured[-1].excess <= CLOSE:
            return None
        current, best = measured[-1], self.best(node, stand_in, sizes, budget)
        if best is not None and best.excess <= CLOSE:
            return best.strategy
        tried = {edge.strategy for edge in measured}
        if untried := [strategy for strategy, size in sizes.items() if strategy not in tried and size <= budget]:
            return untried[0]
        worthwhile = best is not None and (best is not current or drifted or current.excess > FAR)
        return best.strategy if best is not None and worthwhile else None


class Budget:
    """Bytes that may be spent in any 24 hours. It has no clock: `now` is passed in, in seconds."""

    def __init__(self, per_day: int, spent: Iterable[tuple[float, int]] = ()) -> None:
        self.per_day, self.spent = per_day, deque(spent)

    def left(self, now: float) -> int:
        while self.spent and self.spent[0][0] <= now - _DAY:
            self.spent.popleft()
        return self.per_day - sum(size for _, size in self.spent)

    def spend(self, size: int, now: float) -> None:
        self.spent.append((now, size))
