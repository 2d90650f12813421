"""The one table of cores. Each has a module or folder of the same name in every layer."""

from spikefold.program.capacity import Capacity
from spikefold.program.folded import FoldedCapacity
from spikefold.program.learning import LearningCapacity
from spikefold.program.ttfs import TtfsCapacity

CORES: dict[str, type[Capacity]] = {
    capacity.core: capacity for capacity in (TtfsCapacity, FoldedCapacity, LearningCapacity)
}
