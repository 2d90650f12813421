"""The replay stage, which takes the order stage's place before the multiplying lanes of a chain."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.capacity import TtfsCapacity

_READ_CYCLES = 2  # Block RAM is slow to answer, so a register follows it.


class Replay(wiring.Component):
    """Queues a layer's inputs, and plays them to the lanes once for each ``Play`` descriptor.

    The first play starts while the inputs still arrive, and a spike reaches ``step`` three cycles
    after it came in. Each bank has a queue of its own, which holds no silent inputs. So a play
    takes a cycle for each spike of its fullest bank, and two more to end. Every play fires a tile,
    and does not end until ``release`` has pulsed for the tile before.

    One buffer of queues is played while fire fills the other. ``admit`` pulses to ask for a sample:
    after a reset, and at the end of each play whose descriptor says so.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "spikes": In(signatures.spikes(capacity)),
                "windows": In(descriptors(capacity.play_fields)),
                "step": Out(signatures.step(capacity)),
                "release": In(1),
                "admit": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, play, step = Module(), self.windows.payload, self.step
        filling, playing, closed = Signal(), Signal(), Signal(2)
        ends, may_fire = Signal(), Signal(init=1)
        drops = Cat(ends & play.drop & (playing == buffer) for buffer in (0, 1))
        # A buffer counts as closed once its last spikes have had their turn.
        closes = delayed(m, self.spikes.close << filling, init=0)
        m.d.sync += [
            filling.eq(filling ^ self.spikes.close),
            playing.eq(playing ^ drops.any()),
            closed.eq(closed & ~drops | closes),
            may_fire.eq(self.release | may_fire & ~ends),
            self.admit.eq(delayed(m, Const(0), init=1) | ends & play.admit),
        ]

        running = self.windows.valid & ~ends
        waiting = Cat(
            self._queue(m, bank, filling, playing, drops, running=running, rewind=ends)
            for bank in range(self._capacity.banks)
        )
        m.d.sync += ends.eq(running & closed.bit_select(playing, 1) & ~waiting.any() & may_fire)
        m.d.comb += [
            self.windows.ready.eq(ends),
            step.fire.eq(ends),
            step.weight_row.eq(play.weight_row),
        ]
        return m

    def _queue(
        self,
        m: Module,
        bank: int,
        filling: Value,
        playing: Value,
        drops: Value,
        *,
        running: Value,
        rewind: Value,
    ) -> Value:
        """One bank's queue in each buffer. Returns whether a spike waits to be played."""
        capacity, step, time = self._capacity, self.step, self.spikes.times[bank]
        bits = capacity.index_bits
        spike = data.StructLayout({"time": capacity.time_bits, "index": bits})
        m.submodules[f"queues{bank}"] = memory = ram(spike, capacity.buffers << bits)
        write, read = memory.write_port(), memory.read_port()

        lengths = Array(Signal(bits + 1, name="length") for _ in drops)
        for buffer, length in enumerate(lengths):
            with m.If(drops[buffer]):
                m.d.sync += length.eq(0)
            with m.Elif(write.en & (filling == buffer)):
                m.d.sync += length.eq(length + 1)

        place = Signal(bits + 1)
        waiting = Mux(playing, place != lengths[1], place != lengths[0])
        with m.If(rewind):
            m.d.sync += place.eq(0)
        with m.Elif(running & waiting):
            m.d.sync += place.eq(place + 1)

        found = delayed(m, read.data, _READ_CYCLES - 1)
        m.d.comb += [
            write.en.eq(time.any()),
            write.addr.eq(Cat(lengths[filling][:bits], filling)),
            write.data.eq(Cat(time, self.spikes.indices[bank])),
            read.addr.eq(Cat(place[:bits], playing)),
            step.valid[bank].eq(delayed(m, running & waiting, _READ_CYCLES, init=0)),
            step.indices[bank].eq(found.index),
            step.times[0][bank].eq(Mux(step.valid[bank], found.time, 0)),
        ]
        return waiting
