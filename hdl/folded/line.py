"""The delay line and its taps."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.program.folded.capacity import FoldedCapacity, Memory
from spikefold.program.widths import address_bits


class DelayLine(wiring.Component):
    """Remembers the neuron's states, and gives each lane the state from its tap's delay ago.

    The line is a ring with a copy for each lane, since a RAM has one read port. ``values`` come
    ``operand_latency`` after their operation, and are zero unless it is a ``tap``. ``rewind``
    goes back to the first slot, for a new sample.

    A tap whose weight is zero may read any row. So that a simulator finds no row undefined, a reset
    fills the ring with the neuron's state, one row in each cycle. ``wiping`` is high meanwhile.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.TAPS])),
                "operation": In(signatures.operations(capacity)),
                "states": In(signatures.states(capacity)),
                "rewind": In(1),
                "wiping": Out(1, init=1),
                "values": Out(signed(capacity.state_bits)).array(capacity.lanes),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, operation, state = self._capacity, self.operation, self.states.value
        bits, rows = address_bits(capacity.line_rows), capacity.tap_rows
        layout = data.ArrayLayout(bits, capacity.lanes)
        port, delays = look_up(m, capacity, "taps", layout, rows, operation.row, may_use_luts=True)
        drive(m, port, self.write)
        issued = Stage(m, "flags")
        issued.put_flags(tap=operation.tap, moves=operation.ends_node & operation.moving)

        # The taps count back from the slot `now`. The neuron writes a pipeline's length behind it.
        now, written = Signal(bits), Signal(bits)
        storing = self.states.valid | self.wiping
        with m.If(issued.after(capacity.block_cycles).moves):
            m.d.sync += now.eq(now + 1)
        with m.If(storing):
            m.d.sync += written.eq(written + 1)
        with m.If(written.all()):
            m.d.sync += self.wiping.eq(0)
        with m.If(self.rewind):
            m.d.sync += [now.eq(0), written.eq(0)]

        fetched = issued.after(capacity.operand_latency)
        for lane in range(capacity.lanes):
            then = delayed(m, (now - delays[lane])[:bits])
            copy, old = look_up(m, capacity, f"copy{lane}", state.shape(), capacity.line_rows, then)
            m.d.comb += [copy.addr.eq(written), copy.data.eq(state), copy.en.eq(storing)]
            m.d.comb += self.values[lane].eq(Mux(fetched.tap, old, 0))
        return m
