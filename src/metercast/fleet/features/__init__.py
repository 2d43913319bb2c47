"""Turns a meter's window of readings into the default network's inputs."""

from metercast.fleet.features.build import Features, build_features
from metercast.fleet.features.inputs import FEATURES, TERM_SIZE, TERMS

__all__ = ["FEATURES", "TERMS", "TERM_SIZE", "Features", "build_features"]
