"""Which ticks of a window the lanes must play."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import Stage, decremented, one_hot_choice
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.parameters import DIGIT_BITS


class Ticks(wiring.Component):
    """Notes the ticks that have spikes in each buffer, and later counts down through its window.

    A window starts at its earliest spike. If the capacity ``folds_ticks``, a tick is ``doubled``
    when the next one has no spikes, and that one is then left out.

    In a cycle with ``moves``, the count goes to ``next_tick``. With ``goes_on`` that is the next
    tick of the same window. Otherwise it is the first of ``read_buffer``, which can be asked for
    from the second cycle after its ``close``. A reset sets the count to the highest tick.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "times": In(data.ArrayLayout(capacity.time_bits, capacity.banks)),
                "write_buffer": In(range(capacity.buffers)),
                "close": In(1),
                "read_buffer": In(range(capacity.buffers)),
                "coarse": In(len(capacity.digit_bits) - 1),
                "moves": In(1),
                "goes_on": In(1),
                "next_tick": Out(capacity.digit_bits[0]),
                "next_is_last": Out(1),
                "tick": Out(capacity.digit_bits[0], init=(1 << capacity.digit_bits[0]) - 1),
                "doubled": Out(int(capacity.folds_ticks)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, tick, doubled = Module(), self.tick, self.doubled.any()
        digits = range(len(self._capacity.digit_bits))
        window = self._layout(Cat(Array(Cat(self._window(m, n)) for n in digits)[self.coarse]))

        skips = Signal.like(window.skips)
        following = Mux(doubled, Cat(tick[0], decremented(tick[1:])), decremented(tick))
        two_before_the_end = Mux(doubled, tick == 4, tick == 3) & skips[2:3].any()
        ending = Mux(doubled, tick == 3, tick == 2) | two_before_the_end
        m.d.comb += [
            self.next_tick.eq(Mux(self.moves, Mux(self.goes_on, following, window.first), tick)),
            self.next_is_last.eq(Mux(self.goes_on, ending, window.is_brief)),
        ]
        m.d.sync += tick.eq(self.next_tick)
        with m.If(self.moves & self.goes_on):
            m.d.sync += self.doubled.eq((skips << 1 << doubled).bit_select(tick, 1))
        with m.Elif(self.moves):
            m.d.sync += [self.doubled.eq(window.doubled), skips.eq(window.skips)]
        return m

    @property
    def _layout(self) -> data.StructLayout:
        """A window. Bit t of ``skips`` says that tick t is doubled if it is played.

        The window ``is_brief`` if its ``first`` tick is also the last that is played.
        """
        bits, folds = len(self.tick), len(self.doubled)
        skips = (1 << bits) * folds
        return data.StructLayout({"first": bits, "is_brief": 1, "doubled": folds, "skips": skips})

    def _window(self, m: Module, digit: int) -> Value:
        """The window of one digit of the spike times in ``read_buffer``."""
        capacity = self._capacity
        if capacity.time_bits == 1:
            return Value.cast(self._layout.const({"first": 1, "is_brief": 1}))
        values = [time[digit * DIGIT_BITS :][: capacity.digit_bits[digit]] for time in self.times]
        arriving = Cat(
            Cat(value == tick for value in values).any() for tick in range(1 << len(values[0]))
        )
        arrived = Stage(m, f"noting{digit}").put(buffer=self.write_buffer)
        noted = arrived.put_flags(close=self.close).after(1)

        # If intake has buffers of its own, it and fire each fill one at the same time.
        sources = 1 + capacity.has_intake_buffers
        each = capacity.buffers // sources
        stored = Array(Signal(self._layout.size, reset_less=True) for _ in range(capacity.buffers))
        for source in range(sources):
            occupied = Signal.like(arriving, name="occupied")
            closed = noted.close & (noted.buffer // each == source)
            added = Mux(arrived.buffer // each == source, arriving, 0)
            m.d.sync += occupied.eq(added | Mux(closed, 0, occupied))
            window = self._planned(m, occupied)
            for buffer in range(source * each, (source + 1) * each):
                with m.If(noted.close & (noted.buffer == buffer)):
                    m.d.sync += stored[buffer].eq(window)
        return stored[self.read_buffer]

    def _planned(self, m: Module, occupied: Value) -> data.View:
        """The window of a buffer that has spikes in the ``occupied`` ticks."""
        window = Signal(self._layout)
        earliest = Cat(bit & ~occupied[tick + 1 :].any() for tick, bit in enumerate(occupied))
        m.d.comb += [
            window.skips.eq(Cat(Const(0, 2), ~occupied[1:])),
            window.first.eq(one_hot_choice(earliest, range(len(earliest)))),
            window.doubled.eq((earliest & window.skips).any()),
            window.is_brief.eq(~occupied[2:].any() | (earliest & window.skips)[2:3].any()),
        ]
        return window
