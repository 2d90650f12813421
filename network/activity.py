"""Made-up spike times, from the activity that a network records."""

import numpy as np
from numpy.typing import NDArray

from spikefold.network.graph import Network


def code_shares(network: Network, name: str) -> NDArray[np.float64]:
    """The share of a layer's values at each code. With no record, half of them are silent."""
    window = network.spans[name].high
    shares = np.array(network.activity.get(name, [window] + [1] * window), float)
    return shares / shares.sum()


def draw_codes(
    network: Network, name: str, rows: int, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """``[rows, size]`` of a layer's codes, as if spikes fell anywhere with equal chance."""
    shares = code_shares(network, name)
    return rng.choice(len(shares), (rows, network.spans[name].size), p=shares).astype(np.uint8)
