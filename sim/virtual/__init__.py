"""The virtual board: a design's own Verilog, compiled, behind the host library."""

from spikefold.sim.virtual.board import VirtualBoard, open_virtual

__all__ = ["VirtualBoard", "open_virtual"]
