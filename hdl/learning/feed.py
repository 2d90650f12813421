"""The layer's inputs, from their arrival to the registers that the lanes read."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.network.plastic import GUARD_BITS
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity
from spikefold.program.widths import address_bits


class Feed(wiring.Component):
    """Holds a sample's spike times, and the last sample's. ``begin`` empties it for a new one.

    After ``start`` it reads them in turn, as they arrive, until it is ``full``: of a chunk, or
    while ``updating`` of a slice. ``final`` says that there is no more. ``take`` begins the next
    one, and four cycles later the full one shows in ``signals``, or as targets in ``towards`` and
    ``against``. ``signs`` gives the sign of each signal as it passes.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        targets = data.ArrayLayout(signatures.target_shape(capacity), UPDATE_LANES)
        super().__init__(
            signatures.context(capacity)
            | dict.fromkeys(("begin", "start", "take"), In(1))
            | dict.fromkeys(("full", "final"), Out(1))
            | dict.fromkeys(("towards", "against"), Out(targets))
            | {
                "inputs": In(signatures.values(capacity.signal_bits)),
                "signals": Out(data.ArrayLayout(signed(capacity.signal_bits + 1), capacity.chunk)),
                "signs": Out(signatures.values(2)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, settings, command = self._capacity, self.settings, self.command
        m.submodules.now = now = ram(capacity.signal_bits, capacity.plastic_inputs, style=None)
        m.submodules.before = before = ram(
            capacity.signal_bits, capacity.plastic_inputs, style=None
        )
        store, read = now.write_port(), now.read_port()
        remember, recall = before.write_port(), before.read_port()

        arrived, complete = Signal(range(capacity.plastic_inputs), reset_less=True), Signal()
        m.d.comb += [
            store.addr.eq(arrived),
            store.data.eq(self.inputs.value),
            store.en.eq(self.inputs.valid & ~complete),
        ]
        with m.If(store.en):
            m.d.sync += [arrived.eq(arrived + 1), complete.eq(arrived == settings.last_input)]
        with m.If(self.begin):
            m.d.sync += [arrived.eq(0), complete.eq(0)]

        index = Signal(range(max(capacity.plastic_inputs, capacity.chunk)), reset_less=True)
        filling = Signal()
        reads = filling & (complete | (index != arrived))
        ends_slice = index[: address_bits(UPDATE_LANES)].all()
        ends = Mux(self.updating, ends_slice, index[: address_bits(capacity.chunk)].all())
        with m.If(reads):
            m.d.sync += [index.eq(index + 1), filling.eq(~ends)]
            with m.If(index == settings.last_input):
                m.d.sync += self.final.eq(1)
        with m.If(delayed(m, reads & ends, 2, init=0)):
            m.d.sync += self.full.eq(1)
        with m.If(self.take):
            m.d.sync += [self.full.eq(0), filling.eq(~self.final)]
        with m.If(self.start):
            m.d.sync += [index.eq(0), self.final.eq(0), filling.eq(1)]

        real = delayed(m, reads & ~self.final, init=0)  # The rest of the last chunk is padding.
        m.d.comb += [
            read.addr.eq(index),
            recall.addr.eq(index),
            remember.addr.eq(delayed(m, index)),
            remember.data.eq(read.data),
            remember.en.eq(real & self.updating),
        ]

        # One subtraction gives a change, a bipolar signal or a plain one, each in half ticks.
        changes = delayed(m, command.differential & ~command.competes)
        origin = delayed(
            m, Mux(changes, recall.data << 1, Mux(settings.bipolar, settings.window, 0))
        )
        halves = Signal(signed(capacity.signal_bits + 2), reset_less=True)
        m.d.sync += halves.eq(Mux(delayed(m, real), (delayed(m, read.data) << 1) - origin, 0))
        signal = Mux(settings.bipolar, halves, halves >> 1)
        valid = delayed(m, reads, 3, init=0)
        m.d.sync += [
            self.signs.valid.eq(delayed(m, real, 2, init=0) & ~self.updating),
            self.signs.value.eq(Cat(halves.any(), halves[-1])),
        ]

        # The dither's high bits join the targets here, once for all the lanes.
        amplified = Signal(signed(len(self.towards[0]) - 1), reset_less=True)
        m.d.sync += amplified.eq(signal << command.gain)
        dither, taken = command.dither[GUARD_BITS:], delayed(m, self.take, 3)
        later = delayed(m, valid, 2)
        for held, value, shifts in (
            (self.signals, signal, valid),
            (self.towards, delayed(m, dither + amplified), later),
            (self.against, delayed(m, dither - amplified), later),
        ):
            width = len(held[0])
            line, copy = (Signal(len(held.as_value()), reset_less=True) for _ in range(2))
            with m.If(shifts):
                m.d.sync += line.eq(Cat(line[width:], value))
            with m.If(taken):
                m.d.sync += copy.eq(line)
            m.d.comb += held.eq(copy)
        return m
