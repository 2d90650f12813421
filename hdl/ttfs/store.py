"""Spike memory: the sample and every layer's spike times, for gather to read."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram, set_rows
from spikefold.hdl.pipeline import delayed, interleaved, is_below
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
        m.d.comb += reader.busy_next.eq((words.valid | held[0]) & capacity.spike_spram)
        progress, shift = self.progress, capacity.arrival_shift
        m.d.comb += progress.sample_block.eq(pointer >> shift)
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
        m.d.comb += progress.admits.eq(swept | reader.recycle)
        with m.If(progress.admits):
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
        row_to_write, written = delayed(m, address[bits:]), delayed(m, word)
        phase, row = reader.address[:bits], reader.address[bits:]
        for number in range(capacity.run_words):
            m.submodules[f"part{number}"] = part = SpikeRam(capacity)
            wraps = phase.matches(*range(number + 1, capacity.run_words))
            its_row = Mux(wraps, row + 1, row)[: len(row)]
            m.d.comb += [
                part.write.en.eq(
                    delayed(m, everywhere | writing & (address[:bits] == number), init=0)
                ),
                part.write.addr.eq(row_to_write),
                part.write.data.eq(written),
                part.enable.eq(reader.enable),
                part.row.eq(delayed(m, its_row, capacity.read_cycles - 2, enable=reader.enable)),
                reader.words[number].eq(part.word),
            ]


class SpikeRam(wiring.Component):
    """One part of spike memory. ``word`` follows ``row`` by two cycles with ``enable``.

    The rows of narrow layers have no ``spared_time_bits``, and read those bits as zeros. In SPRAM,
    ``enable`` must be low while a row is written.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity, bits = capacity, capacity.banks * capacity.time_bits
        super().__init__(
            {
                "write": In(row_write(bits, capacity.spike_ram_rows)),
                "row": In(range(capacity.spike_ram_rows)),
                "enable": In(1),
                "word": Out(data.ArrayLayout(capacity.time_bits, capacity.banks)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, enable = Module(), self._capacity, self.enable
        kept_size, spared_size = capacity.spike_memories
        kept, in_spram = kept_size.bits // capacity.banks, bool(capacity.spike_spram)
        written = self.word.shape()(self.write.data)

        m.submodules.memory = memory = ram(*kept_size, "huge" if in_spram else "block")
        write, read = memory.write_port(), memory.read_port()
        m.d.comb += [write.en.eq(self.write.en), write.data.eq(Cat(t[:kept] for t in written))]
        set_rows(m, write, self.write.addr, read, self.row, single_port=in_spram)
        answer = read.data
        if in_spram:  # SPRAM cannot hold its answer while gather pauses.
            held = Signal.like(answer, reset_less=True)
            answer = Mux(delayed(m, enable), read.data, held)
            m.d.sync += held.eq(answer)
        else:
            m.d.comb += read.en.eq(enable)
        parts = [delayed(m, answer, enable=enable)]

        if spared_size.bits:
            m.submodules.spared_bits = memory = ram(*spared_size)
            write, read = memory.write_port(), memory.read_port()
            set_rows(m, write, self.write.addr, read, self.row, single_port=False)
            m.d.comb += [
                write.en.eq(self.write.en & is_below(self.write.addr, spared_size.rows)),
                write.data.eq(Cat(time[kept:] for time in written)),
                read.en.eq(enable),
            ]
            is_wide = delayed(m, is_below(self.row, spared_size.rows), 2, enable=enable)
            parts.append(Mux(is_wide, delayed(m, read.data, enable=enable), 0))
        m.d.comb += self.word.eq(interleaved(parts, capacity.banks))
        return m
