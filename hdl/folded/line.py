"""The delay line and its taps."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded.sequencer import steps
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.capacity import FoldedCapacity, Memory
from spikefold.program.widths import address_bits


class DelayLine(wiring.Component):
    """Remembers the neuron's states, and gives each lane the one that is its tap's delay old.

    The line is a ring with a copy for each lane, since a RAM has one read port. ``values`` come
    ``operand_latency`` after the step, and are zero for a step without taps. ``rewind`` starts
    time anew.

    A tap with no modulation may read any row. So that a simulator finds none undefined, a reset
    fills the ring with ``state``, which takes a cycle a row; ``wiping`` is high meanwhile.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        state = signed(capacity.state_bits)
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.TAPS])),
                "step": In(steps(capacity)),
                "rewind": In(1),
                "state": In(state),
                "state_valid": In(1),
                "wiping": Out(1, init=1),
                "values": Out(state).array(capacity.lanes),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, step = self._capacity, self.step
        bits = address_bits(capacity.line_rows)
        port, delays = look_up(
            m,
            capacity,
            "taps",
            data.ArrayLayout(bits, capacity.lanes),
            capacity.tap_rows,
            step.row,
            lut_ram=capacity.in_lut_ram(capacity.tap_rows),
        )
        drive(m, port, self.write)

        # Taps read for the slot that is `now`, and the neuron is a pipeline's length behind.
        now, written = Signal(bits), Signal(bits)
        storing = self.state_valid | self.wiping
        with m.If(delayed(m, step.ends_node & step.moving, capacity.block_cycles, init=0)):
            m.d.sync += now.eq(now + 1)
        with m.If(storing):
            m.d.sync += written.eq(written + 1)
        with m.If(written.all()):
            m.d.sync += self.wiping.eq(0)
        with m.If(self.rewind):
            m.d.sync += [now.eq(0), written.eq(0)]

        tapped = delayed(m, step.tap, capacity.operand_latency, init=0)
        for lane in range(capacity.lanes):
            then = delayed(m, (now - delays[lane])[:bits])
            copy, value = look_up(
                m, capacity, f"copy{lane}", self.state.shape(), capacity.line_rows, then
            )
            m.d.comb += [copy.addr.eq(written), copy.data.eq(self.state), copy.en.eq(storing)]
            m.d.comb += self.values[lane].eq(Mux(tapped, value, 0))
        return m
