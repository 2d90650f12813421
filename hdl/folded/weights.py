"""The weights and modulations, and the list of inputs that picks among them."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded.intake import entries
from spikefold.hdl.folded.sequencer import steps
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.shape import Memory, Shape


class InputList(wiring.Component):
    """Keeps a sample's entries, and plays them as they arrive and again for each later tile.

    ``gap`` is the rows of weights to move on by: 1 for a step of taps, and 0 for no step. It comes
    ``block_cycles`` after the step, and ``code`` comes with the weights. A new entry is played
    without that first wait.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "arrivals": In(entries(shape)),
                "step": In(steps(shape)),
                "gap": Out(shape.entry_fields["gap"]),
                "code": Out(shape.time_bits),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, step, new = self._shape, self.step, self.arrivals
        write, kept = look_up(m, shape, "entries", new.entry.shape(), shape.inputs, step.row)
        m.d.comb += [write.addr.eq(step.row), write.data.eq(new.entry), write.en.eq(new.valid)]

        code = Signal(shape.time_bits)
        replay, tap = (delayed(m, s, shape.block_cycles, init=0) for s in (step.replay, step.tap))
        with m.If(new.valid):
            m.d.comb += [self.gap.eq(new.entry.gap), code.eq(new.entry.code)]
        with m.Elif(replay):
            m.d.comb += [self.gap.eq(kept.gap), code.eq(kept.code)]
        with m.Else():
            m.d.comb += self.gap.eq(tap)
        m.d.comb += self.code.eq(delayed(m, code, 1 + shape.block_cycles))
        return m


class Weights(wiring.Component):
    """Rows of weights, read in order from row 0 after a reset.

    The row that a ``gap`` moves to shows ``1 + block_cycles`` later.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "write": In(row_write(*shape.memories[Memory.WEIGHTS])),
                "gap": In(shape.entry_fields["gap"]),
                "weights": Out(data.ArrayLayout(signed(shape.weight_bits), shape.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, load = self._shape, self.write
        row = Signal(range(shape.weight_rows))
        m.d.sync += row.eq(row + self.gap)
        word_starts = shape.rows_per_word.bit_length() - 1
        word_bits = shape.section_rows.bit_length() - 1
        section_starts = word_starts + word_bits
        word = row[word_starts:section_starts]
        if shape.spram:
            word = Mux(load.en, load.addr[:word_bits], word)

        # The sections are chosen among here, so that no logic comes between a RAM and its register.
        words = []
        for section in range(shape.sections):
            memory = ram(len(load.data), shape.section_rows, "huge" if shape.spram else "block")
            m.submodules[f"section{section}"] = memory
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [
                write.addr.eq(read.addr if shape.spram else load.addr),
                write.data.eq(load.data),
                write.en.eq(load.en & (load.addr[word_bits:] == section)),
                read.addr.eq(word),
            ]
            if shape.spram:
                m.d.comb += read.en.eq(~write.en)
            words.append(delayed(m, read.data, shape.block_cycles - 1))
        choice = delayed(m, Cat(row[:word_starts], row[section_starts:]), shape.block_cycles)
        m.d.comb += self.weights.eq(Cat(words).word_select(choice, len(self.weights.as_value())))
        return m
