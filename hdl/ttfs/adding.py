"""Lanes that only add. They take the spikes in the order of their ticks."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import Stage, delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.shifter import shifted
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.parameters import DIGIT_BITS
from spikefold.program.ttfs.products import WEIGHT_CYCLES

_CHAIN_BITS = 20  # The longest carry chain that lanes share.


class AdderTrees(wiring.Component):
    """Sums one weight from every bank for each lane, in ``tree_levels`` cycles.

    On an ECP5, each carry chain costs two LUTs beyond its bits, so several lanes share one chain.
    That needs sums that never carry into the next lane, which is why weights are stored unsigned,
    in offset binary. Synthesis would cut a shared chain at the constant zeros between the lanes, so
    ``idle`` takes their place. It is low whenever the sums are used.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        total = signed(capacity.weight_bits + capacity.tree_levels)
        super().__init__(
            {
                "rows": In(data.ArrayLayout(capacity.weight_bits, capacity.lanes)).array(
                    capacity.banks
                ),
                "idle": In(1),
                "sums": Out(data.ArrayLayout(total, capacity.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        rows: list[list[Value]] = [list(row) for row in self.rows]
        idle = self.idle
        while len(rows) > 1:
            rows = [self._add(m, a, b, idle) for a, b in zip(rows[::2], rows[1::2], strict=True)]
            idle = delayed(m, idle)
        m.d.comb += self.sums.eq(Cat(Cat(total[:-1], ~total[-1]) for total in rows[0]))
        return m

    @staticmethod
    def _add(m: Module, left: list[Value], right: list[Value], zero: Value) -> list[Value]:
        width = len(left[0]) + 1
        shared = _CHAIN_BITS // width
        sums: list[Value] = []
        for first in range(0, len(left), shared):
            a = Cat(Cat(weight, zero) for weight in left[first : first + shared])
            b = Cat(Cat(weight, 0) for weight in right[first : first + shared])
            chain = delayed(m, (a + b)[:-1])
            sums += [chain[low : low + width] for low in range(0, len(chain), width)]
        return sums


class Lane(wiring.Component):
    """One neuron's first phase: the slope sums weights, and the potential sums slopes.

    ``clear`` comes with a ``weight``, and ``tick`` and ``scaled`` a cycle after it. If the core can
    shift weights, ``weight`` and ``shift`` come one cycle earlier still. ``taken`` clears the
    potential. With gated adders that comes with the last tick, and ``potential`` includes that
    tick. Otherwise it comes a cycle later, and ``clear`` drops its own cycle's weight.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "weight": In(signed(capacity.weight_bits + capacity.tree_levels)),
                "shift": In(capacity.play_fields["shift"]),
                **{flag: In(1) for flag in ("clear", "tick", "scaled", "taken")},
                "potential": Out(signed(capacity.potential_bits)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity = self._capacity
        slope = Signal(signed(capacity.lane_slope_bits), reset_less=True)
        potential = Signal(signed(capacity.potential_bits), reset_less=True)
        weight = self.weight
        if capacity.shifts:
            weight = delayed(m, shifted(weight, self.shift))
        places = DIGIT_BITS if len(capacity.digit_bits) > 1 else int(capacity.folds_ticks)
        risen = potential + Mux(self.scaled, slope << places, slope)
        m.d.sync += potential.eq(Mux(self.taken, 0, Mux(self.tick, risen, potential)))
        if capacity.gated_adders:
            m.d.sync += slope.eq(Mux(self.clear, 0, slope) + weight)
            m.d.comb += self.potential.eq(risen)
        else:
            m.d.sync += slope.eq(Mux(self.clear, 0, slope + weight))
            m.d.comb += self.potential.eq(potential)
        return m


class AddingLanes(wiring.Component):
    """The adder trees and the lanes behind them.

    Its members are those of :func:`spikefold.hdl.ttfs.signatures.lanes`.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(signatures.lanes(capacity))

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, step = self._capacity, self.step
        m.submodules.trees = trees = AdderTrees(capacity)
        m.d.comb += [ours.eq(row) for ours, row in zip(trees.rows, self.rows, strict=True)]

        stepped = Stage(m, "steps").put(shift=step.shift, scaled=step.coarse | step.doubled.any())
        stepped.put(idle=step.idle, opens=step.opens).put_flags(tick=step.tick)
        read = stepped.after(WEIGHT_CYCLES)
        summed = read.after(capacity.tree_levels)
        weighed = summed.after(capacity.shifts)
        sloped = weighed.after(1)
        assert sloped.cycle + 1 - capacity.gated_adders == capacity.sum_cycles + 2

        m.d.comb += trees.idle.eq(read.idle)
        for number in range(capacity.lanes):
            m.submodules[f"lane{number}"] = lane = Lane(capacity)
            m.d.comb += [
                lane.weight.eq(trees.sums[number]),
                lane.shift.eq(summed.shift),
                lane.clear.eq(weighed.opens if capacity.gated_adders else weighed.idle),
                lane.tick.eq(sloped.tick),
                lane.scaled.eq(sloped.scaled),
                lane.taken.eq(self.taken),
                self.potentials[number].eq(lane.potential),
            ]
        return m
