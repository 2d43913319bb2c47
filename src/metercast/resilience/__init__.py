"""Keeps a neighbour able to stand in for a failed node, and fit to do so under drift (Wang et al., 2023)."""

from metercast.resilience.drift import apply_drift, detect_drift
from metercast.resilience.enhanced import EnhancedEstimator, EnhancedNetwork
from metercast.resilience.graph import Budget, Edge, StandInGraph
from metercast.resilience.summaries import STRATEGIES, Summary, summarise

__all__ = [
    "STRATEGIES",
    "Budget",
    "Edge",
    "EnhancedEstimator",
    "EnhancedNetwork",
    "StandInGraph",
    "Summary",
    "apply_drift",
    "detect_drift",
    "summarise",
]
