"""The virtual board: a design's own Verilog, compiled, behind the host library."""

from spikefold.sim.virtual.board import VirtualBoard, open_virtual
from spikefold.sim.virtual.pins import PinBoard

__all__ = ["PinBoard", "VirtualBoard", "open_virtual"]
