"""Faults on the way between a host and a virtual board, to show that the link survives them."""
