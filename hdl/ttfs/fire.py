"""The fire stage: from a tile's potentials to spike times."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.membranes import Membranes
from spikefold.hdl.ttfs.neuron import Merge, Pool, Ramp
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity


class Fire(wiring.Component):
    """Adds the biases to a tile's potentials, which gives their charges, pools those, and finds
    their spike times. It takes one group of ``banks`` neurons in each cycle, and never stalls.

    The first charges are ready ``charge_cycles`` after ``drain.start``, and their spike times
    ``spike_cycles`` after that. ``release`` pulses once the next tile can fire without overtaking
    this one. For a tile whose results are emitted, the output stage gives that pulse instead.
    ``last_step`` is the number of a sample's last time step.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.NEURONS])),
                "tiles": In(descriptors(capacity.tile_fields)),
                "drain": In(signatures.drain(capacity)),
                "last_step": In(range(capacity.steps)),
                "words": Out(signatures.words(capacity)),
                "results": Out(signatures.results(capacity)),
                "release": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, start, following = self._capacity, self.drain.start, self.tiles.payload
        m.submodules.neurons = memory = ram(signatures.neuron_row(capacity), capacity.neuron_rows)
        drive(m, memory.write_port(), self.write)
        read = memory.read_port()

        # These describe the group whose row of neurons the RAM is giving in this cycle. `left`
        # counts the groups after it, and `owing` says that `release` has yet to pulse.
        tile = Signal(following.shape(), reset_less=True)
        left, tap = Signal.like(tile.last_step, reset_less=True), Signal.like(tile.last_tap)
        address = Signal.like(self.words.address)
        valid, owing, spiking = Signal(), Signal(), Signal(reset_less=True)
        final = valid & (left == 0)
        completes = valid & (tap == tile.last_tap)

        row = Signal(range(capacity.neuron_rows), reset_less=True)
        m.d.comb += [
            self.tiles.ready.eq(start),
            read.addr.eq(Mux(start, following.neuron_row, row)),
            self.release.eq(owing & (left <= capacity.fire_lead)),
        ]
        m.d.sync += [
            row.eq(read.addr + 1),
            left.eq(left - 1),
            valid.eq(valid & ~final),
            owing.eq(owing & ~self.release),
        ]
        with m.If(valid):
            m.d.sync += tap.eq(Mux(completes, 0, tap + 1))
        with m.If(completes & ~tile.emit):
            m.d.sync += address.eq(Mux(final & tile.close, 0, address + 1))
        with m.If(start):
            m.d.sync += [
                tile.eq(following),
                left.eq(following.last_step),
                spiking.eq(following.window.any()),
                valid.eq(1),
                owing.eq(~following.emit),
            ]
            if capacity.has_spike_memory:
                m.d.sync += address.eq(following.address)

        step = Signal(range(capacity.steps))
        last_step = Signal(reset_less=True)
        with m.If(start):
            m.d.sync += last_step.eq(step == self.last_step)
        with m.If(final & tile.last):
            m.d.sync += step.eq(Mux(last_step, 0, step + 1))

        to_charge = capacity.charge_cycles - 1
        to_time = to_charge + capacity.spike_cycles - 1
        passing = delayed(m, completes & ~tile.emit & ~tile.hold.any(), to_time, init=0)

        def when_solved(flag: Value) -> Value:
            """Delay a flag of an emitted tile until its charges, or its spike times, are ready."""
            charged = delayed(m, flag & tile.emit & ~spiking, to_charge, init=0)
            return charged | delayed(m, flag & tile.emit & spiking, to_time + 1, init=0)

        # Pooled results come with gaps, so the output stage must wait for the last of them.
        sendable = final if capacity.has_spike_memory else delayed(m, start, init=0)
        m.d.comb += [
            self.words.valid.eq(delayed(m, passing, init=0)),
            self.words.address.eq(delayed(m, address, to_time + 1, init=0)),
            self.words.close.eq(delayed(m, final & tile.close, to_time + 1, init=0)),
            self.results.valid.eq(when_solved(completes)),
            self.results.sendable.eq(when_solved(sendable)),
            # These stay valid, since no tile starts until the output stage has sent this one.
            self.results.last_result.eq(tile.last_result),
            self.results.spiking.eq(spiking),
            self.results.last.eq(tile.last & last_step),
        ]

        neurons = delayed(m, read.data)
        to_ramp = to_charge + capacity.time_bits
        window, first_tap = delayed(m, tile.window, to_ramp), delayed(m, tap == 0, to_charge - 2)
        stepping = delayed(m, valid, init=0)
        pairs = zip(self.drain.potentials, neurons, strict=True)
        charges = [
            Signal(signed(capacity.charge_bits), reset_less=True, name="charge") for _ in neurons
        ]
        m.d.sync += [c.eq(v + neuron.bias) for c, (v, neuron) in zip(charges, pairs, strict=True)]
        slopes = [delayed(m, neuron.slope) for neuron in neurons]
        if capacity.membrane_rows:
            m.submodules.membranes = membranes = Membranes(capacity)
            m.d.comb += [
                membranes.valid.eq(valid),
                membranes.tile.eq(tile),
                membranes.fresh.eq(step == 0),
                membranes.rewind.eq(final & tile.last),
                membranes.charges.eq(Cat(charges)),
                membranes.neurons.eq(delayed(m, neurons)),
            ]
            charges, slopes = list(membranes.next_charges), list(membranes.next_slopes)

        if capacity.merges_taps:
            merging = delayed(m, tile.merge, to_ramp - 1)
            solving, place = delayed(m, valid, to_ramp - 1, init=0), delayed(m, left, to_ramp - 1)

        for bank, (charge, slope) in enumerate(zip(charges, slopes, strict=True)):
            if capacity.has_spike_memory:
                m.submodules[f"pool{bank}"] = pool = Pool(capacity)
                present = delayed(m, stepping & neurons[bank].slope.any(), to_charge - 2)
                m.d.comb += [pool.first.eq(first_tap), pool.present.eq(present)]
                m.d.comb += [pool.charge.eq(charge), pool.slope.eq(slope)]
                charge, slope = pool.kept_charge, pool.kept_slope
            m.submodules[f"ramp{bank}"] = ramp = Ramp(capacity)
            time = ramp.time
            if capacity.merges_taps:
                m.submodules[f"merge{bank}"] = merge = Merge(capacity)
                m.d.comb += [merge.valid.eq(solving), merge.step.eq(place), merge.merge.eq(merging)]
                m.d.comb += merge.time.eq(time)
                time = merge.earliest
            low_bits = Mux(spiking, delayed(m, time), charge[: capacity.time_bits])
            m.d.comb += [
                ramp.charge.eq(charge),
                ramp.slope.eq(slope),
                ramp.window.eq(window),
                self.results.values[bank].eq(Cat(low_bits, charge[capacity.time_bits :])),
            ]
            m.d.sync += self.words.times[bank].eq(Mux(passing, time, 0))
        return m
