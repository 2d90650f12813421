"""A design folder as users hold it: generate it, then verify, build and flash it."""

from spikefold.design.folder import Design, MismatchError, generate

__all__ = ["Design", "MismatchError", "generate"]
