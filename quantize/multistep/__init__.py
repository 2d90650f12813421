"""Rounding a network that runs for several time steps."""
