"""The folded core's capacity, compiler, cycle model and area model."""

from spikefold.program.folded.capacity import FoldedCapacity
from spikefold.program.folded.core import FoldedCore

__all__ = ["FoldedCapacity", "FoldedCore"]
