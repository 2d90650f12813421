"""Spike memory: the sample and every layer's spike times, for gather to read."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.program.ttfs.shape import Shape


class Store(wiring.Component):
    """Writes fire's words, and in the cycles between them the sample's, from address 0 up.

    After a reset it first silences every word, a cycle each, which is what makes the padding. A
    sample that is too long is cut, so that it cannot spoil that.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "sample": In(AxiStream(shape.port_bits)),
                "words": In(signatures.words(shape)),
                "reader": Out(signatures.spike_reader(shape)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, sample, words, reader = self._shape, self.sample, self.words, self.reader
        m.submodules.memory = memory = ram(len(words.times.as_value()), shape.spike_rows)
        write, read = memory.write_port(), memory.read_port()
        m.d.comb += [read.addr.eq(reader.address), reader.times.eq(delayed(m, read.data))]

        codes = data.ArrayLayout(shape.code_bits, shape.codes_per_beat)(sample.tdata)
        bits = min(shape.time_bits, shape.code_bits)
        beat = Signal(bits * shape.codes_per_beat, reset_less=True)
        held = Signal(shape.codes_per_beat // shape.banks)  # A bit for each word left in `beat`.
        pointer = Signal(range(shape.spike_rows))
        sweeping, admitted, full = Signal(init=1), Signal(), Signal()

        moves = held[0] & ~words.valid
        vacant = ~held[0] | moves & ~held[1:2].any()
        m.d.comb += sample.tready.eq(admitted & vacant)
        with m.If(vacant):
            m.d.sync += [
                beat.eq(Cat(code[:bits] for code in codes)),
                held.eq((admitted & sample.tvalid).replicate(len(held))),
            ]
            with m.If(sample.tvalid & sample.tlast):
                m.d.sync += admitted.eq(0)
        with m.Elif(moves):
            m.d.sync += [beat.eq(beat >> bits * shape.banks), held.eq(held >> 1)]

        spare = Const(0, shape.time_bits - bits)
        word = Cat(Cat(beat.word_select(bank, bits), spare) for bank in range(shape.banks))
        steps = sweeping | moves & ~full
        m.d.comb += [
            write.en.eq(delayed(m, words.valid | steps, init=0)),
            write.addr.eq(delayed(m, Mux(words.valid, words.address, pointer))),
            write.data.eq(delayed(m, words.times.as_value() | Mux(moves, word, 0))),
            reader.arrived.eq(Mux(sweeping, 0, pointer >> shape.arrival_shift)),
        ]
        with m.If(steps):
            m.d.sync += [pointer.eq(pointer + 1), full.eq(pointer == shape.input_rows - 1)]
        m.d.sync += reader.complete.eq(~sweeping & ~admitted & ~held[0])
        swept = delayed(m, sweeping & (pointer == shape.spike_rows - 2), init=0)
        with m.If(swept | reader.recycle):
            m.d.sync += [signal.eq(0) for signal in (sweeping, pointer, full, reader.complete)]
            m.d.sync += admitted.eq(1)
        return m
