"""The ``generic`` board: a core as vendor-neutral IP, for a user's own FPGA design."""

from spikefold.boards.export.setup import GENERIC, Export

__all__ = ["GENERIC", "Export"]
