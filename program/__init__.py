"""What hardware and host must agree on, and the planner that sizes the hardware."""

# Importing a core enters it in `spikefold.program.core.CORES`.
from spikefold.program import folded, learning, ttfs

__all__ = ["folded", "learning", "ttfs"]
