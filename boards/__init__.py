"""Boards, their vendor primitives, the top level and the toolchain."""
