"""The multipliers and the accumulators."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bench.rival.capacity import BITS, FAN_IN, GROUP, LARGEST, MacCapacity
from spikefold.hdl.pipeline import delayed

READ_CYCLES = 4
"""From ``group`` to its ``sums``."""

_CHAIN_BITS = 30
_SUM_BITS = (FAN_IN * LARGEST**2).bit_length()
_SPACING = (2 * LARGEST**2).bit_length()
_FLUSH_CYCLES = 8
_LUT_INPUTS = 4


@dataclass(frozen=True)
class _Term:
    """One addend for each of several lanes: ``value << shift``, where ``value <= most``."""

    values: list[Value]
    most: int
    shift: int = 0


def _added(m: Module, low: _Term, high: _Term, zero: Value) -> _Term:
    """Lanes share carry chains, with ``zero`` between them, as in the TTFS core's adder trees."""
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
    """From ``weights`` to the cycle in which their products join the accumulators."""
    return (capacity.banks * BITS).bit_length()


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

        # A register's own reset selects it, so reading takes a third of a LUT for each bit.
        flushing = delayed(m, zero, _FLUSH_CYCLES, init=1)
        words = []
        for group in range(capacity.groups):
            chosen = self.reading & (self.group == group)
            clear, hidden = delayed(m, chosen | flushing), delayed(m, ~chosen)
            totals = [Signal(_SUM_BITS, reset_less=True, name="total") for _ in range(GROUP)]
            for total, product in zip(totals, products[group * GROUP :], strict=False):
                m.d.sync += total.eq(Mux(clear, 0, total + product))
            words.append(delayed(m, Mux(hidden, 0, Cat(totals))))
        merged = [
            delayed(m, reduce(or_, words[first : first + _LUT_INPUTS]))
            for first in range(0, len(words), _LUT_INPUTS)
        ]
        m.d.comb += self.sums.eq(delayed(m, reduce(or_, merged)))
        return m

    def _in_logic(self, m: Module, lanes: range, zero: Value) -> list[Value]:
        """Shift and add. A partial product is a register that an activation's bit resets."""
        terms = []
        for bit in range(BITS):
            for value, weights in zip(self.values, self.weights, strict=True):
                off = delayed(m, ~value[bit])
                rows = [delayed(m, Mux(off, 0, weights[lane])) for lane in lanes]
                terms.append(_Term(rows, LARGEST, bit))
        return _summed(m, terms, zero)

    def _in_dsps(self, m: Module, lanes: range, zero: Value) -> list[Value]:
        """The middle digit of (u + v·512)·(b + a·512) is u·a + v·b."""

        def packed(low: Value, high: Value) -> Value:
            return delayed(m, Cat(low, C(0, _SPACING - BITS), high))

        values, terms = delayed(m, self.values), []
        for bank in range(0, self._capacity.banks, 2):
            both = packed(values[bank + 1], values[bank])
            u, v = self.weights[bank], self.weights[bank + 1]
            digits = [(packed(u[n], v[n]) * both).word_select(1, _SPACING) for n in lanes]
            terms.append(_Term([delayed(m, digit, 3) for digit in digits], 2 * LARGEST**2))
        return _summed(m, terms, zero)
