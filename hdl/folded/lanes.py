"""The multipliers, and the sums of their products."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.program.folded.capacity import FoldedCapacity


class Lanes(wiring.Component):
    """Each lane adds up weight · value, where the value is its tap's or the shared input ``code``.

    One of those two must be zero. The operands come ``operand_latency`` after their operation, and
    a node's sum leaves ``sum_latency`` after its last operands. In the first layer, each lane sums
    for a node of its own, and the lanes give up their sums in turn. In later layers, a node's sum
    is that of all the lanes. A lane starts again from zero after giving its sum, and in ``flush``.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "operation": In(signatures.operations(capacity)),
                "weights": In(data.ArrayLayout(signed(capacity.weight_bits), capacity.lanes)),
                # As one vector, a change in any lane would wake all the lanes in a simulator.
                "values": In(signed(capacity.state_bits)).array(capacity.lanes),
                "code": In(capacity.time_bits),
                "flush": In(1),
                "sums": Out(signatures.sums(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, operation, bits = self._capacity, self.operation, self._capacity.sum_bits
        issued = Stage(m, "flags").put_flags(valid=operation.ends_node, last=operation.ends_layer)
        # On a large chip, a multiplier may be far from its RAMs, so its operands get some cycles.
        multiplied = issued.after(capacity.operand_latency + capacity.block_cycles + 2)
        turn = Signal(capacity.lanes, init=1)
        with m.If(multiplied.valid):
            m.d.sync += turn.eq(turn.rotate_left(1))

        sums = []
        for lane in range(capacity.lanes):
            weight = delayed(m, self.weights[lane], capacity.block_cycles)
            value = (self.values[lane].as_unsigned() | self.code).as_signed()
            product = delayed(m, weight * delayed(m, value, capacity.block_cycles))
            # The reset keeps this second register out of the iCE40's multiplier block. Yosys 0.71
            # loses the product if it packs both registers there.
            product = delayed(m, product, init=0 if capacity.block_cycles == 1 else None)
            ends = multiplied.valid & (turn[lane] | ~operation.first_layer)
            giving = delayed(m, ends | self.flush)
            running = Signal(signed(bits), reset_less=True, name=f"sum{lane}")
            m.d.sync += running.eq(Mux(giving, product, running + product))
            sums.append(running if capacity.lanes == 1 else delayed(m, Mux(giving, running, 0)))

        summed = multiplied.after(1 if capacity.lanes == 1 else 2)
        while len(sums) > 1:
            pairs = [sums[first : first + 2] for first in range(0, len(sums), 2)]
            sums = [delayed(m, sum(pair[1:], pair[0])[:bits]) for pair in pairs]
            summed = summed.after()
        m.d.comb += [
            self.sums.due.eq(issued.after(summed.cycle - capacity.block_cycles).valid),
            self.sums.valid.eq(summed.valid),
            self.sums.last.eq(summed.last),
            self.sums.total.eq(sums[0]),
        ]
        return m
