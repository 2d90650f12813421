"""Cuts a sample of several time steps into frames, each with the inputs of one step."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import row_write
from spikefold.hdl.ports import AxiStream
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity


class Framer(wiring.Component):
    """Passes ``sample`` on to ``frames`` in the same cycle, and sets ``tlast`` on each frame's end.

    It holds the register with the frame's length and the number of time steps. Like the rest of
    the program, that register survives a reset.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.SETTINGS])),
                "restart": In(1),
                "sample": In(AxiStream(capacity.port_bits)),
                "frames": Out(AxiStream(capacity.port_bits)),
                "last_step": Out(range(capacity.steps)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        sample, frames = self.sample, self.frames
        settings = Signal(data.StructLayout(self._capacity.setting_fields), reset_less=True)
        with m.If(self.write.en):
            m.d.sync += settings.eq(self.write.data)

        left, ends, ready = Signal.like(settings.last_beat), Signal(), Signal()
        wiring.connect(m, wiring.flipped(sample), wiring.flipped(frames))
        m.d.comb += [frames.tlast.eq(sample.tlast | ends), self.last_step.eq(settings.last_step)]
        m.d.sync += ready.eq(~self.restart)
        with m.If(~ready | sample.tvalid & sample.tready):
            begins = ~ready | frames.tlast
            m.d.sync += [
                left.eq(Mux(begins, settings.last_beat, left - 1)),
                ends.eq(Mux(begins, settings.last_beat == 0, left == 1)),
            ]
        return m
