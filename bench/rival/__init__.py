"""The rival: a multiply-accumulate engine that skips zeros, for dense networks of 4 bits.

It is a baseline, and not part of the product. It runs the TTFS core's own integer networks, reading
each spike time as an activation. It plugs in through the product's ``Core`` interface, and uses the
TTFS core's loader, counters, divider and output stage.
"""
