"""For a core with no spike memory: from the sample stream to spikes."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.picker import Picker
from spikefold.hdl.ttfs.queues import Queues
from spikefold.program.ttfs.capacity import TtfsCapacity


class Intake(wiring.Component):
    """Takes beats while ``admitted`` is high, and passes on the inputs that are not silent.

    Each bank passes on one spike in a cycle, at the earliest three cycles after its beat is taken.
    Unless the capacity ``has_intake_queues``, a beat lasts until its fullest bank is done.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "sample": In(AxiStream(capacity.port_bits)),
                "admitted": In(1),
                "spikes": Out(signatures.spikes(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, sample = Module(), self._capacity, self.sample
        words = capacity.words_per_beat
        beat = Signal(capacity.index_bits - (words.bit_length() - 1))
        m.submodules.picker = picker = (Queues if capacity.has_intake_queues else Picker)(
            words=words,
            banks=capacity.banks,
            time_bits=min(capacity.time_bits, capacity.code_bits),
            tag=len(beat),
        )
        tags = picker.tags if isinstance(picker, Queues) else [picker.picked_tag] * capacity.banks

        codes = data.ArrayLayout(capacity.code_bits, capacity.codes_per_beat)(sample.tdata)
        places = capacity.intake_order(capacity.codes_per_beat).tolist()
        taking = self.admitted & sample.tvalid
        m.d.comb += [
            sample.tready.eq(picker.advance & self.admitted),
            picker.words.eq(Cat(codes[place][: capacity.time_bits] for place in places)),
            picker.wanted.eq(taking.replicate(words)),
            picker.last.eq(taking & sample.tlast),
            picker.tag.eq(beat),
            self.spikes.close.eq(picker.close),
        ]
        with m.If(taking & picker.advance):
            m.d.sync += beat.eq(Mux(sample.tlast, 0, beat + 1))
        for bank, tag in enumerate(tags):
            m.d.comb += [
                self.spikes.times[bank].eq(picker.times[bank]),
                self.spikes.indices[bank].eq(Cat(picker.slots[bank], tag)),
            ]
        return m
