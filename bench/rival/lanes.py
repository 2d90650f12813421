"""The multipliers and the accumulators."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bench.rival.capacity import BITS, FAN_IN, GROUP, LARGEST, MacCapacity
from spikefold.hdl.pipeline import delayed

READ_CYCLES = 3
"""The cycles from ``group`` to its ``sums``."""

_CHAIN_BITS = 30
_SUM_BITS = (FAN_IN * LARGEST**2).bit_length()
_SPACING = (2 * LARGEST**2).bit_length()
_FLUSH_CYCLES = 8
_MERGED_GROUPS = 8


@dataclass(frozen=True)
class _Term:
    """One addend for each of several lanes: ``value << shift``, where ``value <= most``."""

    values: list[Value]
    most: int
    shift: int = 0


def _gated(value: Value, condition: Value) -> Value:
    """AND gates. A ``Mux`` would become a register's reset, and many resets place badly."""
    return value & condition.replicate(len(value))


def _added(m: Module, low: _Term, high: _Term, zero: Value) -> _Term:
    """Several lanes share a carry chain, with ``zero`` between them, as in the TTFS core."""
    gap = high.shift - low.shift
    most = low.most + (high.most << gap)
    width = most.bit_length() - gap
    pairs, shared = list(zip(low.values, high.values, strict=True)), _CHAIN_BITS // width
    values = []
    for first in range(0, len(pairs), shared):
        some = pairs[first : first + shared]
        left = Cat(Cat(a[gap:], C(0, width))[:width] for a, _ in some)
        right = Cat(Cat(b, zero)[:width] for _, b in some)
        chain = delayed(m, (left + right)[:-1])
        values += [
            Cat(delayed(m, a[:gap]), chain.word_select(n, width)) for n, (a, _) in enumerate(some)
        ]
    return _Term(values, most, low.shift)


def _summed(m: Module, terms: list[_Term], zero: Value) -> list[Value]:
    while len(terms) > 1:
        zero = delayed(m, zero)
        terms = [_added(m, a, b, zero) for a, b in zip(terms[::2], terms[1::2], strict=True)]
    return terms[0].values


def product_cycles(capacity: MacCapacity) -> int:
    """The cycles from ``weights`` until their products join the accumulators."""
    return (capacity.banks * BITS // 2).bit_length()


class Lanes(wiring.Component):
    """Each lane accumulates ``weights`` times ``values``, which come a cycle before them.

    While ``reading``, the accumulators of ``group`` are read and cleared, a cycle later.
    """

    def __init__(self, capacity: MacCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "values": In(data.ArrayLayout(BITS, capacity.banks)),
                "weights": In(data.ArrayLayout(BITS, capacity.lanes)).array(capacity.banks),
                "reading": In(1),
                "group": In(range(capacity.groups)),
                "sums": Out(data.ArrayLayout(_SUM_BITS, GROUP)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity = self._capacity
        zero = delayed(m, C(0), init=1)
        on_dsps = 2 * capacity.dsps // capacity.banks
        products = self._in_dsps(m, range(on_dsps), zero)
        products += self._in_logic(m, range(on_dsps, capacity.lanes), zero)

        flushing = delayed(m, zero, _FLUSH_CYCLES, init=1)
        words = []
        for group in range(capacity.groups):
            chosen = self.reading & (self.group == group)
            clear, shown = delayed(m, chosen | flushing), delayed(m, chosen)
            totals = [Signal(_SUM_BITS, reset_less=True, name="total") for _ in range(GROUP)]
            for total, product in zip(totals, products[group * GROUP :], strict=False):
                m.d.sync += total.eq(Mux(clear, 0, total + product))
            words.append(_gated(Cat(totals), shown))
        merged = [
            delayed(m, reduce(or_, words[first : first + _MERGED_GROUPS]))
            for first in range(0, len(words), _MERGED_GROUPS)
        ]
        m.d.comb += self.sums.eq(delayed(m, reduce(or_, merged)))
        return m

    def _in_logic(self, m: Module, lanes: range, zero: Value) -> list[Value]:
        """Multiply in radix 4: each digit of a weight picks a multiple that all the lanes share."""
        multiples = []
        for value in self.values:
            once = delayed(m, value)
            multiples.append({1: once, 2: once << 1, 3: delayed(m, value + (value << 1))})

        def times(digit: Value, multiple: dict[int, Value]) -> Value:
            picked = reduce(or_, (_gated(value, digit == n) for n, value in multiple.items()))
            return delayed(m, picked[: BITS + 2])

        terms = [
            _Term([times(row[n][bit : bit + 2], multiple) for n in lanes], 3 * LARGEST, bit)
            for bit in range(0, BITS, 2)
            for multiple, row in zip(multiples, self.weights, strict=True)
        ]
        return _summed(m, terms, zero)

    def _in_dsps(self, m: Module, lanes: range, zero: Value) -> list[Value]:
        """One multiplier gives two products: in base 512, (u + v·512)·(b + a·512) has the middle
        digit u·a + v·b."""

        def packed(low: Value, high: Value) -> Value:
            return delayed(m, Cat(low, C(0, _SPACING - BITS), high))

        values, terms = delayed(m, self.values), []
        for bank in range(0, self._capacity.banks, 2):
            both = packed(values[bank + 1], values[bank])
            u, v = self.weights[bank], self.weights[bank + 1]
            digits = [(packed(u[n], v[n]) * both).word_select(1, _SPACING) for n in lanes]
            terms.append(_Term([delayed(m, digit, 2) for digit in digits], 2 * LARGEST**2))
        return _summed(m, terms, zero)
