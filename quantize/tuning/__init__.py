"""Fine-tunes an integer network by training its *twin*.

The twin is a torch module that computes exactly what the core does, but has gradients.
"""

from spikefold.quantize.tuning.lessons import Lessons
from spikefold.quantize.tuning.options import Tuning, chosen_tuning
from spikefold.quantize.tuning.twin import Twin
from spikefold.quantize.tuning.verdict import fine_tune

__all__ = ["Lessons", "Tuning", "Twin", "chosen_tuning", "fine_tune"]
