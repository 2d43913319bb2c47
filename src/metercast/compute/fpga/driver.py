"""The host's side of the engine: it scales numbers, keeps the weights loaded and streams samples through."""

import logging
import math
import threading
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga import program
from metercast.compute.fpga.fixed_point import FixedBlock, activation_fraction, fix_block, probes, to_fixed, to_float
from metercast.compute.fpga.instructions import WORD, Words
from metercast.compute.layers import Floats
from metercast.compute.spans import Span, blocks

_SAMPLES_AT_ONCE = 256  # bounds the words in memory, and how long Ctrl-C waits for a simulator


class Transport(Protocol):
    """The link to an engine."""

    def exchange(self, words: Words, expected: int) -> NDArray[np.uint32]:
        """Send `words` while receiving `expected` replies: TDATA, with TUSER in bit 16 and TLAST in bit 17."""


class FpgaDriver:
    """Runs spans of the blocks in `rows`, forward only, one caller at a time."""

    def __init__(self, host: CpuNetwork, transport: Transport) -> None:
        self._host, self._transport, self._blocks = host, transport, blocks(host.architecture)
        self.rows = program.allot_rows(self._blocks)
        self.saturated = 0  # samples so far in which some value did not fit
        self._lock = threading.Lock()
        self._weights: Floats = np.empty(0, np.float32)
        self._fixed: dict[Span, FixedBlock] = {}
        self._loaded: set[Span] = set()
        self.terms_fraction = 0  # the scale of the network's inputs

    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        out = np.empty((len(rows), span.outputs), np.float32)
        with self._lock:
            steps = self._configure(span, weights)
            for first in range(0, len(rows), _SAMPLES_AT_ONCE):
                some = slice(first, first + _SAMPLES_AT_ONCE)
                out[some] = self._stream(span, steps, rows[some])
        return out

    def fixed(self, weights: Floats) -> dict[Span, FixedBlock]:
        """The integer form of each block that the engine can run. Scales come from running probes on the host."""
        if not np.array_equal(weights, self._weights):
            x = values = probes(math.prod(self._host.architecture.input_shape))
            fraction = self.terms_fraction = activation_fraction(x)
            self._fixed, self._loaded = {}, set()
            for block in self._blocks:
                values = self._host.run(block, weights, block.rows(values, x))
                takes, fraction = fraction, activation_fraction(values)
                if block in self.rows:
                    self._fixed[block] = fix_block(block, weights, takes, fraction, self.terms_fraction)
                    fraction = self._fixed[block].gives
            self._weights = weights.copy()
        return self._fixed

    def _configure(self, span: Span, weights: Floats) -> list[tuple[Span, FixedBlock, int]]:
        """Load what the engine does not hold yet."""
        fixed = self.fixed(weights)
        steps = [(block, fixed[block], self.rows[block]) for block in self._blocks if block in span]
        for step in steps:
            if step[0] not in self._loaded:
                self._transport.exchange(program.load(*step), 0)
                self._loaded.add(step[0])
        return steps

    def _stream(self, span: Span, steps: list[tuple[Span, FixedBlock, int]], rows: Floats) -> Floats:
        inputs, clipped = to_fixed(rows[:, : span.inputs], steps[0][1].takes)
        terms, clipped_terms = to_fixed(rows[:, span.terms_at : span.terms_at + span.mixed], self.terms_fraction)
        words = program.sample_words(steps, inputs, terms)
        replies = self._transport.exchange(words, len(rows) * span.outputs).reshape(len(rows), -1)
        if not np.array_equal(np.nonzero(replies >> WORD + 1)[1], np.full(len(rows), span.outputs - 1)):
            raise ConnectionError("the engine's replies are out of step")
        saturated = clipped.any(axis=1) | clipped_terms.any(axis=1) | (replies[:, -1] >> WORD & 1 == 1)
        if saturated.any() and not self.saturated:
            logging.getLogger("metercast").warning(
                "Some values were too large for the FPGA's 16 bits and saturated; --device cpu has no such limit."
            )
        self.saturated += int(saturated.sum())
        return to_float(replies.astype(np.int16), steps[-1][1].gives)
