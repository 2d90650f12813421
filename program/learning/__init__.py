"""The learning core: the TTFS core, with a plastic layer behind it."""

from spikefold.program.learning.capacity import LearningCapacity

__all__ = ["LearningCapacity"]
