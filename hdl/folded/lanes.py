"""The multipliers, and the sums of their products."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.capacity import FoldedCapacity


class Lanes(wiring.Component):
    """Each lane adds up weight · value, where the value is its tap's or the shared input ``code``.

    One of the two must be zero. ``sum_latency`` after ``ends_node``, ``total`` holds the sum over
    all lanes; or, in the ``first_layer``, that of the next lane in turn. A lane that has given its
    sum starts again from zero, and so do all of them during ``flush``.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "weights": In(data.ArrayLayout(signed(capacity.weight_bits), capacity.lanes)),
                # Apart: as one vector, each lane's change would wake all lanes in a simulator.
                "values": In(signed(capacity.state_bits)).array(capacity.lanes),
                "code": In(capacity.time_bits),
                "ends_node": In(1),
                "first_layer": In(1),
                "flush": In(1),
                "total": Out(signed(capacity.sum_bits)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, bits = self._capacity, self._capacity.sum_bits
        way = capacity.block_cycles  # On a large chip, a multiplier may be far from its RAMs.
        ending = delayed(m, self.ends_node, way + 2, init=0)
        turn = Signal(capacity.lanes, init=1)
        with m.If(ending):
            m.d.sync += turn.eq(turn.rotate_left(1))

        sums = []
        for lane in range(capacity.lanes):
            value = (self.values[lane].as_unsigned() | self.code).as_signed()
            product = delayed(m, delayed(m, self.weights[lane], way) * delayed(m, value, way))
            # nextpnr does not time the iCE40 multiplier's last adder, so no logic may follow it.
            # The reset keeps this register out of it: packed by Yosys 0.71, it loses the product.
            product = delayed(m, product, init=0 if capacity.block_cycles == 1 else None)
            given = delayed(m, ending & (turn[lane] | ~self.first_layer) | self.flush)
            running = Signal(signed(bits), reset_less=True, name=f"sum{lane}")
            m.d.sync += running.eq(Mux(given, product, running + product))
            sums.append(running if capacity.lanes == 1 else delayed(m, Mux(given, running, 0)))
        while len(sums) > 1:
            pairs = [sums[first : first + 2] for first in range(0, len(sums), 2)]
            sums = [delayed(m, sum(pair[1:], pair[0])[:bits]) for pair in pairs]
        m.d.comb += self.total.eq(sums[0])
        return m
