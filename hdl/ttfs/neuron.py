"""One neuron's second phase. Its spike time is calculated, and not found tick by tick."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.widths import address_bits


class Pool(wiring.Component):
    """A max-pool: keeps the greatest charge, which fires earliest, and gives it a cycle later.

    ``last`` comes with a pool's last tap. Taps that are not ``present`` are ignored. If
    no tap is present, the kept charge is negative, so that it does not fire.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._compares = capacity.pool_taps > 1
        charge, slope = signed(capacity.charge_bits), capacity.neuron_fields["slope"]
        super().__init__(
            {
                "last": In(1),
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
        rivals = Signal(int(self._compares))
        kept = self.present | rivals.any()
        m.d.sync += [any_yet.eq(kept), rivals.eq(kept & ~self.last)]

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
        start = Stage(m, "division").put(slope=self.slope, silent=self.charge[-1])
        remainder = self.charge[bits : bits + width]
        start.put(early=self.charge[bits + width : -1].any() | (remainder >= self.slope))
        # Long division: the charge's low bits leave the top of `digits` as the quotient's come in.
        stage, digits = start, self.charge[:bits]
        for _ in range(bits):
            dividend = Cat(digits[-1], remainder)
            reduced = dividend - stage.slope
            fits = ~reduced[-1]
            remainder = delayed(m, Mux(fits, reduced, dividend)[:width])
            stage, digits = stage.after(1), delayed(m, Cat(fits, digits[:-1]))

        clamped = Mux(stage.early | (digits > self.window), self.window, digits)
        m.d.comb += self.time.eq(Mux(stage.silent, 0, clamped))
        return m


class Merge(wiring.Component):
    """A max-pool across tiles: remembers a spike time for each group of the tile before.

    ``group``, ``valid`` and ``merge`` come a cycle before ``time``. A cycle after ``time``,
    ``earliest`` is that time, or with ``merge`` the earlier of the two spikes.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        super().__init__(
            {
                "valid": In(1),
                "group": In(address_bits(capacity.groups)),
                "merge": In(1),
                "time": In(capacity.time_bits),
                "earliest": Out(capacity.time_bits),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.memory = memory = ram(len(self.time), 1 << len(self.group), "distributed")
        write, read = memory.write_port(), memory.read_port()
        asked = Stage(m, "merging").put(group=self.group, merge=self.merge)
        answered = asked.put_flags(valid=self.valid).after(1)
        merged = answered.put(time=self.time, rival=Mux(answered.merge, read.data, 0)).after(1)
        m.d.comb += [
            read.addr.eq(asked.group),
            self.earliest.eq(Mux(merged.rival > merged.time, merged.rival, merged.time)),
            write.addr.eq(merged.group),
            write.data.eq(self.earliest),
            write.en.eq(merged.valid),
        ]
        return m
