"""From spike memory to the order stage, a patch at a time."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.shape import Memory, Shape

_TO_ADDRESS, _TO_TIMES = 3, 5  # The cycles after a word's turn.


class Gather(wiring.Component):
    """Reads a word a cycle. A patch's addresses come from a loaded pattern, so any kernel, stride,
    dilation and grouping costs the same logic.

    A patch starts when the part of the sample that it needs has arrived, a buffer is free
    (``freed`` gives one back), and any pause is over (``resume``).
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "write": In(row_write(*shape.memories[Memory.PATTERNS])),
                "gathers": In(descriptors(shape.gather_fields)),
                "reader": In(signatures.spike_reader(shape)),
                "spikes": Out(signatures.spikes(shape)),
                "freed": In(1),
                "resume": In(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, reader, following = self._shape, self.reader, self.gathers.payload
        m.submodules.patterns = memory = ram(*shape.memories[Memory.PATTERNS])
        drive(m, memory.write_port(), self.write)
        read = memory.read_port()

        running, vacant, paused, finishing = Signal(), Signal(init=1), Signal(), Signal()
        free = Signal(shape.buffers, init=(1 << shape.buffers) - 1)  # A bit for each buffer.
        # Only starting a patch can undo these conditions, so they may be a cycle old.
        startable = Signal()
        starts = startable & vacant
        arrived = reader.complete | (reader.arrived > following.after)
        m.d.sync += startable.eq(self.gathers.valid & arrived & free[0] & ~paused & ~starts)
        m.d.comb += self.gathers.ready.eq(starts)
        with m.If(starts != self.freed):
            m.d.sync += free.eq(Mux(starts, free >> 1, free << 1 | 1))

        index, left = (Signal(shape.index_bits, reset_less=True) for _ in range(2))
        row = Signal(range(shape.pattern_rows), reset_less=True)
        base, plain = Signal.like(reader.address, reset_less=True), Signal(reset_less=True)
        m.d.sync += [index.eq(index + 1), left.eq(left - 1), row.eq(row + 1)]
        with m.If(left == 1):
            m.d.sync += vacant.eq(1)
        with m.If(vacant):
            m.d.sync += [
                running.eq(startable),
                vacant.eq(~startable | (following.last_word == 0)),
                index.eq(0),
                left.eq(following.last_word),
                row.eq(following.pattern_row),
                base.eq(following.address),
                plain.eq(following.plain),
            ]

        m.d.sync += reader.recycle.eq(finishing & ~running & reader.complete & ~reader.recycle)
        with m.If(self.resume | reader.recycle):
            m.d.sync += [paused.eq(0), finishing.eq(0)]
        with m.If(starts):
            m.d.sync += [paused.eq(following.pause | following.last), finishing.eq(following.last)]

        early = _TO_ADDRESS - 1
        offset = Mux(delayed(m, plain, early), delayed(m, index, early), delayed(m, read.data))
        valid, place = delayed(m, running, _TO_TIMES, init=0), delayed(m, index, _TO_TIMES)
        m.d.comb += [
            read.addr.eq(row),
            reader.address.eq(delayed(m, (delayed(m, base, early) + offset)[: len(base)])),
            self.spikes.times.eq(Mux(valid, reader.times, 0)),
            self.spikes.indices.eq(place.replicate(shape.banks)),
            self.spikes.close.eq(delayed(m, running & vacant, _TO_TIMES, init=0)),
        ]
        return m
