"""Layer lists and the back ends that run them. Importing this package loads no back end."""

from metercast.compute.losses import Absolute, Huber, Loss, Pinball, Squared, evaluate_loss
from metercast.compute.network import Network
from metercast.compute.optimiser import Adam, Weights

__all__ = ["Absolute", "Adam", "Huber", "Loss", "Network", "Pinball", "Squared", "Weights", "evaluate_loss"]
