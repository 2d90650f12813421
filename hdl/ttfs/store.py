"""Spike memory: the sample and every layer's spike times, for gather to read."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.program.ttfs.capacity import TtfsCapacity


class Store(wiring.Component):
    """Writes each word from fire at its address. In the cycles between those, it writes the
    sample's words, from address 0 up.

    After a reset it first sets every word to 0, a row of all its RAMs in each cycle. A sample that
    is too long is cut short.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "sample": In(AxiStream(capacity.port_bits)),
                "words": In(signatures.words(capacity)),
                "reader": Out(signatures.spike_reader(capacity)),
                "progress": Out(signatures.progress(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, sample, words, reader = self._capacity, self.sample, self.words, self.reader
        codes = data.ArrayLayout(capacity.code_bits, capacity.codes_per_beat)(sample.tdata)
        bits = min(capacity.time_bits, capacity.code_bits)
        beat = Signal(bits * capacity.codes_per_beat, reset_less=True)
        held = Signal(capacity.words_per_beat)  # A bit for each word left in `beat`.
        pointer = Signal(range(capacity.spike_rows))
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
            m.d.sync += [beat.eq(beat >> (bits * capacity.banks)), held.eq(held >> 1)]

        spare = Const(0, capacity.time_bits - bits)
        word = Cat(Cat(beat.word_select(bank, bits), spare) for bank in range(capacity.banks))
        steps = sweeping | moves & ~full
        self._hold(
            m,
            writing=words.valid | steps,
            everywhere=sweeping,
            address=Mux(words.valid, words.address, pointer),
            word=words.times.as_value() | Mux(moves, word, 0),
        )
        progress, shift = self.progress, capacity.arrival_shift
        m.d.comb += progress.sample_block.eq(Mux(sweeping, 0, pointer >> shift))
        m.d.comb += progress.layer_ends.eq(words.close)
        with m.If(words.valid):
            m.d.sync += progress.layer_block.eq(Mux(words.close, 0, words.address >> shift))
        with m.If(steps):
            m.d.sync += pointer.eq(pointer + Mux(sweeping, capacity.run_words, 1))
            m.d.sync += full.eq(pointer == capacity.input_rows - 1)
        m.d.sync += progress.sample_complete.eq(~sweeping & ~admitted & ~held[0])
        swept = delayed(
            m, sweeping & (pointer[capacity.run_bits :] == capacity.spike_ram_rows - 2), init=0
        )
        with m.If(swept | reader.recycle):
            m.d.sync += [
                signal.eq(0) for signal in (sweeping, pointer, full, progress.sample_complete)
            ]
            m.d.sync += admitted.eq(1)
        return m

    def _hold(
        self, m: Module, *, writing: Value, everywhere: Value, address: Value, word: Value
    ) -> None:
        """Consecutive words lie in different RAMs, so that a run can be read from any address."""
        capacity, reader, bits = self._capacity, self.reader, self._capacity.run_bits
        written_row, written = delayed(m, address[bits:]), delayed(m, word)
        phase, row = reader.address[:bits], reader.address[bits:]
        for number in range(capacity.run_words):
            m.submodules[f"memory{number}"] = memory = ram(len(word), capacity.spike_ram_rows)
            write, read = memory.write_port(), memory.read_port()
            its_row = Mux(number < phase, row + 1, row)[: len(row)]
            m.d.comb += [
                write.en.eq(delayed(m, everywhere | writing & (address[:bits] == number), init=0)),
                write.addr.eq(written_row),
                write.data.eq(written),
                read.en.eq(reader.enable),
                read.addr.eq(delayed(m, its_row, capacity.read_cycles - 2, enable=reader.enable)),
                reader.words[number].eq(delayed(m, read.data, enable=reader.enable)),
            ]
