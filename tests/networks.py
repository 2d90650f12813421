"""Random integer networks for tests."""

from itertools import pairwise

import numpy as np

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.ttfs import Dense, Readout, slope_bits
from spikefold.sim import stimulus


def random_codes(network, samples, seed=0, density=0.5):
    return stimulus.random_codes(network.encoding, samples, seed, density)


def random_network(sizes, *, weight_bits=4, time_bits=4, seed=0):
    """A dense network whose inputs are their own codes (pass them as floats), and whose hidden
    neurons are silent, saturated and everything between."""
    rng = np.random.default_rng(seed)
    window, top = 2**time_bits - 1, 2 ** (weight_bits - 1)
    encoding = Encoding(shape=(sizes[0],), window=window, low=0.0, step=1.0)
    values = rng.integers(0, window + 1, (64, sizes[0])) * (rng.random((64, sizes[0])) < 0.5)
    nodes = []
    for depth, (fan_in, neurons) in enumerate(pairwise(sizes), 1):
        weights = rng.integers(-top, top, (neurons, fan_in))
        potentials = values @ weights.T
        spread = potentials.std(axis=0) + 1
        common = {
            "name": f"fc{depth}",
            "inputs": (nodes[-1].name if nodes else INPUT,),
            "weight_bits": weight_bits,
            "weights": weights,
            "biases": (rng.normal(0.3, 0.5, neurons) * spread - potentials.mean(0)).astype(int),
        }
        if depth == len(sizes) - 1:
            nodes.append(Readout(**common))
        else:
            slopes = rng.uniform(1, 3, neurons) * spread / (window + 1)
            slopes = slopes.clip(1, 2 ** slope_bits(weight_bits) - 1).astype(int)
            nodes.append(Dense(**common, slopes=slopes, window=window))
            values = nodes[-1].evaluate(values).astype(int)
    return Network(encoding=encoding, nodes=tuple(nodes))
