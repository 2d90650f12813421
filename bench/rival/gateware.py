"""The rival's stages, joined."""

from amaranth import C, Cat, Module, Mux, ResetInserter, Signal, Value, signed
from amaranth.lib import data, wiring

from bench.rival.capacity import BITS, FAN_IN, GROUP, LARGEST, OFFSET, MacCapacity, Memory
from bench.rival.lanes import READ_CYCLES, Lanes, product_cycles
from bench.rival.skipper import Skipper
from spikefold.hdl.counters import Counters
from spikefold.hdl.loader import Loader, drive
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import core_ports
from spikefold.hdl.ttfs.neuron import Ramp
from spikefold.hdl.ttfs.output import Output
from spikefold.hdl.ttfs.sequencer import Sequencer


class Engine(wiring.Component):
    """Runs a chain of dense layers, one tile after another::

        sample ─▶ skippers ─▶ weights ─▶ lanes ─▶ bias, divide ─▶ output
                      ▲                                │
                      └────────────────────────────────┘

    Nothing is sorted, so a layer is multiplied while its inputs are still arriving.
    """

    def __init__(self, capacity: MacCapacity) -> None:
        self._capacity = capacity
        super().__init__(core_ports(capacity.port_bits))

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity = self._capacity
        m.submodules.loader = loader = Loader(
            port_bits=capacity.port_bits, memories=capacity.memories
        )
        m.submodules.counters = counters = Counters()
        wiring.connect(m, wiring.flipped(self.program), loader.program)
        counters.watch(m, self)
        m.d.comb += counters.abandon.eq(loader.busy)

        engine = Module()
        m.submodules.engine = ResetInserter(loader.busy)(engine)
        self._engine(engine, loader)
        return m

    def _engine(self, m: Module, loader: Loader) -> None:
        capacity = self._capacity
        m.submodules.lanes = lanes = Lanes(capacity)
        m.submodules.outlet = output = Output(capacity.ttfs_stages)
        m.submodules.tiles = tiles = Sequencer(
            fields=capacity.tile_fields | {"repeats": 0}, rows=capacity.tile_rows
        )
        wiring.connect(m, loader.write(Memory.TILES), tiles.write)
        wiring.connect(m, output.result, wiring.flipped(self.result))
        tile, ended = tiles.o.payload, Signal(tiles.o.payload.shape(), reset_less=True)

        running, finish, draining, emitting = (Signal() for _ in range(4))
        skippers = [Skipper(capacity) for _ in range(capacity.banks)]
        for bank, skipper in enumerate(skippers):
            m.submodules[f"skipper{bank}"] = skipper
            m.submodules[f"weights{bank}"] = memory = ram(*capacity.memories[Memory.WEIGHTS])
            drive(m, memory.write_port(), loader.write(Memory.WEIGHTS + bank))
            read = memory.read_port()
            m.d.comb += [
                skipper.weight_row.eq(tile.weight_row),
                skipper.running.eq(running),
                skipper.rewind.eq(finish),
                skipper.drop.eq(finish & tile.close),
                read.addr.eq(skipper.row),
                lanes.values[bank].eq(delayed(m, skipper.value)),
                lanes.weights[bank].eq(delayed(m, read.data)),
            ]

        # The lanes are read in place, so the next tile waits until those that it needs are free.
        wait, group = Signal.like(tile.wait), Signal(range(capacity.groups))
        final = draining & (group == ended.last_neuron // GROUP)
        activity = Signal(range(FAN_IN * LARGEST + 1))
        tile_activity = Signal.like(activity, reset_less=True)
        m.d.comb += tiles.o.ready.eq(finish)
        m.d.sync += [
            finish.eq(Cat(skipper.done for skipper in skippers).all() & ~finish & ~draining),
            running.eq(tiles.o.valid & (wait == 0) & ~emitting),
            wait.eq(wait - wait.any()),
            emitting.eq(emitting & ~output.release),
            draining.eq(draining & ~final),
            group.eq(group + 1),
            activity.eq(activity + delayed(m, sum(s.value for s in skippers), init=0)),
        ]
        with m.If(finish):
            m.d.sync += [ended.eq(tile), wait.eq(tile.wait), emitting.eq(tile.emit)]
            m.d.sync += [running.eq(0), draining.eq(1), group.eq(0)]
            m.d.sync += [tile_activity.eq(activity), activity.eq(0)]

        # The cycles from a group's turn to its accumulators, its charges and its activations.
        to_read = product_cycles(capacity) - 1
        to_charge = to_read + READ_CYCLES + 1
        to_time = to_charge + BITS
        m.d.comb += [
            lanes.reading.eq(delayed(m, draining, to_read, init=0)),
            lanes.group.eq(delayed(m, group, to_read)),
        ]

        def flag(value: Value, cycles: int) -> Value:
            return delayed(m, value, cycles, init=0)

        # Every stored weight is OFFSET too large, and the activations' sum says what that added.
        fields = capacity.neuron_fields
        neuron = data.StructLayout(fields | {"bias": signed(fields["bias"])})
        m.submodules.neurons = memory = ram(data.ArrayLayout(neuron, GROUP), capacity.neuron_rows)
        drive(m, memory.write_port(), loader.write(Memory.NEURONS))
        read = memory.read_port()
        steps, wraps = flag(draining, to_charge - 4), flag(final & ended.last, to_charge - 4)
        m.d.sync += read.addr.eq(Mux(wraps, 0, read.addr + steps))
        excess = delayed(m, tile_activity, to_charge - 2) * OFFSET

        results, spiking = output.results, delayed(m, ended.window.any())
        times = Signal(data.ArrayLayout(BITS, GROUP), reset_less=True)
        for number, row in enumerate(delayed(m, read.data)):
            m.submodules[f"ramp{number}"] = ramp = Ramp(capacity.ttfs_stages)
            charge = Signal.like(ramp.charge, reset_less=True)
            m.d.sync += [
                charge.eq(lanes.sums[number] + delayed(m, row.bias - excess)),
                times[number].eq(ramp.time),
            ]
            low_bits = Mux(spiking, times[number], charge[:BITS])
            m.d.comb += [
                ramp.charge.eq(charge),
                ramp.slope.eq(delayed(m, row.slope, 2)),
                ramp.window.eq(delayed(m, ended.window, to_time)),
                results.values[number].eq(Cat(low_bits, charge[BITS:])),
            ]

        def when_solved(event: Value) -> Value:
            charged = flag(event & ended.emit & ~ended.window.any(), to_charge)
            return charged | flag(event & ended.emit & ended.window.any(), to_time + 1)

        m.d.comb += [
            results.valid.eq(when_solved(draining)),
            results.sendable.eq(when_solved(flag(finish, 1))),
            results.last_result.eq(ended.last_neuron),
            results.spiking.eq(spiking),
            results.last.eq(ended.last),
        ]

        self._feed(
            m,
            skippers,
            times=times,
            inner=flag(draining & ~ended.emit, to_time + 1),
            last_inner=flag(final & ended.close & ~ended.emit, to_time + 1),
            admit=delayed(m, C(0), init=1) | output.release & ended.last,
        )

    def _feed(
        self,
        m: Module,
        skippers: list[Skipper],
        *,
        times: data.View,
        inner: Value,
        last_inner: Value,
        admit: Value,
    ) -> None:
        """Give the skippers the sample's beats or, while ``inner``, a hidden layer's ``times``."""
        capacity, sample, index = self._capacity, self.sample, Signal.like(skippers[0].index)
        taking = sample.tvalid & sample.tready
        close = last_inner | taking & sample.tlast
        with m.If(inner | taking):
            step = Mux(inner, GROUP // capacity.banks, capacity.bank_codes)
            m.d.sync += index.eq(Mux(close, 0, index + step))
        m.d.sync += sample.tready.eq(admit | sample.tready & ~(sample.tvalid & sample.tlast))
        codes = data.ArrayLayout(BITS, capacity.port_bits // BITS)(Mux(inner, times, sample.tdata))
        for bank, skipper in enumerate(skippers):
            m.d.comb += [
                skipper.codes.eq(Cat(list(codes)[bank :: capacity.banks])),
                skipper.index.eq(index),
                skipper.valid.eq(inner | taking),
                skipper.close.eq(close),
            ]
