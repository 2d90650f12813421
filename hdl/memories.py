"""Memories that synthesis maps as the planner expects."""

from typing import Literal

from amaranth.hdl import ShapeLike
from amaranth.lib.memory import Memory

Style = Literal["block", "distributed", "registers", "huge"]


def ram(shape: ShapeLike, depth: int, style: Style | None = "block") -> Memory:
    """A memory whose read data is undefined if the same row is written in the same cycle.

    If it had to be defined, Yosys would build collision logic behind every block RAM, which costs
    area and clock.

    The style ``huge`` is the iCE40's SPRAM: give both ports one address, and read only when not
    writing. With no style, synthesis chooses.
    """
    attrs = {"no_rw_check": 1} | ({"ram_style": style} if style else {})
    return Memory(shape=shape, depth=depth, init=[], attrs=attrs)
