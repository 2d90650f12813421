"""Pipelined trees of unsigned adders, for several lanes at once."""

from dataclasses import dataclass, replace

from amaranth import Cat, Const, Module, Value

from spikefold.hdl.pipeline import delayed

_CHAIN_BITS = 26  # The longest carry chain that lanes share.


@dataclass(frozen=True, kw_only=True)
class Term:
    """One addend for each of several lanes: ``(value + carry) << shift``.

    A term knows in which ``cycle`` of the pipeline it is valid, so adding two aligns them.
    """

    values: list[Value]
    most: int
    """No value, with its carry, is greater than this."""
    cycle: int
    shift: int = 0
    carries: list[Value] | None = None
    """A bit for each lane that is still to be added. An adder takes it in at no cost."""

    def at(self, m: Module, cycle: int) -> "Term":
        """The same term, in a later cycle."""
        assert cycle >= self.cycle

        def later(values: list[Value]) -> list[Value]:
            return [delayed(m, value, cycle - self.cycle) for value in values]

        carries = self.carries and later(self.carries)
        return replace(self, values=later(self.values), carries=carries, cycle=cycle)

    def for_lanes(self, lanes: int) -> "Term":
        """Give the value of a single lane to several."""
        return replace(self, values=self.values * lanes)


def summed(m: Module, terms: list[Term], offset: Term | None = None) -> Term:
    """Add up terms, which come in the order of their shifts.

    The ``offset`` is a single lane's term, and is added in every lane. It joins the tree where a
    term would be left over, and there takes up the lowest term's carry.
    """
    while len(terms) > 1 or offset:
        if offset and len(terms) % 2:
            shared = offset.at(m, terms[0].cycle).for_lanes(len(terms[0].values))
            terms, offset = [shared, *terms], None
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [_added(m, *pair) for pair in pairs] + terms[len(terms) & ~1 :]
    return terms[0]


def _added(m: Module, first: Term, second: Term) -> Term:
    """Add two terms in one cycle. The adder starts at the higher shift, and takes that carry."""
    cycle = max(first.cycle, second.cycle)
    low, high = sorted((first.at(m, cycle), second.at(m, cycle)), key=lambda term: term.shift)
    gap = high.shift - low.shift
    most = low.most + (high.most << gap)
    uppers = _sums(m, [value[gap:] for value in low.values], high.values, high.carries)
    lowers = [delayed(m, _widened(value, gap)[:gap]) for value in low.values]
    return Term(
        values=[Cat(parts)[: most.bit_length()] for parts in zip(lowers, uppers, strict=True)],
        most=most,
        cycle=cycle + 1,
        shift=low.shift,
        carries=low.carries and [delayed(m, carry) for carry in low.carries],
    )


def _sums(
    m: Module, left: list[Value], right: list[Value], carries: list[Value] | None
) -> list[Value]:
    """Register ``left + right + carry`` for each lane.

    A carry chain costs LUTs beyond its bits, so lanes share one. Between two lanes stands a place
    that adds the upper lane's carry to itself. That passes this carry up, whatever comes from
    below, and its sum bit is the lower lane's carry out.
    """
    if carries is None:
        return [delayed(m, a + b) for a, b in zip(left, right, strict=True)]
    width = 1 + max(len(left[0]), len(right[0]))
    sums, shared = [], max(_CHAIN_BITS // width, 1)
    for first in range(0, len(left), shared):
        lanes = range(len(left))[first : first + shared]
        a, b = (
            Cat(_widened(Cat(carries[n], side[n]), width) for n in lanes) for side in (left, right)
        )
        chain = delayed(m, (a + b)[1:])
        sums += [chain[low : low + width] for low in range(0, len(chain), width)]
    return sums


def _widened(value: Value, width: int) -> Value:
    return Cat(value, Const(0, max(width - len(value), 0)))
