"""The CPU back end.

`passes` turns a layer list into programs: lists of calls to a few general operations. `interpreter`
runs them. Nothing is compiled for a particular shape, and an operation is compiled only once a network uses it.
"""

from metercast.compute.cpu.network import CpuNetwork

__all__ = ["CpuNetwork"]
