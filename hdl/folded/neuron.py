"""The one neuron: its drive, its nonlinearity and its leaky state."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import delayed
from spikefold.network.folded import DECAY_SHIFT, GAIN_SHIFT, TABLE_ROWS, TABLE_SHIFT
from spikefold.program.folded.capacity import FoldedCapacity, Memory
from spikefold.program.widths import address_bits


class Scaler(wiring.Component):
    """Applies each node's gain and bias, taking the nodes in order from a reset.

    ``due`` comes ``block_cycles`` before each ``total``, and ``drive`` comes ``drive_latency``
    after it.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.NODES])),
                "due": In(1),
                "total": In(signed(capacity.sum_bits)),
                "drive": Out(signed(capacity.drive_bits)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, cycles = self._capacity, self._capacity.block_cycles
        row = Signal(range(capacity.node_rows))
        with m.If(self.due):
            m.d.sync += row.eq(row + 1)
        layout = data.StructLayout(capacity.node_fields)
        port, node = look_up(m, capacity, "nodes", layout, capacity.node_rows, row)
        drive(m, port, self.write)

        # Two halves, each of which fits one multiplier with its own registers and adder. Yosys
        # leaves a register outside if any of its bits is spare.
        low = delayed(m, self.total[:GAIN_SHIFT])
        high = delayed(m, self.total[GAIN_SHIFT:].as_signed())
        gain, bias = delayed(m, node.gain), delayed(m, node.bias.as_signed(), cycles)
        fraction = delayed(m, delayed(m, low * gain)[GAIN_SHIFT:], cycles - 1)
        whole = delayed(m, (delayed(m, high * gain, cycles - 1) + bias)[: capacity.drive_bits])
        m.d.comb += self.drive.eq(delayed(m, (whole + fraction)[: capacity.drive_bits]))
        return m


class Neuron(wiring.Component):
    """state ← decay · state + table[drive], at most every other cycle. A reset brings it to rest.

    The table has two pages, since the first layer's includes the squashing of its drive. The new
    state shows, with ``state_valid``, ``2 + block_cycles`` after its drive.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write_table": In(row_write(*capacity.memories[Memory.TABLE])),
                "write_decay": In(row_write(*capacity.memories[Memory.DECAY])),
                "drive": In(signed(capacity.drive_bits)),
                "valid": In(1),
                "first_layer": In(1),
                "state": Out(signed(capacity.state_bits)),
                "state_valid": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity = self._capacity
        top = TABLE_SHIFT + address_bits(TABLE_ROWS)
        below, above = self.drive[-1], self.drive[top:-1].any()
        index = Mux(below, 0, Mux(above, TABLE_ROWS - 1, self.drive[TABLE_SHIFT:top]))
        row = delayed(m, Cat(index, ~self.first_layer))
        port, added = look_up(m, capacity, "table", self.state.shape(), 2 * TABLE_ROWS, row)
        drive(m, port, self.write_table)

        decay = Signal(DECAY_SHIFT, reset_less=True)
        with m.If(self.write_decay.en):
            m.d.sync += decay.eq(self.write_decay.data)
        kept = delayed(m, self.state * decay) >> DECAY_SHIFT
        stepping = delayed(m, self.valid, 1 + capacity.block_cycles, init=0)
        m.d.sync += self.state_valid.eq(stepping)
        with m.If(stepping):
            m.d.sync += self.state.eq(kept + added)
        return m
