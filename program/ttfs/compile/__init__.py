"""From a network to the contents of the TTFS core's memories.

In the order of the work: ``lowering`` makes every layer a convolution, ``layout`` places its spikes
in spike memory, ``tiling`` cuts it into tiles that read ``patches``, ``patterns`` says how gather
reads those, ``routine`` makes a layer's descriptors and their ``loops``, ``search`` chooses a
routine for each layer, ``schedule`` holds that choice, ``assembly`` gives the descriptors their
addresses, and ``images`` packs everything into rows.
"""
