"""The folded core's capacity, programs, cycle model and area model."""

from spikefold.program.folded.capacity import FoldedCapacity

__all__ = ["FoldedCapacity"]
