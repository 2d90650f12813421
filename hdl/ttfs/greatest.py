"""Finds a patch's earliest spike, which has the greatest time. Its window can start there."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value

from spikefold.program.ttfs.capacity import DIGIT_BITS, TtfsCapacity


def greatest_digits(
    m: Module, capacity: TtfsCapacity, times: Sequence[Value], *, restart: Value
) -> Value:
    """Track each digit's greatest value in ``times``, from the last ``restart`` to a cycle ago.

    A register has one bit for each value, which is set once some digit is at least that value. In
    this thermometer code, a maximum is just an OR.
    """
    digits = []
    for digit, bits in enumerate(capacity.digit_bits):
        values = [time[digit * DIGIT_BITS :][:bits] for time in times]
        reached = Signal(1 << bits)
        now = Cat(_any_reaches(values, level) for level in range(len(reached)))
        m.d.sync += reached.eq(now | Mux(restart, 0, reached))
        digits += [_in_upper_half(reached, 1 << bit) for bit in range(bits)]
    return Cat(digits)


def _any_reaches(values: list[Value], level: int) -> Value:
    """Whether any value is at least ``level``. A lookup table is smaller than a subtraction."""
    table = Const(-1 << level, 1 << len(values[0]))
    return Cat(table.bit_select(value, 1) for value in values).any()


def _in_upper_half(reached: Value, half: int) -> Value:
    """Decode one bit of the greatest value from the thermometer code: the bit worth ``half``."""
    return Cat(
        reached[low + half] & ~reached[low + 2 * half :][:1].any()
        for low in range(0, len(reached), 2 * half)
    ).any()
