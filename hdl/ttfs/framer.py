"""Samples of several time steps, cut into a frame for each."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import row_write
from spikefold.hdl.ports import AxiStream
from spikefold.program.ttfs.shape import Memory, Shape


class Framer(wiring.Component):
    """Passes the stream on at once, with ``tlast`` also on each frame's last beat.

    It holds the settings, which like the rest of the program survive a reset.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "write": In(row_write(*shape.memories[Memory.SETTINGS])),
                "restart": In(1),
                "sample": In(AxiStream(shape.port_bits)),
                "frames": Out(AxiStream(shape.port_bits)),
                "last_step": Out(range(shape.steps)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        sample, frames = self.sample, self.frames
        settings = Signal(data.StructLayout(self._shape.setting_fields), reset_less=True)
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
