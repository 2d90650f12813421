"""The layer's inputs, from their arrival to the registers that the synapses read."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.network.plastic import GUARD_BITS
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity
from spikefold.program.widths import address_bits


class Feed(wiring.Component):
    """Holds the spike times of this sample and of the last one, and hands them to the synapses.

    In each pass it reads the times in order, as soon as they have arrived, until it has gathered a
    chunk, or a slice for an update. Four cycles after the walker takes that, it shows in
    ``operands``. ``signs`` gives the sign of each signal as it is read.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            signatures.context(capacity)
            | {
                "inputs": In(signatures.values(capacity.signal_bits)),
                "handover": Out(signatures.HANDOVER),
                "operands": Out(signatures.operands(capacity)),
                "signs": Out(signatures.values(2)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, settings, command = self._capacity, self.settings, self.progress.command
        orders, handover, operands = self.orders, self.handover, self.operands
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
        with m.If(self.progress.begin):
            m.d.sync += [arrived.eq(0), complete.eq(0)]

        index = Signal(range(max(capacity.plastic_inputs, capacity.chunk)), reset_less=True)
        filling = Signal()
        reads = filling & (complete | (index != arrived))
        ends_slice = index[: address_bits(UPDATE_LANES)].all()
        ends = Mux(orders.updating, ends_slice, index[: address_bits(capacity.chunk)].all())
        with m.If(reads):
            m.d.sync += [index.eq(index + 1), filling.eq(~ends)]
            with m.If(index == settings.last_input):
                m.d.sync += handover.final.eq(1)
        # The rest of the last chunk is padding, and only the real inputs count.
        reading = Stage(m, "pipeline").put(index=index)
        reading.put_flags(valid=reads, ends=reads & ends, real=reads & ~handover.final)
        with m.If(reading.after(2).ends):
            m.d.sync += handover.full.eq(1)
        with m.If(handover.take):
            m.d.sync += [handover.full.eq(0), filling.eq(~handover.final)]
        with m.If(orders.start & ~command.read):
            m.d.sync += [index.eq(0), handover.final.eq(0), filling.eq(1)]

        fetched = reading.after()
        m.d.comb += [
            read.addr.eq(index),
            recall.addr.eq(index),
            remember.addr.eq(fetched.index),
            remember.data.eq(read.data),
            remember.en.eq(fetched.real & orders.updating),
        ]

        # One subtraction gives a change, a bipolar signal or a plain one, each in half ticks.
        changes = delayed(m, command.differential & ~command.competes)
        origin = Mux(changes, recall.data << 1, Mux(settings.bipolar, settings.window, 0))
        held = fetched.put(time=read.data, origin=origin).after()
        halves = Signal(signed(capacity.signal_bits + 2), reset_less=True)
        m.d.sync += halves.eq(Mux(held.real, (held.time << 1) - held.origin, 0))
        subtracted, signal = held.after(), Mux(settings.bipolar, halves, halves >> 1)
        m.d.sync += [
            self.signs.valid.eq(subtracted.real & ~orders.updating),
            self.signs.value.eq(Cat(halves.any(), halves[-1])),
        ]

        # The dither's high bits are added to the targets here, once for all the lanes.
        amplified = Signal(signed(len(operands.towards[0]) - 1), reset_less=True)
        m.d.sync += amplified.eq(signal << command.gain)
        dither = command.dither[GUARD_BITS:]
        aimed = (
            subtracted.after().put(towards=dither + amplified, against=dither - amplified).after()
        )

        # Each operand is gathered in a shift register, and copied out when the walker takes it.
        taken = delayed(m, handover.take, 3)
        for operand, value, shifts in (
            (operands.signals, signal, subtracted.valid),
            (operands.towards, aimed.towards, aimed.valid),
            (operands.against, aimed.against, aimed.valid),
        ):
            width = len(operand[0])
            line, copy = (Signal(len(operand.as_value()), reset_less=True) for _ in range(2))
            with m.If(shifts):
                m.d.sync += line.eq(Cat(line[width:], value))
            with m.If(taken):
                m.d.sync += copy.eq(line)
            m.d.comb += operand.eq(copy)
        return m
