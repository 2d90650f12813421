"""The TTFS core's capacity, compiler, latency model and area model."""

from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.core import TtfsCore

__all__ = ["TtfsCapacity", "TtfsCore"]
