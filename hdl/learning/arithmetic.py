"""Multiplexers and adders, written in the forms that synthesise to the fewest LUTs."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from amaranth import Cat, Module, Mux, Signal, Value

from spikefold.hdl.pipeline import delayed

_CHAIN_BITS = 48


def exceeds(a: Value, b: Value) -> Value:
    """``a > b``, as the sign of a difference. For ``>``, Yosys also builds an equality test."""
    return (b - a)[-1]


def one_of(m: Module, options: Sequence[Value], chosen: Value, *, lean: bool) -> Value:
    """A registered multiplexer: the option whose bit of the one-hot ``chosen`` is set.

    With ``lean``, each option has a register, which is cleared unless it is chosen. One LUT then
    merges four options, where a plain multiplexer takes up to four LUTs. That suits chips whose
    flip-flops take no LUT.
    """
    gated = [Mux(bit, option, 0) for option, bit in zip(options, chosen, strict=True)]
    capacity = reduce(operator.or_, options).shape()
    registers = []
    for term in gated if lean else [reduce(operator.or_, gated)]:
        registers.append(Signal(capacity, reset_less=True, name="option"))
        m.d.sync += registers[-1].eq(term)
    return reduce(operator.or_, registers)


def side_by_side(
    operation: Callable[[Value, Value], Value],
    a: Sequence[Value],
    b: Sequence[Value],
    *,
    lean: bool,
) -> list[Value]:
    """Several sums or differences of one width, none of which carries or borrows out of it.

    With ``lean`` they share carry chains, since the two ends of a chain take as many LUTs as four
    of its bits. That suits chips whose carries are quick.
    """
    width = len(a[0])
    count = max(_CHAIN_BITS * lean // width, 1)
    results = []
    for start in range(0, len(a), count):
        part = slice(start, start + count)
        chain = operation(Cat(a[part]), Cat(b[part]))
        results += [chain.word_select(n, width) for n in range(len(a[part]))]
    return results


def city_block(
    m: Module, a: Sequence[Value], b: Sequence[Value], *, zero: Value, lean: bool
) -> Value:
    """Σ|a − b| of signed values, less one for each a that is below its b.

    It takes two cycles, and one more for each level of the adder tree. ``zero`` is a signal that is
    low whenever the result matters. It separates the terms in a shared carry chain, because
    synthesis would cut the chain at a constant zero.
    """
    # Swapping the signs makes the comparison an unsigned one. The top bit says that a ≥ b.
    gaps = side_by_side(
        operator.sub,
        [Cat(x[:-1], y[-1], 1) for x, y in zip(a, b, strict=True)],
        [Cat(y[:-1], x[-1], zero) for x, y in zip(a, b, strict=True)],
        lean=lean,
    )
    gaps = [delayed(m, gap) for gap in gaps]
    terms = [delayed(m, Mux(gap[-1], gap[:-1], ~gap[:-1])) for gap in gaps]
    while len(terms) > 1:
        evens, odds = [Cat(t, 0) for t in terms[::2]], [Cat(t, zero) for t in terms[1::2]]
        terms = [delayed(m, total) for total in side_by_side(operator.add, evens, odds, lean=lean)]
    return terms[0]
