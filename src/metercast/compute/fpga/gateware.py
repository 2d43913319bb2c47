"""The engine: one activation a cycle, broadcast to a row of multiply-accumulate lanes.

stream ─► sequencer ─► activations ─► 16 lanes ─► drain ─► shift, round, saturate ─┐
                        ▲    │  └───► maximum ─────────────────────► ReLU ◄────────┘
                        │    └──────► stream                          │
                        └─────────────────────────────────────────────┘
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import fifo, memory, wiring
from amaranth.lib.wiring import In, Out

from metercast.compute.fpga.instructions import ADDRESS, DEPTH, LANES, WORD, Op
from metercast.compute.fpga.sequencer import MARKS, Sequencer

_SUM = signed(2 * WORD + ADDRESS)  # no instruction has terms enough to overflow it
_HIGHEST = 2 ** (WORD - 1) - 1
_QUEUE = 8  # words waiting to be sent; half of it is kept for those already on their way


class Engine(wiring.Component):  # type: ignore[misc]
    """AXI4-Stream in and out. TLAST ends each SEND, and TUSER says that a result has saturated since the last."""

    def __init__(self) -> None:
        inward = {"s_axis_tdata": In(WORD), "s_axis_tvalid": In(1), "s_axis_tready": Out(1)}
        outward = {"m_axis_tdata": Out(WORD), "m_axis_tvalid": Out(1), "m_axis_tready": In(1)}
        super().__init__(inward | outward | {"m_axis_tlast": Out(1), "m_axis_tuser": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = Sequencer()
        m.d.comb += [
            sequencer.words.payload.eq(self.s_axis_tdata),
            sequencer.words.valid.eq(self.s_axis_tvalid),
            self.s_axis_tready.eq(sequencer.words.ready),
        ]
        # No instruction reads what it writes, so the synthesiser need not settle collisions.
        m.submodules.activations = activations = memory.Memory(
            shape=signed(WORD), depth=DEPTH, init=[], attrs={"no_rw_check": 1}
        )
        path = _Datapath(m, sequencer)
        term = path.read(activations.read_port())
        sums = [path.accumulate(term, path.weight(lane)) for lane in range(LANES)]
        scaled, scaled_valid = path.rescale(*path.drain(sums))
        largest, largest_valid = path.maximum(term)
        result = path.register(Mux(largest_valid, largest, scaled), "result")
        overflow = path.write(activations.write_port(), result, path.flag(scaled_valid | largest_valid))
        self._send(m, path, term, overflow)
        m.d.comb += sequencer.busy.eq(Cat(path.in_flight).any())
        return m

    def _send(self, m: Module, path: "_Datapath", term: Signal, overflow: Signal) -> None:
        m.submodules.queue = queue = fifo.SyncFIFO(width=WORD + 2, depth=_QUEUE)
        marks, saturated = path.marks[2], Signal()
        m.d.comb += [
            path.sequencer.may_send.eq(queue.level < _QUEUE // 2),
            queue.w_en.eq(marks.valid & path.doing(Op.SEND)),
            queue.w_data.eq(Cat(term, marks.last, saturated)),
            Cat(self.m_axis_tdata, self.m_axis_tlast, self.m_axis_tuser).eq(queue.r_data),
            self.m_axis_tvalid.eq(queue.r_rdy),
            queue.r_en.eq(self.m_axis_tready),
        ]
        m.d.sync += saturated.eq((saturated | overflow) & ~(queue.w_en & marks.last))


class _Datapath:
    """Builds the pipeline, stage by stage. `marks[n]` describes the term that was issued n cycles ago."""

    def __init__(self, m: Module, sequencer: Sequencer) -> None:
        self._m, self.sequencer, self._now = m, sequencer, sequencer.instruction
        self.marks = [sequencer.marks]
        for age in range(1, 5):
            self.marks.append(MARKS(self.register(self.marks[-1].as_value(), f"marks_{age}")))
        self.in_flight = [marks.valid for marks in self.marks]

    def register(self, value: Any, name: str) -> Signal:
        """`value`, a cycle later."""
        held = Signal(value.shape(), name=name, reset_less=True)
        self._m.d.sync += held.eq(value)
        return held

    def flag(self, value: Any) -> Signal:
        """A register that says a stage holds something, so that the next instruction waits."""
        held = Signal(name="valid")
        self._m.d.sync += held.eq(value)
        self.in_flight.append(held)
        return held

    def doing(self, op: Op) -> Any:
        return self._now.op == op

    def read(self, port: Any) -> Signal:
        self._m.d.comb += port.addr.eq(self.sequencer.address)
        bias = self.register(self.marks[0].first & self.doing(Op.MULTIPLY), "bias")
        return self.register(Mux(bias, self._now.one, port.data)[:WORD].as_signed(), "term")

    def weight(self, lane: int) -> Signal:
        m, sequencer = self._m, self.sequencer
        m.submodules[f"weights_{lane}"] = weights = memory.Memory(shape=signed(WORD), depth=DEPTH, init=[])
        reader, writer = weights.read_port(), weights.write_port()
        m.d.comb += [reader.addr.eq(sequencer.row), writer.addr.eq(sequencer.row)]
        m.d.comb += [writer.data.eq(sequencer.word), writer.en.eq(sequencer.loading[lane])]
        return self.register(reader.data, "weight")

    def accumulate(self, term: Signal, weight: Signal) -> Signal:
        product, total = self.register(term * weight, "product"), Signal(_SUM, name="sum", reset_less=True)
        self._m.d.sync += total.eq(Mux(self.marks[3].first, 0, total) + product)
        return total

    def drain(self, sums: list[Signal]) -> tuple[Signal, Any]:
        """Finished sums leave one a cycle while the lanes start on the next group."""
        m, ending = self._m, self.marks[3]
        done = self.register(ending.valid & ending.last & self.doing(Op.MULTIPLY), "done")
        held, left = [Signal(_SUM, name="held", reset_less=True) for _ in sums], Signal(range(LANES + 1))
        for here, total, behind in zip(held, sums, [*held[1:], held[-1]], strict=True):
            m.d.sync += here.eq(Mux(done, total, behind))
        with m.If(done):
            m.d.sync += left.eq(Mux(self.marks[4].last_group, self._now.tail, LANES))
        with m.Elif(left != 0):
            m.d.sync += left.eq(left - 1)
        self.in_flight.append(left != 0)
        return held[0], left != 0

    def rescale(self, total: Signal, valid: Any) -> tuple[Any, Signal]:
        """Divide by 2^shift, rounding halves up. The extra low bit is the one that decides."""
        doubled = self.register(total.shift_left(1) >> self._now.shift, "doubled")
        return (doubled + 1)[1:].as_signed(), self.flag(valid)

    def maximum(self, term: Signal) -> tuple[Signal, Signal]:
        largest, marks = Signal(signed(WORD), reset_less=True), self.marks[2]
        with self._m.If(marks.first | (term > largest)):
            self._m.d.sync += largest.eq(term)
        return largest, self.flag(marks.valid & marks.last & self.doing(Op.MAXIMUM))

    def write(self, port: Any, result: Signal, valid: Signal) -> Signal:
        """Store each result or received word. Returns whether one saturated."""
        m, sequencer = self._m, self.sequencer
        negative, high_bits = result[-1], result[WORD - 1 :]
        zeroed, too_large = negative & self._now.rectify, high_bits.any() & ~high_bits.all()
        saturated = Mux(too_large, Mux(negative, ~_HIGHEST, _HIGHEST), result[:WORD])
        received = self.marks[0].valid & self.doing(Op.RECEIVE)
        m.d.comb += [
            port.data.eq(self.register(Mux(received, sequencer.word, Mux(zeroed, 0, saturated))[:WORD], "stored")),
            port.en.eq(self.flag(received | valid)),
        ]
        m.d.sync += port.addr.eq(Mux(sequencer.started, self._now.target, port.addr + port.en))
        return self.flag(valid & too_large & ~zeroed)
