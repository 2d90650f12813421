"""Plain models

Float models from `bench/recipes/plain.py`, trained with plain Adam and with nothing done for the
hardware. Conversion is calibrated on 512 training images, with no labels.
"""

from collections.abc import Iterator

import numpy as np

from bench import measure
from bench.figure import Figure
from bench.recipes.plain import FASHION_SEEDS

_MODELS = {"dense": "784-128-10", "lenet5": "LeNet-5"}


def rounding() -> Iterator[Figure]:
    """Fashion-MNIST test accuracy lost at 4 bits with no training, as the mean of five models that
    were trained from different seeds."""
    for kind, title in _MODELS.items():
        networks = (
            measure.converted(model.trained(), model.data_set, weight_bits=4, time_bits=4)
            for model in FASHION_SEEDS[kind]
        )
        losses = [measure.loss(title, network, 0.4).value for network in networks]
        note = f"each seed: {', '.join(f'{loss:.2f}' for loss in losses)}"
        yield Figure(title, round(float(np.mean(losses)), 3), "points", at_most=0.4, note=note)


ROWS = {"plain-rounding": rounding}
