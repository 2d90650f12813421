"""The order in which the rows of weights are visited."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.pipeline import delayed
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import READ


class Walker(wiring.Component):
    """Makes one sweep over the prototypes each time that the feed is full.

    A sweep's first visit shows two cycles after ``take``. A read command is a pass of one sweep,
    which does not wait for the feed.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        members = {"feed": In(signatures.HANDOVER), "visit": Out(signatures.visits(capacity))}
        super().__init__(signatures.context(capacity) | members)

    def elaborate(self, platform: None) -> Module:
        m, visit, orders, feed = Module(), self.visit, self.orders, self.feed
        last_prototype = self.settings.last_prototype
        reading = data.StructLayout(READ)(self.progress.command)
        base = Signal.like(visit.row, reset_less=True)  # The row of the sweep's prototype 0.
        bank = Signal.like(visit.bank, reset_less=True)
        prototype = Signal.like(visit.prototype, reset_less=True)
        first_chunk, last_chunk = Signal(), Signal()
        at_last = orders.single | (prototype == last_prototype)

        with m.FSM() as fsm:
            with m.State("wait"):
                m.d.comb += feed.take.eq(feed.full)
                m.d.sync += prototype.eq(orders.prototype)
                m.d.sync += last_chunk.eq(feed.final | reading.read)
                with m.If(feed.full | orders.start & reading.read):
                    m.next = "sweep"
            with m.State("sweep"):
                m.d.sync += prototype.eq(prototype + 1)
                with m.If(at_last):
                    m.next = "wait"
        sweeping = fsm.ongoing("sweep")

        with m.If(delayed(m, sweeping & at_last, init=0)):  # In the idle cycle between two sweeps.
            m.d.sync += [first_chunk.eq(0), bank.eq(bank + 1)]
            with m.If(~orders.updating | bank.all()):
                m.d.sync += base.eq(base + last_prototype + 1)
        with m.If(orders.start):
            m.d.sync += [
                first_chunk.eq(1),
                base.eq(Mux(reading.read, reading.row, 0)),
                bank.eq(Mux(reading.read, reading.bank, 0)),
            ]

        m.d.sync += [
            visit.valid.eq(sweeping),
            visit.ends.eq(sweeping & at_last & last_chunk),
            visit.first_chunk.eq(first_chunk),
            visit.last_chunk.eq(last_chunk),
            visit.row.eq(base + prototype),
            visit.bank.eq(bank),
            visit.prototype.eq(prototype),
        ]
        return m
