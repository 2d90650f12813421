"""The learning core: the TTFS core, with a plastic layer after it."""

from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.core import LearningCore

__all__ = ["LearningCapacity", "LearningCore"]
