"""A network's activity: how often each spike time occurs in each layer.

Conversion measures the activity, and the planner draws random spike times from it to estimate
cycles without any real samples.
"""

import numpy as np
from numpy.typing import NDArray

from spikefold.network.batches import Samples
from spikefold.network.graph import Network
from spikefold.network.node import INPUT


def measure_activity(network: Network, x: Samples) -> dict[str, tuple[float, ...]]:
    """Measure the share of values at each spike time, for the input and each spiking layer."""
    names = (INPUT, *(node.name for node in network.nodes if node.spiking))
    counts = {name: np.zeros(network.spans[name].high + 1, np.int64) for name in names}
    for values in map(network.evaluate, network.chunks(x)):
        for name, count in counts.items():
            count += np.bincount(values[name].ravel(), minlength=len(count))
    return {name: tuple((count / count.sum()).tolist()) for name, count in counts.items()}


def code_shares(network: Network, name: str) -> NDArray[np.float64]:
    """Return the share of a layer's values at each spike time.

    If the network has no recorded activity, assume that half of the values are silent and that the
    rest are spread evenly over the window.
    """
    window = network.spans[name].high
    shares = np.array(network.activity.get(name, [window] + [1] * window), float)
    return shares / shares.sum()


def draw_codes(
    network: Network, name: str, rows: int, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Draw ``[rows, size]`` random spike times that follow a layer's activity."""
    shares = code_shares(network, name)
    return rng.choice(len(shares), (rows, network.spans[name].size), p=shares).astype(np.uint8)
