"""Judging an integer network against its float model, and choosing its widths by that."""
