"""cocotb verification and the virtual board."""

TIME_LIMIT = 300.0
"""The seconds within which a verification ends, by default."""
