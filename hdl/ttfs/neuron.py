"""One neuron's second phase. Its spike time is calculated, and not found tick by tick."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.widths import address_bits


class Pool(wiring.Component):
    """A max-pool: keeps the greatest charge, which fires earliest, and gives it a cycle later.

    ``first`` comes a cycle before a pool's first tap. Taps that are not ``present`` are ignored. If
    no tap is present, the kept charge is negative, so that it does not fire.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._compares = capacity.pool_taps > 1
        charge, slope = signed(capacity.charge_bits), capacity.neuron_fields["slope"]
        super().__init__(
            {
                "first": In(1),
                "present": In(1),
                "charge": In(charge),
                "slope": In(slope),
                "kept_charge": Out(charge),
                "kept_slope": Out(slope),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        slope, any_yet = Signal.like(self.slope, reset_less=True), Signal(reset_less=True)
        rivals = Signal(int(self._compares), reset_less=True)
        kept = self.present | rivals.any()
        m.d.sync += [any_yet.eq(kept), rivals.eq(kept & ~self.first)]

        # This feedback path limits an iCE40's clock. The best charge is held inverted, so that it
        # feeds the comparison's carry chain directly. AND and OR gates select the next value,
        # because synthesis would turn a Mux into the register's enable, which is slow.
        inverse = Signal.like(self.charge, reset_less=True)
        stays = (rivals.any() & (self.charge + inverse)[-1]).replicate(len(inverse))
        with m.If(self.present):
            m.d.sync += [inverse.eq(inverse & stays | ~self.charge & ~stays), slope.eq(self.slope)]
        best = ~inverse
        m.d.comb += [
            self.kept_charge.eq(Cat(best[:-1], best[-1] | ~any_yet)),
            self.kept_slope.eq(slope),
        ]
        return m


class Ramp(wiring.Component):
    """Divides to find a spike time: ⌊charge / slope⌋, clamped to the window, at one bit a cycle.

    ``time`` follows ``charge`` and ``slope`` by ``time_bits`` cycles, and ``window`` by none.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        super().__init__(
            {
                "charge": In(signed(capacity.charge_bits)),
                "slope": In(capacity.neuron_fields["slope"]),
                "window": In(capacity.time_bits),
                "time": Out(capacity.time_bits),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        bits, width = len(self.time), len(self.slope)
        slope, digits = self.slope, self.charge[:bits]
        remainder = self.charge[bits : bits + width]
        early = self.charge[bits + width : -1].any() | (remainder >= slope)
        quotient = Cat()
        for _ in range(bits):
            dividend = Cat(digits[-1], remainder)
            reduced = dividend - slope
            fits = ~reduced[-1]
            remainder = delayed(m, Mux(fits, reduced, dividend)[:width])
            quotient = delayed(m, Cat(fits, quotient))
            slope, digits = delayed(m, slope), delayed(m, digits[:-1])

        silent, early = delayed(m, self.charge[-1], bits), delayed(m, early, bits)
        clamped = Mux(early | (quotient > self.window), self.window, quotient)
        m.d.comb += self.time.eq(Mux(silent, 0, clamped))
        return m


class Merge(wiring.Component):
    """A max-pool across tiles: remembers a spike time for each group of the tile before.

    ``step`` numbers the group. It, ``valid`` and ``merge`` come a cycle before ``time``. A cycle
    after ``time``, ``earliest`` is that time, or with ``merge`` the earlier of the two spikes.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        super().__init__(
            {
                "valid": In(1),
                "step": In(address_bits(capacity.groups)),
                "merge": In(1),
                "time": In(capacity.time_bits),
                "earliest": Out(capacity.time_bits),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.memory = memory = ram(len(self.time), 1 << len(self.step), "distributed")
        write, read = memory.write_port(), memory.read_port()
        rival = delayed(m, Mux(delayed(m, self.merge), read.data, 0))
        time = delayed(m, self.time)
        m.d.comb += [
            read.addr.eq(self.step),
            self.earliest.eq(Mux(rival > time, rival, time)),
            write.addr.eq(delayed(m, self.step, 2)),
            write.data.eq(self.earliest),
            write.en.eq(delayed(m, self.valid, 2, init=0)),
        ]
        return m
