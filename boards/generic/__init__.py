"""The ``generic`` board: a core as vendor-neutral IP, for a user's own FPGA design."""

from spikefold.boards.generic.export import GENERIC, Export

__all__ = ["GENERIC", "Export"]
