"""Small helpers for pipelines."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.hdl import ValueLike


def delayed(m: Module, value: ValueLike, cycles: int = 1, *, init: int | None = None) -> Any:
    """``value`` as it was ``cycles`` ago.

    Only registers with an ``init`` are reset: data needs no reset, and is smaller without one.
    """
    for _ in range(cycles):
        shape = value.shape() if hasattr(value, "shape") else Value.cast(value).shape()
        register = Signal(shape, init=init, reset_less=init is None, name="delayed")
        m.d.sync += register.eq(value)
        value = register
    return value


def decremented(value: Value) -> Value:
    """``value - 1`` as plain logic, which for a few bits beats a carry chain."""
    return Cat(value[bit] ^ ~value[:bit].any() for bit in range(len(value)))


def without_lowest(mask: Value) -> Value:
    """``mask & (mask - 1)`` as plain logic, which is faster than a carry chain."""
    return Cat(mask[bit] & mask[:bit].any() for bit in range(len(mask)))
