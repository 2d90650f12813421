"""The gather stage: from spike memory to the order stage, a patch at a time."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import row_write
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.greatest import greatest_digits
from spikefold.hdl.ttfs.patches import Patches
from spikefold.hdl.ttfs.picker import Picker
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity


class Gather(wiring.Component):
    """Reads a run of up to ``run_words`` consecutive words in a cycle, and passes on their spikes.

    A patch starts when the part of the sample that it needs has arrived, the order stage has a free
    buffer, and gather is not paused between layers. A pulse of ``freed`` gives a buffer back, and
    one of ``resume`` ends a pause. The patch's first spikes show ``gather_cycles`` after its start.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.PATTERNS])),
                "gathers": In(descriptors(capacity.gather_fields)),
                "reader": In(signatures.spike_reader(capacity)),
                "spikes": Out(signatures.spikes(capacity)),
                "freed": In(1),
                "resume": In(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, reader = Module(), self._capacity, self.reader
        tag = data.StructLayout(
            {"index": capacity.index_bits, "phase": capacity.run_bits, "turn": capacity.tree_levels}
        )
        m.submodules.patches = patches = Patches(capacity)
        m.submodules.picker = picker = Picker(
            words=capacity.run_words, banks=capacity.banks, time_bits=capacity.time_bits, tag=tag
        )
        wiring.connect(m, wiring.flipped(self.write), patches.write)
        m.d.comb += [patches.advance.eq(picker.advance), reader.enable.eq(picker.advance)]
        self._pace(m, patches)

        # Word `address + n` comes from RAM `(phase + n) % run_words` of spike memory.
        run, phase = patches.run, patches.run.address[: capacity.run_bits]
        wanted = Cat(self._place(ram, phase) <= run.last_word for ram in range(capacity.run_words))
        turn = (run.number - phase * capacity.word_rotation)[: capacity.tree_levels]

        def with_words(value: Value, init: int | None = None) -> Value:
            return delayed(m, value, capacity.read_cycles, init=init, enable=picker.advance)

        m.d.comb += [
            reader.address.eq(run.address),
            picker.wanted.eq(with_words(Mux(patches.valid, wanted, 0), init=0)),
            picker.last.eq(with_words(run.last, init=0)),
            picker.tag.eq(with_words(Cat(run.index, phase, turn))),
        ]
        for ram, word in enumerate(reader.words):
            m.d.comb += picker.words[ram].eq(
                Cat(word).rotate_right(ram * capacity.word_rotation * capacity.time_bits)
            )
        self._pass_on(m, picker)
        return m

    def _pass_on(self, m: Module, picker: Picker) -> None:
        """Rotate the picked spikes by the banks that their whole run shares, and number them.

        The rotation that differs from word to word was made before picking, by wiring alone.
        """
        capacity, picked = self._capacity, picker.picked_tag
        spikes: list[Value] = [
            Cat(time, self._place(ram, picked.phase))
            for time, ram in zip(picker.times, picker.slots, strict=True)
        ]
        for level, turning in enumerate(picked.turn):
            turned = spikes[1 << level :] + spikes[: 1 << level]
            spikes = [Mux(turning, new, old) for new, old in zip(turned, spikes, strict=True)]
        index = delayed(m, picked.index)
        for bank, spike in enumerate(spikes):
            place = delayed(m, spike[capacity.time_bits :])
            m.d.sync += self.spikes.times[bank].eq(spike[: capacity.time_bits])
            m.d.comb += self.spikes.indices[bank].eq(index + place)
        m.d.sync += self.spikes.close.eq(picker.close)
        bound = greatest_digits(m, capacity, list(picker.times), restart=self.spikes.close)
        m.d.comb += self.spikes.bound.eq(Mux(self.spikes.close, bound, 0))

    def _pace(self, m: Module, patches: Patches) -> None:
        """Start each patch when it may, and free the sample's region after the last one."""
        capacity, reader, following = self._capacity, self.reader, self.gathers.payload
        free = Signal(capacity.buffers, init=(1 << capacity.buffers) - 1)  # A bit for each buffer.
        paused, finished = Signal(), Signal()
        starts = patches.gathers.valid & patches.gathers.ready
        started = delayed(m, starts, init=0)
        arrived = reader.complete | (reader.arrived > following.after)
        m.d.comb += [patches.gathers.payload.eq(following), self.gathers.ready.eq(started)]
        # Only the start of a patch makes these conditions false, so they can be registered.
        startable = self.gathers.valid & arrived & free[0] & ~paused
        m.d.sync += [
            patches.gathers.valid.eq(startable & ~starts & ~started),
            reader.recycle.eq(finished & reader.complete & ~reader.recycle),
        ]
        with m.If(started != self.freed):
            m.d.sync += free.eq(Mux(started, free >> 1, free << 1 | 1))
        final = delayed(
            m, patches.run.final, capacity.read_cycles - 2, init=0, enable=reader.enable
        )
        with m.If(final & reader.enable):  # The sample's last words are being read.
            m.d.sync += finished.eq(1)
        with m.If(self.resume | reader.recycle):
            m.d.sync += [paused.eq(0), finished.eq(0)]
        with m.If(started):
            m.d.sync += paused.eq(following.pause | following.last)

    def _place(self, ram: Value | int, phase: Value) -> Value:
        """The place in its run of the word that comes from this RAM of spike memory."""
        return (ram - phase)[: self._capacity.run_bits]
