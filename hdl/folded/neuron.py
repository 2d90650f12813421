"""The one neuron: its drive, its nonlinearity and its leaky state."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.network.folded import DECAY_SHIFT, GAIN_SHIFT, TABLE_ROWS, TABLE_SHIFT
from spikefold.program.folded.capacity import FoldedCapacity, Memory
from spikefold.program.widths import address_bits


class Scaler(wiring.Component):
    """Turns each node's sum into its drive, ``drive_latency`` later, by the node's gain and bias.

    The nodes must come in order, starting from a reset.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.NODES])),
                "sums": In(signatures.sums(capacity)),
                "drives": Out(signatures.drives(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, sums, bits = self._capacity, self.sums, self._capacity.drive_bits
        row = Signal(range(capacity.node_rows))
        with m.If(sums.due):
            m.d.sync += row.eq(row + 1)
        layout = data.StructLayout(capacity.node_fields)
        port, node = look_up(m, capacity, "nodes", layout, capacity.node_rows, row)
        drive(m, port, self.write)

        # The sum is cut in two, so that each half fits one multiplier block, with its registers.
        summed = Stage(m, "pipeline").put_flags(valid=sums.valid, last=sums.last)
        summed.put(low=sums.total[:GAIN_SHIFT], high=sums.total[GAIN_SHIFT:].as_signed())
        held = summed.put(gain=node.gain, bias=node.bias.as_signed()).after()
        held.put(low_product=held.low * held.gain, high_product=held.high * held.gain)
        held.after().put(fraction=held.after().low_product[GAIN_SHIFT:])
        scaled = summed.after(capacity.block_cycles)
        biased = scaled.put(whole=(scaled.high_product + scaled.bias)[:bits]).after()
        done = biased.put(drive=(biased.whole + biased.fraction)[:bits]).after()
        m.d.comb += [
            self.drives.value.eq(done.drive),
            self.drives.valid.eq(done.valid),
            self.drives.last.eq(done.last),
        ]
        return m


class Neuron(wiring.Component):
    """state ← decay · state + table[drive], for each hidden node. A reset sets the state to zero.

    Drives may come at most every other cycle, and the new state shows ``2 + block_cycles`` later.
    The table has two pages, because the first layer's page also squashes the drive.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write_table": In(row_write(*capacity.memories[Memory.TABLE])),
                "write_decay": In(row_write(*capacity.memories[Memory.DECAY])),
                "operation": In(signatures.operations(capacity)),
                "drives": In(signatures.drives(capacity)),
                "states": Out(signatures.states(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, value, state = self._capacity, self.drives.value, self.states.value
        top = TABLE_SHIFT + address_bits(TABLE_ROWS)
        below, above = value[-1], value[top:-1].any()
        index = Mux(below, 0, Mux(above, TABLE_ROWS - 1, value[TABLE_SHIFT:top]))
        driven = Stage(m, "pipeline").put_flags(valid=self.drives.valid & ~self.operation.emit)
        clamped = driven.put(row=Cat(index, ~self.operation.first_layer)).after()
        port, added = look_up(m, capacity, "table", state.shape(), 2 * TABLE_ROWS, clamped.row)
        looked_up = clamped.after(capacity.block_cycles)
        drive(m, port, self.write_table)

        decay = Signal(DECAY_SHIFT, reset_less=True)
        with m.If(self.write_decay.en):
            m.d.sync += decay.eq(self.write_decay.data)
        kept = delayed(m, state * decay) >> DECAY_SHIFT
        with m.If(looked_up.valid):
            m.d.sync += state.eq(kept + added)
        m.d.comb += self.states.valid.eq(looked_up.after().valid)
        return m
