"""The TTFS core's capacity, programs, cycle model and area model."""

from spikefold.program.ttfs.capacity import TtfsCapacity

__all__ = ["TtfsCapacity"]
