"""Shares out the spikes of a pair of banks, either of which can read the weights of both."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import Stage
from spikefold.program.ttfs.capacity import BALANCE_CYCLES, TtfsCapacity


class Balancer(wiring.Component):
    """Passes two banks' spikes on after ``BALANCE_CYCLES``, swapped if that evens out a tick.

    For each tick it remembers which bank, if either, has been given more spikes. It forgets that
    after ``close``. Each index goes out with one more bit on top: the bank that it came from.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._tick_bits = capacity.digit_bits[0]
        times = data.ArrayLayout(capacity.time_bits, 2)
        super().__init__(
            {
                "times": In(times),
                "indices": In(data.ArrayLayout(capacity.index_bits, 2)),
                "close": In(1),
                "balanced_times": Out(times),
                "balanced_indices": Out(data.ArrayLayout(capacity.list_index_bits, 2)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, ticks = Module(), range(1, 1 << self._tick_bits)
        first, second = (Cat(t[: self._tick_bits] == tick for tick in ticks) for t in self.times)
        arrived = Stage(m, "balancing").put(indices=self.indices).put_flags(times=Cat(self.times))
        decoded = arrived.put_flags(first=first, second=second, close=self.close).after(1)

        # These have a bit for each tick. Where a tick is `uneven`, `ahead` is the bank with more.
        uneven, ahead = Signal(len(ticks)), Signal(len(ticks), reset_less=True)
        swap = (uneven & (decoded.first & ~ahead | decoded.second & ahead)).any()
        for bit in range(len(ticks)):
            with m.If(decoded.first[bit] != decoded.second[bit]):
                taker = decoded.second[bit] ^ swap
                m.d.sync += [
                    ahead[bit].eq(taker),
                    uneven[bit].eq(~uneven[bit] | (ahead[bit] == taker)),
                ]
        with m.If(decoded.close):
            m.d.sync += uneven.eq(0)

        indices = [Cat(index, bank) for bank, index in enumerate(decoded.indices)]
        balanced = (
            decoded.put_flags(
                new_times=Mux(swap, decoded.times.rotate_left(len(self.times[0])), decoded.times),
            )
            .put(new_indices=Mux(swap, Cat(indices[::-1]), Cat(indices)))
            .after(1)
        )
        assert balanced.cycle == BALANCE_CYCLES
        m.d.comb += [
            self.balanced_times.eq(balanced.new_times),
            self.balanced_indices.eq(balanced.new_indices),
        ]
        return m
