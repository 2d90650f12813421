"""Plain models

Float models from `bench/recipes/plain.py`, trained with plain Adam and with nothing done for the
hardware. Conversion is calibrated on 512 training images, with no labels.
"""

from collections.abc import Iterator

import numpy as np

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.recipes.plain import FASHION_SEEDS, MNIST, TUNED, TUNED_DENSE, Plain
from bench.rows.records import build_and_run

_MODELS = {"dense": "784-128-10", "lenet5": "LeNet-5"}
_TRAINED_GOALS = dict(zip(TUNED, (98.0, 88.8, 99.0), strict=True))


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


def training() -> Iterator[Figure]:
    """Test accuracy after `--train` with no other option. The float models have not seen the
    images that fine-tuning holds out."""
    for model, goal in _TRAINED_GOALS.items():
        network, data = sf.load(model.tuned_path), measure.images(model.data_set)
        tuning = network.report["tuning"]
        note = (
            f"float {measure.float_percent(model.trained(), data):.2f}%; "
            "{weight_bits}-bit weights, {time_bits}-bit times; ".format(**network.report)
            + f"{tuning['tuned']['work'] / tuning['plain']['work']:.0%} of the work"
        )
        label = f"{_MODELS[model.kind]}, {TITLES[model.data_set]}"
        yield Figure(label, measure.percent_right(network, data), "%", goal, note=note)


def _fastest(model: Plain, board: str, us: float) -> Iterator[Figure]:
    return build_and_run(model.tuned_path, board, _TRAINED_GOALS[model], us, goal="latency")


def fashion() -> Iterator[Figure]:
    """784-128-10 on `ulx3s-25f`, with only `--train` and `--goal latency`."""
    return _fastest(TUNED_DENSE["fashion-mnist"], "ulx3s-25f", 3.0)


def mnist() -> Iterator[Figure]:
    """784-128-10 on `ulx3s-85f`, with only `--train` and `--goal latency`."""
    return _fastest(MNIST["dense"], "ulx3s-85f", 1.4)


def icebreaker() -> Iterator[Figure]:
    """784-128-10, with only `--train` and `--goal latency`."""
    return _fastest(MNIST["dense"], "icebreaker", 20)


def lenet() -> Iterator[Figure]:
    """LeNet-5 on `ulx3s-85f`, with only `--train` and `--goal latency`."""
    return _fastest(MNIST["lenet5"], "ulx3s-85f", 13)


ROWS = {
    "plain-rounding": rounding,
    "plain-training": training,
    "plain-latency-fashion-mnist": fashion,
    "plain-latency-mnist": mnist,
    "plain-latency-icebreaker": icebreaker,
    "plain-latency-lenet": lenet,
}
