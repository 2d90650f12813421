"""A network, split into the layers that the TTFS core runs and the plastic layer after them.

This is the only module of the learning core that makes or tells apart the network's node classes.
"""

from functools import lru_cache

import numpy as np

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.plastic import Plastic
from spikefold.network.prototypes import plastic_layer
from spikefold.network.ttfs import Readout


def reads_sample(layer: Plastic) -> bool:
    """Whether the plastic layer reads the sample itself, with no TTFS layer before it."""
    return layer.inputs == (INPUT,)


@lru_cache(maxsize=16)
def fixed_layers(network: Network) -> Network:
    """The part of a network that the TTFS core runs."""
    if (layer := plastic_layer(network)) is None:
        whole = network.cut_from
        if whole is not None and plastic_layer(whole) is not None:
            return fixed_layers(whole).until(network.nodes[-1].name)
        return network
    if reads_sample(layer):
        return _idle_network(layer.window)
    nodes = network.until(layer.inputs[0]).nodes
    names = {INPUT, *(node.name for node in nodes)}
    activity = {name: shares for name, shares in network.activity.items() if name in names}
    return Network(encoding=network.encoding, nodes=nodes, activity=activity)


def _idle_network(window: int) -> Network:
    """The smallest network there is, for a TTFS core that has nothing to do."""
    weights, biases, one = np.zeros((1, 1), np.int8), np.zeros(1, np.int32), np.ones(1, "f4")
    idle = Readout(name="idle", inputs=(INPUT,), weight_bits=2, weights=weights, biases=biases)
    return Network(encoding=Encoding(shape=(1,), window=window, low=one, step=one), nodes=(idle,))
