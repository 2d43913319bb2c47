"""Gateware that takes instructions from the stream and walks their loops, a term each cycle."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from metercast.compute.fpga.instructions import ADDRESS, FIELDS, INSTRUCTION_WORDS, LANES, WORD, Op

INSTRUCTION = data.StructLayout(FIELDS)
# A term's place in the loops, which travels down the pipeline beside its value.
MARKS = data.StructLayout({"valid": 1, "first": 1, "last": 1, "last_group": 1})


class Sequencer(wiring.Component):  # type: ignore[misc]
    """The next instruction is fetched while this one runs, and starts once the datapath is no longer `busy`."""

    def __init__(self) -> None:
        inputs = {"words": In(stream.Signature(WORD)), "busy": In(1), "may_send": In(1)}
        control = {"instruction": Out(INSTRUCTION), "started": Out(1)}
        term = {"marks": Out(MARKS), "address": Out(ADDRESS), "row": Out(ADDRESS), "word": Out(WORD)}
        super().__init__(inputs | control | term | {"loading": Out(LANES)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        running, streaming, sending, step = (Signal(name=name) for name in ("running", "streaming", "sending", "step"))
        upcoming, start = self._fetch(m, running, streaming)
        m.d.comb += step.eq(running & Mux(streaming, self.words.valid, ~sending | self.may_send))
        finished = self._walk(m, upcoming, start, step)
        m.d.sync += self.started.eq(start)
        with m.If(start):
            m.d.sync += [
                self.instruction.eq(upcoming),
                running.eq(1),
                streaming.eq(upcoming.op.matches(Op.RECEIVE, Op.LOAD)),
                sending.eq(upcoming.op == Op.SEND),
            ]
        with m.Elif(finished):
            m.d.sync += [running.eq(0), streaming.eq(0)]
        return m

    def _fetch(self, m: Module, running: Signal, streaming: Signal) -> tuple[Any, Signal]:
        """The upcoming instruction, and the cycle at which it starts."""
        fetched, filled, start = Signal(INSTRUCTION_WORDS * WORD), Signal(INSTRUCTION_WORDS), Signal()
        m.d.comb += self.words.ready.eq(streaming | ~filled[-1])
        m.d.sync += start.eq(filled[-1] & ~start & ~running & ~self.busy)
        with m.If(start):
            m.d.sync += filled.eq(0)
        with m.Elif(self.words.valid & ~streaming & ~filled[-1]):
            m.d.sync += [fetched.eq(Cat(fetched[WORD:], self.words.payload)), filled.eq(Cat(1, filled))]
        return INSTRUCTION(fetched[: INSTRUCTION.size]), start

    def _walk(self, m: Module, upcoming: Any, start: Signal, step: Signal) -> Any:
        """Issue a term at each `step`. Returns whether that is the instruction's last."""
        now = self.instruction
        terms, groups, positions = _addresses("terms_left", "groups_left", "positions_left")
        row, address, group_start, position_start = _addresses("next_row", "next", "group_start", "position_start")
        first, lane = Signal(), Signal(LANES)
        m.d.sync += [
            self.marks.eq(Cat(step, first, terms == 0, groups == 0)),
            self.address.eq(address),
            self.row.eq(row),
            self.word.eq(self.words.payload),
            self.loading.eq(Mux(step & (now.op == Op.LOAD), lane, 0)),
        ]
        with m.If(start):
            m.d.sync += [terms.eq(upcoming.terms), groups.eq(upcoming.groups), positions.eq(upcoming.positions)]
            m.d.sync += [each.eq(upcoming.source) for each in (address, group_start, position_start)]
            m.d.sync += [row.eq(upcoming.row), first.eq(1), lane.eq(1)]
        with m.Elif(step & (terms != 0)):
            m.d.sync += [terms.eq(terms - 1), address.eq(address + now.term_stride), row.eq(row + 1), first.eq(0)]
        with m.Elif(step & (groups != 0)):
            m.d.sync += [terms.eq(now.terms), groups.eq(groups - 1), row.eq(row + 1), first.eq(1)]
            m.d.sync += [each.eq(group_start + (now.op == Op.MAXIMUM)) for each in (address, group_start)]
        with m.Elif(step):
            m.d.sync += [terms.eq(now.terms), groups.eq(now.groups), positions.eq(positions - 1)]
            following = position_start + now.position_stride
            m.d.sync += [each.eq(following) for each in (address, group_start, position_start)]
            m.d.sync += [row.eq(now.row), first.eq(1), lane.eq(lane << 1)]
        return step & (terms == 0) & (groups == 0) & (positions == 0)


def _addresses(*names: str) -> list[Signal]:
    return [Signal(ADDRESS, name=name) for name in names]
