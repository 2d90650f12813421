"""Memories that synthesis maps as the planner expects."""

from typing import Literal

from amaranth.hdl import Module, Mux, ShapeLike, Value
from amaranth.lib.memory import Memory, ReadPort, WritePort

Style = Literal["block", "distributed", "registers", "huge"]


def ram(shape: ShapeLike, depth: int, style: Style | None = "block") -> Memory:
    """A memory whose read data is undefined if the same row is written in the same cycle.

    If it had to be defined, Yosys would build collision logic behind every block RAM, which costs
    area and clock.

    The style ``huge`` is the iCE40's SPRAM, which has a single port: see :func:`set_rows`. With no
    style, synthesis chooses.
    """
    attrs = {"no_rw_check": 1} | ({"ram_style": style} if style else {})
    return Memory(shape=shape, depth=depth, init=[], attrs=attrs)


def set_rows(
    m: Module, write: WritePort, written: Value, read: ReadPort, wanted: Value, *, single_port: bool
) -> None:
    """Address a memory's ports. With a single port, a write takes the place of that cycle's read,
    and leaves the read data undefined."""
    if single_port:  # Yosys sees one port only if both take the very same signal.
        written, wanted = read.addr, Mux(write.en, written, wanted)
        m.d.comb += read.en.eq(~write.en)
    m.d.comb += [write.addr.eq(written), read.addr.eq(wanted)]
