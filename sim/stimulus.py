"""Input codes that real data seldom holds."""

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Encoding

Codes = NDArray[np.uint8]


def random_codes(encoding: Encoding, samples: int, seed: int = 0, density: float = 0.5) -> Codes:
    """``[samples, size]`` codes, of which about ``density`` fire, at any tick."""
    rng = np.random.default_rng(seed)
    shape = (samples, encoding.size)
    codes = rng.integers(1, encoding.window + 1, shape)
    return (codes * (rng.random(shape) < density)).astype(np.uint8)


def corner_cases(encoding: Encoding, seed: int = 0) -> dict[str, Codes]:
    """One sample for each name. Full and empty ones alternate, so that leftovers show."""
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
