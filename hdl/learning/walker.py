"""The order in which the rows of synapses are visited."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.pipeline import delayed
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import READ


class Walker(wiring.Component):
    """``start`` begins a pass. Whenever the feed is ``full`` it sweeps that chunk or slice, a row a
    cycle, from ``prototype`` to the last one, or for that one alone if ``single``.

    A sweep's first ``step`` shows two cycles after ``take``. A read is one sweep, with no feed.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            signatures.context(capacity)
            | dict.fromkeys(("start", "single", "full", "final"), In(1))
            | {
                "prototype": In(range(capacity.prototypes)),
                "take": Out(1),
                "step": Out(signatures.step(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, step, last_prototype = Module(), self.step, self.settings.last_prototype
        reading = data.StructLayout(READ)(self.command)
        base, bank, prototype = (
            Signal.like(field, reset_less=True) for field in (step.row, step.bank, step.prototype)
        )
        walking, first_chunk, last_chunk = Signal(), Signal(), Signal()
        at_last = self.single | (prototype == last_prototype)
        swept = delayed(m, walking & at_last, init=0)

        m.d.comb += self.take.eq(self.full & ~walking)
        m.d.sync += prototype.eq(Mux(walking, prototype + 1, self.prototype))
        with m.If(~walking):
            m.d.sync += [
                walking.eq(self.full | self.start & reading.read),
                last_chunk.eq(self.final | reading.read),
            ]
        with m.Elif(at_last):
            m.d.sync += walking.eq(0)
        with m.If(swept):  # In the idle cycle between two sweeps.
            m.d.sync += [first_chunk.eq(0), bank.eq(bank + 1)]
            with m.If(~self.updating | bank.all()):
                m.d.sync += base.eq(base + last_prototype + 1)
        with m.If(self.start):
            m.d.sync += [
                first_chunk.eq(1),
                base.eq(Mux(reading.read, reading.row, 0)),
                bank.eq(Mux(reading.read, reading.bank, 0)),
            ]

        m.d.sync += [
            step.valid.eq(walking),
            step.ends.eq(walking & at_last & last_chunk),
            step.first_chunk.eq(first_chunk),
            step.last_chunk.eq(last_chunk),
            step.row.eq(base + prototype),
            step.bank.eq(bank),
            step.prototype.eq(prototype),
        ]
        return m
