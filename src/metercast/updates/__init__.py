"""When and how much to retrain: the instance queue, replay, the cost model, drift and the update policies."""

from metercast.updates.costs import CostFit, CostModel
from metercast.updates.drift import DriftEvent
from metercast.updates.learner import Learner, UpdateSummary
from metercast.updates.policies import Policy, parse_policy
from metercast.updates.settings import UpdateSettings

__all__ = [
    "CostFit",
    "CostModel",
    "DriftEvent",
    "Learner",
    "Policy",
    "UpdateSettings",
    "UpdateSummary",
    "parse_policy",
]
