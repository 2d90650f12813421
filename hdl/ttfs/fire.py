"""The neurons' second phase, solved instead of simulated."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.shape import Memory, Shape


class Ramp(wiring.Component):
    """When a neuron fires: ⌊charge / slope⌋, clamped to the window, at a bit a cycle.

    ``time`` follows ``charge`` and ``slope`` by ``time_bits`` cycles, and ``window`` at once.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(
            {
                "charge": In(signed(shape.charge_bits)),
                "slope": In(shape.neuron_fields["slope"]),
                "window": In(shape.time_bits),
                "time": Out(shape.time_bits),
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


class Fire(wiring.Component):
    """Adds the biases to a tile's potentials and finds their spike times, ``banks`` a cycle.

    Charges show three cycles after ``drain.start``, and spike times ``time_bits + 1`` after that.
    Never stalls. ``release`` comes once the next tile could not overtake this one; for a tile that
    is emitted, the output stage gives it instead.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "write": In(row_write(*shape.memories[Memory.NEURONS])),
                "tiles": In(descriptors(shape.tile_fields)),
                "drain": In(signatures.drain(shape)),
                "spikes": Out(signatures.spikes(shape)),
                "results": Out(signatures.results(shape)),
                "release": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, start = self._shape, self.drain.start
        fields = shape.neuron_fields
        neuron = data.StructLayout({"bias": signed(fields["bias"]), "slope": fields["slope"]})
        m.submodules.neurons = memory = ram(
            data.ArrayLayout(neuron, shape.banks), shape.neuron_rows
        )
        drive(m, memory.write_port(), self.write)
        read = memory.read_port()

        # `tile`, `valid` and `left` describe the group whose row the RAM is answering with.
        tile = Signal(self.tiles.payload.shape(), reset_less=True)
        row = Signal(range(shape.neuron_rows), reset_less=True)
        left = Signal(range(shape.groups), reset_less=True)
        valid, owing = Signal(), Signal()
        m.d.comb += [
            self.tiles.ready.eq(start),
            read.addr.eq(Mux(start, self.tiles.payload.neuron_row, row)),
            self.release.eq(owing & (left < shape.fire_lead + 1)),
        ]
        m.d.sync += [row.eq(read.addr + 1), left.eq(left - 1)]
        with m.If(left == 0):
            m.d.sync += valid.eq(0)
        with m.If(self.release):
            m.d.sync += owing.eq(0)
        with m.If(start):
            m.d.sync += [
                tile.eq(self.tiles.payload),
                left.eq(self.tiles.payload.last_lane >> shape.tree_levels),
                valid.eq(1),
                owing.eq(~self.tiles.payload.emit),
            ]

        neurons = delayed(m, read.data)
        to_time = 2 + shape.time_bits
        window = delayed(m, tile.window, to_time)
        passing = delayed(m, valid & ~tile.emit, to_time, init=0)
        closing = delayed(m, valid & ~tile.emit & tile.close & (left == 0), to_time, init=0)
        index = Signal(shape.index_bits)
        m.d.sync += [self.spikes.close.eq(closing), index.eq(Mux(closing, 0, index + passing))]
        passed_index = delayed(m, index)

        # A program emits one layer, so these hold still until the output stage has taken them.
        m.d.comb += [
            self.results.last_lane.eq(tile.last_lane),
            self.results.spiking.eq(tile.spiking),
            self.results.last.eq(tile.last),
            self.results.valid.eq(
                delayed(m, valid & tile.emit & ~tile.spiking, 2, init=0)
                | delayed(m, valid & tile.emit & tile.spiking, to_time + 1, init=0)
            ),
        ]
        for bank in range(shape.banks):
            m.submodules[f"ramp{bank}"] = ramp = Ramp(shape)
            charge = delayed(m, self.drain.potentials[bank] + neurons[bank].bias)
            low_bits = Mux(tile.spiking, delayed(m, ramp.time), charge[: shape.time_bits])
            m.d.comb += [
                ramp.charge.eq(charge),
                ramp.slope.eq(delayed(m, neurons[bank].slope)),
                ramp.window.eq(window),
                self.spikes.indices[bank].eq(passed_index),
                self.results.values[bank].eq(Cat(low_bits, charge[shape.time_bits :])),
            ]
            m.d.sync += self.spikes.times[bank].eq(Mux(passing, ramp.time, 0))
        return m
