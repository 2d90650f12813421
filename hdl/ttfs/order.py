"""The order stage: takes spikes in any order, and gives them in the order of their ticks."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import decremented, delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.lists import Lists, list_control
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.capacity import DIGIT_BITS, TtfsCapacity


def _take_turns(m: Module, buffers: int, queue: Value, done: Value) -> Value:
    """The number of the buffer in use, which moves on when ``done``.

    If ``queue`` has a bit, intake and fire each go round their own half of the buffers.
    """
    turns = [Signal(range(buffers >> len(queue)), name="turn") for _ in range(1 << len(queue))]
    for number, turn in enumerate(turns):
        with m.If(done & (queue == number)):
            m.d.sync += turn.eq(turn + 1)
    return Cat(Mux(queue.any(), turns[-1], turns[0]), queue)


class Order(wiring.Component):
    """Sorts a patch's spikes into a buffer, and then plays them once for each ``Play`` descriptor.

    The descriptors come in on ``windows``. The lanes' first work comes three cycles after
    ``spikes.close``. A tick lasts until its fullest bank has no more spikes. A play that fires a
    tile does not end until ``release`` has pulsed for the tile before.

    After a reset, the stage takes a cycle for each tick to empty its lists. ``admit`` then pulses
    to ask for a sample, and again whenever a descriptor says so. ``freed`` pulses when a buffer may
    be filled again. If intake has buffers of its own, it pulses only for those.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "spikes": In(signatures.spikes(capacity)),
                "windows": In(descriptors(capacity.play_fields)),
                "step": Out(signatures.step(capacity)),
                "release": In(1),
                "admit": Out(1),
                "freed": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, window, step = self._capacity, self.windows.payload, self.step
        buffers, digits = capacity.buffers, len(capacity.digit_bits)
        control = list_control(capacity).create()

        # Two ticks are in progress at once: the queued one, whose lists' heads are being read, and
        # the one being played. `sweeping` is high while the lists are emptied after a reset.
        advance, sweeping, queued = Signal(init=1), Signal(init=1), Signal()
        tick = Signal(capacity.digit_bits[0], init=-1 % (1 << capacity.digit_bits[0]))
        filled = Signal(buffers, init=(1 << buffers) - 1)
        write_buffer = _take_turns(m, buffers, self.spikes.inner, self.spikes.close)
        retires = Signal()
        read_buffer = _take_turns(m, buffers, window.inner, retires)
        ends = Signal()  # The queued tick is its window's last.
        coarse = window.coarse if digits > 1 else 0

        # No spike in a buffer is earlier than this tick, so the buffer's window starts there.
        earliest = Array(Signal(capacity.time_bits, name=f"earliest{n}") for n in range(buffers))
        for buffer, bound in enumerate(earliest):
            with m.If(write_buffer == buffer):
                m.d.sync += bound.eq(bound | self.spikes.bound)
                with m.If(self.spikes.close):
                    m.d.sync += filled[buffer].eq(1)

        bound = Cat(earliest[read_buffer])
        first_tick = Mux(coarse, bound[DIGIT_BITS:], bound[:DIGIT_BITS])
        m.d.comb += retires.eq(advance & ends & window.drop & (coarse == 0))
        waiting = filled.bit_select(read_buffer, 1) & ~sweeping
        if not capacity.lut_ram:  # In block RAM, the last spike reaches its head a cycle later.
            waiting = delayed(m, waiting & ~retires, init=0)
        # Waiting for `~queued` leaves an idle cycle between windows, which clears the slopes.
        begins = advance & ~queued & waiting & self.windows.valid
        dropping = Signal(buffers * digits, init=(1 << (buffers * digits)) - 1)
        lists = Cat(
            (read_buffer == buffer) & (coarse == digit)
            for buffer in range(buffers)
            for digit in range(digits)
        )
        m.d.comb += [
            control.next_tick.eq(
                Mux(queued | sweeping, Mux(advance, decremented(tick), tick), first_tick)
            ),
            self.windows.ready.eq(advance & ends),
        ]
        m.d.sync += tick.eq(control.next_tick)
        with m.If(advance):
            m.d.sync += ends.eq(Mux(queued, tick == 2, begins & (first_tick[1:] == 0)))
        with m.If(begins):
            m.d.sync += [
                queued.eq(1),
                control.queued.eq(lists),
                dropping.eq(Mux(window.drop, lists, 0)),
            ]
        with m.If(advance & ends):
            m.d.sync += [queued.eq(0), control.queued.eq(0), dropping.eq(0)]
        swept = sweeping & (tick == 0)
        with m.If(swept):
            m.d.sync += [sweeping.eq(0), filled.eq(0), dropping.eq(0)]
        with m.If(retires):
            for buffer, bound in enumerate(earliest):
                with m.If(read_buffer == buffer):
                    m.d.sync += [filled[buffer].eq(0), bound.eq(0)]
        m.d.sync += self.admit.eq(swept | begins & window.admit.any())

        playing, firing, retiring, may_fire = Signal(), Signal(), Signal(), Signal(init=1)
        with m.If(advance):
            m.d.sync += [
                playing.eq(queued),
                firing.eq(ends & window.fire),
                retiring.eq(retires & ~window.inner.any()),
                step.weight_row.eq(window.weight_row),
                step.shift.eq(window.shift),
                control.coarse.eq(coarse),
                control.read_buffer.eq(read_buffer),
            ]
        m.d.sync += [
            self.freed.eq(advance & retiring),
            may_fire.eq(self.release | may_fire & ~step.fire),
            control.from_head.eq(advance | delayed(m, advance)),
        ]
        m.d.comb += [
            step.tick.eq(advance & playing),
            step.fire.eq(advance & firing),
            step.coarse.eq(control.coarse),
            step.idle.eq(~playing),
            control.advance.eq(advance),
            control.clear.eq(Mux(advance, dropping, 0)),
            control.filled.eq(filled),
            control.write_buffer.eq(write_buffer),
        ]

        banks = [Lists(capacity) for _ in range(capacity.banks)]
        for number, bank in enumerate(banks):
            m.submodules[f"bank{number}"] = bank
            wiring.connect(m, control, bank.control)
            m.d.comb += [
                bank.time.eq(self.spikes.times[number]),
                bank.index.eq(self.spikes.indices[number]),
                step.valid[number].eq(bank.valid),
                step.indices[number].eq(bank.walked),
            ]
        held = ~may_fire & Mux(advance, ends & window.fire, firing)
        m.d.sync += advance.eq(~Cat(bank.more for bank in banks).any() & ~held)
        return m
