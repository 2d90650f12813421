"""Small helpers for pipelines."""

from typing import Any

from amaranth import Module, Signal, Value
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
