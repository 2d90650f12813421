"""Cycle counters that watch a core's two streams."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.ports import COUNTER_BITS

_MOST_IN_FLIGHT = 63


class Counters(wiring.Component):
    """A core's ``latency_cycles`` and ``interval_cycles``, which
    :func:`spikefold.hdl.ports.core_ports` defines. ``abandon`` forgets the samples in flight.

    Adding the number of samples in flight on each cycle sums their latencies, so overlapping
    samples need no timestamps.
    """

    def __init__(self) -> None:
        events = ("offered", "taken", "taken_last", "finished", "abandon", "clear")
        totals = ("latency", "interval")
        super().__init__(dict.fromkeys(events, In(1)) | dict.fromkeys(totals, Out(COUNTER_BITS)))

    def watch(self, m: Module, core: wiring.Component) -> None:
        """Wire these counters to a component with the members of a core."""
        sample, result = core.sample, core.result
        m.d.comb += [
            self.offered.eq(sample.tvalid),
            self.taken.eq(sample.tvalid & sample.tready),
            self.taken_last.eq(sample.tlast),
            self.finished.eq(result.tvalid & result.tready & result.tlast),
            self.clear.eq(core.clear_counters),
            core.latency_cycles.eq(self.latency),
            core.interval_cycles.eq(self.interval),
        ]

    def elaborate(self, platform: None) -> Module:
        m = Module()
        mid_sample, started, finished, offered, left = (Signal() for _ in range(5))
        m.d.sync += [
            started.eq(self.taken & ~mid_sample),
            finished.eq(self.finished),
            offered.eq(self.offered),
            left.eq(finished),
        ]
        with m.If(self.taken):
            m.d.sync += mid_sample.eq(~self.taken_last)

        in_flight = Signal(range(_MOST_IN_FLIGHT + 1))
        # `chained` is high while the next result belongs to a sample that came back to back.
        chained, was_offered = Signal(), Signal()
        m.d.sync += [in_flight.eq(in_flight + started - left), was_offered.eq(offered)]
        with m.If(left):
            m.d.sync += chained.eq(in_flight[1:].any() | was_offered)
        with m.If(self.abandon):
            m.d.sync += [s.eq(0) for s in (mid_sample, started, finished, left, in_flight, chained)]

        m.d.sync += self.latency.eq(self.latency + in_flight)
        with m.If(chained):
            m.d.sync += self.interval.eq(self.interval + 1)
        with m.If(self.clear):
            m.d.sync += [self.latency.eq(0), self.interval.eq(0)]
        return m
