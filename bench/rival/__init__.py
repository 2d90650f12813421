"""The rival: a multiply-accumulate engine that skips zeros, for dense networks of 4 bits.

It is a baseline, not part of the product. It runs the TTFS core's own integer networks, reading a
spike time as an activation, and shares that core's ports, loader, counters, divider and output.
"""
