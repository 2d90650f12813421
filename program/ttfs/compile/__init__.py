"""From a network to the contents of the TTFS core's memories.

In the order of the work: ``lowering`` makes every layer a convolution, ``layout`` places its spikes
in spike memory, ``tiling`` cuts it into tiles, ``routine`` and ``gathering`` make the descriptors
of one output row, ``search`` chooses a routine for each layer, ``schedule`` holds that choice,
``assembly`` gives the descriptors their addresses, and ``images`` packs everything into rows.
"""
