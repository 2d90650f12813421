"""The memory of weights, and the list of inputs that picks rows from it."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.program.folded.capacity import FoldedCapacity, Memory


class InputList(wiring.Component):
    """Passes on a sample's entries as they arrive, and stores them to replay for each later tile.

    ``gap`` is the number of rows by which to move on in the weights: an entry's gap, 1 for a row of
    taps, or else 0. It comes ``block_cycles`` after the operation, or at once for an arrival.
    ``code`` comes together with the weights that the gap selects.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "arrivals": In(signatures.entries(capacity)),
                "operation": In(signatures.operations(capacity)),
                "gap": Out(capacity.entry_fields["gap"]),
                "code": Out(capacity.time_bits),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, operation, new = self._capacity, self.operation, self.arrivals
        row = operation.row
        write, kept = look_up(m, capacity, "entries", new.entry.shape(), capacity.inputs, row)
        m.d.comb += [write.addr.eq(row), write.data.eq(new.entry), write.en.eq(new.valid)]

        issued = Stage(m, "flags").put_flags(replay=operation.replay, tap=operation.tap)
        looked_up, code = issued.after(capacity.block_cycles), Signal(capacity.time_bits)
        with m.If(new.valid):
            m.d.comb += [self.gap.eq(new.entry.gap), code.eq(new.entry.code)]
        with m.Elif(looked_up.replay):
            m.d.comb += [self.gap.eq(kept.gap), code.eq(kept.code)]
        with m.Else():
            m.d.comb += self.gap.eq(looked_up.tap)
        looked_up.put(code=code)
        m.d.comb += self.code.eq(issued.after(capacity.operand_latency).code)
        return m


class Weights(wiring.Component):
    """Rows of weights, read in order from row 0 after a reset.

    The row that a ``gap`` moves to shows ``1 + block_cycles`` later.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.WEIGHTS])),
                "gap": In(capacity.entry_fields["gap"]),
                "weights": Out(data.ArrayLayout(signed(capacity.weight_bits), capacity.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, load = self._capacity, self.write
        row = Signal(range(capacity.weight_rows))
        m.d.sync += row.eq(row + self.gap)
        word_starts = capacity.rows_per_word.bit_length() - 1
        word_bits = capacity.section_rows.bit_length() - 1
        section_starts = word_starts + word_bits
        word = row[word_starts:section_starts]
        if capacity.spram:
            word = Mux(load.en, load.addr[:word_bits], word)

        # Each section is one RAM deep, so that no multiplexer comes between a RAM and its register.
        words = []
        for section in range(capacity.sections):
            memory = ram(
                len(load.data), capacity.section_rows, "huge" if capacity.spram else "block"
            )
            m.submodules[f"section{section}"] = memory
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [
                write.addr.eq(read.addr if capacity.spram else load.addr),
                write.data.eq(load.data),
                write.en.eq(load.en & (load.addr[word_bits:] == section)),
                read.addr.eq(word),
            ]
            if capacity.spram:
                m.d.comb += read.en.eq(~write.en)
            words.append(delayed(m, read.data, capacity.block_cycles - 1))
        choice = delayed(m, Cat(row[:word_starts], row[section_starts:]), capacity.block_cycles)
        m.d.comb += self.weights.eq(Cat(words).word_select(choice, len(self.weights.as_value())))
        return m
