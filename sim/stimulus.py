"""Random networks, and input codes that real data seldom holds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.node import Node
from spikefold.network.ttfs import Dense, Readout
from spikefold.network.widths import slope_bits

Codes = NDArray[np.uint8]


def random_network(
    sizes: Sequence[int], *, weight_bits: int = 4, time_bits: int = 4, seed: int = 0
) -> Network:
    """A dense network whose inputs are their own codes (pass them as floats), and whose hidden
    neurons are silent, saturated and everything between."""
    rng = np.random.default_rng(seed)
    window, top = 2**time_bits - 1, 2 ** (weight_bits - 1)
    encoding = Encoding(
        shape=(sizes[0],), window=window, low=np.array(0, np.float32), step=np.array(1, np.float32)
    )
    values = rng.integers(0, window + 1, (64, sizes[0])) * (rng.random((64, sizes[0])) < 0.5)
    nodes: list[Node] = []
    for depth, (fan_in, neurons) in enumerate(pairwise(sizes), 1):
        weights = rng.integers(-top, top, (neurons, fan_in))
        potentials = values @ weights.T
        spread = potentials.std(axis=0) + 1
        common: dict[str, Any] = {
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


def random_codes(encoding: Encoding, samples: int, seed: int = 0, density: float = 0.5) -> Codes:
    """``[samples, size]`` codes. A share of about ``density`` of them fire, each at any tick."""
    rng = np.random.default_rng(seed)
    shape = (samples, encoding.size)
    codes = rng.integers(1, encoding.window + 1, shape)
    return (codes * (rng.random(shape) < density)).astype(np.uint8)


def corner_cases(encoding: Encoding, seed: int = 0) -> dict[str, Codes]:
    """Extreme samples, by their descriptions.

    Busy and quiet ones alternate, so that state left over from one sample spoils the next.
    """
    size, window = encoding.size, encoding.window
    index = np.arange(size)
    cases = {
        "all inputs firing at random": random_codes(encoding, 1, seed, density=1)[0],
        "all inputs silent": np.zeros(size),
        "all inputs on the first tick": np.full(size, window),
        "the first input alone, on the last tick": index == 0,
        "all inputs on the last tick": np.ones(size),
        "the last input alone, on the first tick": (index == size - 1) * window,
        "every eighth input firing": (index % 8 == 0) * (index // 8 % window + 1),
        "a few inputs firing at random": random_codes(encoding, 1, seed, density=0.1)[0],
    }
    return {name: codes.astype(np.uint8) for name, codes in cases.items()}
