"""Model in, integer network out: import, fold, calibrate and round."""

from spikefold.quantize.conversion import convert

__all__ = ["convert"]
