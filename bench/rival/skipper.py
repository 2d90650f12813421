"""From a layer's activations to those that are not zero."""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bench.rival.capacity import BITS, FAN_IN, GROUP, MacCapacity
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed, without_lowest
from spikefold.program.widths import address_bits

_WORDS = FAN_IN // GROUP


class Skipper(wiring.Component):
    """Stores one bank's words of ``codes``, except those of zeros, and replays them for each tile.

    Writing never stalls, and each bank reads at its own pace. So a zero costs no cycle once the
    reader is behind the writer. Of the two buffers, one is written until ``close`` and one is read
    until ``drop``, and they may be the same one.

    Each activation leaves as ``value``, with its weight ``row``, from six cycles after its word.
    Both are 0 when idle. ``done`` rises a cycle after the last activation, and ``rewind`` starts
    the buffer again for the next tile.
    """

    def __init__(self, capacity: MacCapacity) -> None:
        self._bank_codes = capacity.bank_codes
        super().__init__(
            {
                "codes": In(data.ArrayLayout(BITS, capacity.bank_codes)),
                "index": In(range(FAN_IN // capacity.banks)),
                "weight_row": In(range(capacity.weight_rows)),
                **{flag: In(1) for flag in ("valid", "close", "running", "rewind", "drop")},
                "value": Out(BITS),
                "row": Out(range(capacity.weight_rows)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        bank_codes = self._bank_codes
        word = data.StructLayout(
            {"codes": self.codes.shape(), "index": len(self.index), "mask": bank_codes}
        )
        m.submodules.memory = memory = ram(word, 2 * _WORDS)
        write, read = memory.write_port(), memory.read_port()
        counts = Array(Signal(range(_WORDS + 1), name=f"count{n}") for n in range(2))
        closed, writing, reading = Signal(2), Signal(), Signal()
        place, place_bits = Signal(range(_WORDS + 1)), address_bits(_WORDS)

        mask = delayed(m, Cat(code.any() & self.valid for code in self.codes), init=0)
        m.d.comb += [
            write.data.eq(Cat(delayed(m, Cat(self.codes, self.index)), mask)),
            write.addr.eq(Cat(counts[writing][:place_bits], writing)),
            write.en.eq(mask.any()),
        ]
        close = delayed(m, self.close, init=0)
        m.d.sync += [writing.eq(writing ^ close), reading.eq(reading ^ self.drop)]
        for buffer, count in enumerate(counts):
            with m.If(writing == buffer):
                m.d.sync += closed[buffer].eq(closed[buffer] | close)
                with m.If(write.en):
                    m.d.sync += count.eq(count + 1)
            with m.If(self.drop & (reading == buffer)):
                m.d.sync += [count.eq(0), closed[buffer].eq(0)]

        # `advance` is worked out a cycle early, so that the RAM never waits for the picker.
        advance, fetched = Signal(init=1), Signal()
        more = self.running & (place != counts[reading])
        held_word = delayed(m, read.data, enable=advance)
        held = Mux(delayed(m, fetched, init=0, enable=advance), held_word.mask, 0)
        pending, codes = Signal(bank_codes), Signal.like(self.codes, reset_less=True)
        first_row = Signal.like(self.row, reset_less=True)
        rest = without_lowest(pending)
        m.d.comb += [read.addr.eq(Cat(place[:place_bits], reading)), read.en.eq(advance)]
        m.d.sync += [
            pending.eq(Mux(advance, held, rest)),
            advance.eq(~without_lowest(Mux(advance, held, rest)).any()),
        ]
        with m.If(advance):
            m.d.sync += [
                fetched.eq(more),
                codes.eq(held_word.codes),
                first_row.eq(self.weight_row + held_word.index),
            ]
            with m.If(more):
                m.d.sync += place.eq(place + 1)
        with m.If(self.rewind):
            m.d.sync += place.eq(0)

        m.d.sync += [self.value.eq(0), self.row.eq(0)]
        for code in reversed(range(bank_codes)):
            with m.If(pending[code]):
                m.d.sync += [self.value.eq(codes[code]), self.row.eq(first_row | code)]
        busy = more | fetched | held.any() | pending.any()
        m.d.sync += self.done.eq(self.running & closed.bit_select(reading, 1) & ~busy)
        return m
