"""Fine-tuning an integer network, through a twin in torch that computes just what the core does."""

from spikefold.quantize.tuning.lessons import Lessons
from spikefold.quantize.tuning.options import Tuning, chosen_tuning
from spikefold.quantize.tuning.twin import Twin
from spikefold.quantize.tuning.verdict import fine_tune

__all__ = ["Lessons", "Tuning", "Twin", "chosen_tuning", "fine_tune"]
