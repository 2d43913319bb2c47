"""The host's side of the engine: it scales numbers, keeps the weights loaded and streams samples through."""

import logging
import threading
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga import program
from metercast.compute.fpga.fixed_point import activation_fraction, fix_block, probes, to_float
from metercast.compute.fpga.instructions import WORD, Words
from metercast.compute.fpga.program import Step
from metercast.compute.layers import Floats
from metercast.compute.spans import Span, blocks

_SAMPLES_AT_ONCE = 256  # bounds the words in memory, and how long Ctrl-C waits for a simulator
_SATURATED, _LAST = 1 << WORD, 2 << WORD  # TUSER and TLAST in a reply


class Transport(Protocol):
    """The link to an engine."""

    def exchange(self, words: Words, expected: int) -> NDArray[np.uint32]:
        """Send `words` while receiving `expected` replies: TDATA, with TUSER in bit 16 and TLAST in bit 17."""


class FpgaDriver:
    """Runs spans of the blocks in `rows`, forward only, one caller at a time.

    Scales are tight, for precision. The few samples that overflow them are sent again at coarser ones.
    """

    def __init__(self, host: CpuNetwork, transport: Transport) -> None:
        self._host, self._transport, self._blocks = host, transport, blocks(host.architecture)
        self.rows = program.allot_rows(self._blocks)
        self.saturated = 0  # samples so far that overflowed the coarser scales too
        self._lock = threading.Lock()
        self._weights: Floats = np.empty(0, np.float32)
        self._steps: list[Step] = []
        self._loaded: set[Span] = set()

    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        with self._lock:
            steps = self.configure(span, weights)
            out, overflowed = self._stream(span, steps, rows)
            coarser = [step._replace(fixed=step.fixed.coarser()) for step in steps]
            out[overflowed], saturated = self._stream(span, coarser, rows[overflowed])
            if saturated.any() and not self.saturated:
                logging.getLogger("metercast").warning(
                    "Some values were too large for the FPGA's 16 bits and saturated; the cpu has no such limit."
                )
            self.saturated += int(saturated.sum())
        return out

    def configure(self, span: Span, weights: Floats) -> list[Step]:
        """The span in integers, with whatever the engine does not hold yet loaded."""
        if not np.array_equal(weights, self._weights):
            self._steps, self._weights, self._loaded = self._in_integers(weights), weights.copy(), set()
        steps = [step for step in self._steps if step.block in span]
        for step in steps:
            if step.block not in self._loaded:
                self._transport.exchange(program.load(*step), 0)
                self._loaded.add(step.block)
        return steps

    def _in_integers(self, weights: Floats) -> list[Step]:
        """The scales come from running probes on the host."""
        x = values = probes(self._blocks[0].inputs)
        fraction = of_terms = activation_fraction(x)
        steps = []
        for block in self._blocks:
            values = self._host.run(block, weights, block.rows(values, x))
            takes, fraction = fraction, activation_fraction(values)
            if block in self.rows:
                steps.append(Step(block, fix_block(block, weights, takes, fraction, of_terms), self.rows[block]))
                fraction = steps[-1].fixed.gives
        return steps

    def _stream(self, span: Span, steps: list[Step], rows: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Each row's outputs, and whether it saturated."""
        out, saturated = np.empty((len(rows), span.outputs), np.float32), np.empty(len(rows), bool)
        for first in range(0, len(rows), _SAMPLES_AT_ONCE):
            some = slice(first, first + _SAMPLES_AT_ONCE)
            words, clipped = program.sample_words(span, steps, rows[some])
            replies = self._transport.exchange(words, len(words) * span.outputs).reshape(len(words), -1)
            if not np.array_equal(np.nonzero(replies & _LAST)[1], np.full(len(words), span.outputs - 1)):
                raise ConnectionError("the engine's replies are out of step")
            out[some] = to_float(replies.astype(np.int16), steps[-1].fixed.gives)
            saturated[some] = clipped | (replies[:, -1] & _SATURATED > 0)
        return out, saturated
