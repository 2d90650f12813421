"""The folded core's memories, which all take the same number of cycles to read."""

from typing import Any

from amaranth import Module
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib.memory import WritePort

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.capacity import FoldedCapacity


def look_up(
    m: Module,
    capacity: FoldedCapacity,
    name: str,
    layout: ShapeLike,
    rows: int,
    address: ValueLike,
    *,
    may_use_luts: bool = False,
) -> tuple[WritePort, Any]:
    """Add a memory. Returns its write port, and the row at ``address``, ``block_cycles`` later."""
    lut_ram = may_use_luts and capacity.in_lut_ram(rows)
    m.submodules[name] = memory = ram(layout, rows, "distributed" if lut_ram else "block")
    read = memory.read_port()
    m.d.comb += read.addr.eq(address)
    return memory.write_port(), delayed(m, read.data, capacity.block_cycles - 1)
