"""From the sample stream to spikes."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import without_lowest
from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.program.ttfs.shape import Shape


class Intake(wiring.Component):
    """Takes beats while ``admitted``, and passes on the inputs that fire.

    A beat takes as many cycles as its fullest bank has spikes, and at least one. Its first spikes
    show three cycles after it is taken.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "sample": In(AxiStream(shape.port_bits)),
                "admitted": In(1),
                "spikes": Out(signatures.spikes(shape)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape = self._shape
        slots = shape.codes_per_beat // shape.banks
        slot_bits = slots.bit_length() - 1
        codes = data.ArrayLayout(shape.code_bits, shape.codes_per_beat)(self.sample.tdata)

        # `advance` is worked out a cycle early, so that tready never waits for the picker.
        advance = Signal(init=1)
        taking = self.admitted & self.sample.tvalid
        m.d.comb += self.sample.tready.eq(advance & self.admitted)

        held, held_last, picking, picking_last = (Signal() for _ in range(4))
        beat = Signal(shape.index_bits - slot_bits)
        m.d.sync += self.spikes.close.eq(advance & picking_last)
        with m.If(advance):
            m.d.sync += [
                held.eq(taking),
                held_last.eq(taking & self.sample.tlast),
                picking.eq(held),
                picking_last.eq(held_last),
                beat.eq(Mux(picking_last, 0, beat + picking)),
            ]

        busy_next = []
        for bank in range(shape.banks):
            places = shape.dealt(shape.codes_per_beat)[bank :: shape.banks].tolist()
            times = [codes[place][: shape.time_bits] for place in places]
            layout = data.ArrayLayout(len(times[0]), slots)
            held_times, pending_times = (Signal(layout, reset_less=True) for _ in range(2))
            fires, pending = Signal(slots), Signal(slots)
            rest = without_lowest(pending)
            with m.If(advance):
                m.d.sync += [
                    held_times.eq(Cat(times)),
                    fires.eq(Cat(time.any() & taking for time in times)),
                    pending_times.eq(held_times),
                ]
            m.d.sync += pending.eq(Mux(advance, fires, rest))
            busy_next.append(Mux(advance, without_lowest(fires).any(), without_lowest(rest).any()))

            time, slot = Signal(shape.time_bits), Signal(slot_bits)
            for place in reversed(range(slots)):
                with m.If(pending[place]):
                    m.d.comb += [time.eq(pending_times[place]), slot.eq(place)]
            m.d.sync += [
                self.spikes.times[bank].eq(time),
                self.spikes.indices[bank].eq(Cat(slot, beat)),
            ]
        m.d.sync += advance.eq(~Cat(busy_next).any())
        return m
