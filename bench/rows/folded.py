"""The folded core

A `FoldedNet` with two layers of 100 nodes, 100 loops and θ = 0.5, at this core's default widths.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.recipes import folded
from spikefold.network import Network

_IMAGES = 1000


@cache
def network(name: str) -> Network:
    return measure.converted(folded.trained(name), name)


def accuracy() -> Iterator[Figure]:
    """The denoiser's inputs have noise of σ = 1 added, and are clipped to [0, 1]."""
    for (name, title), least in zip(TITLES.items(), (98.0, 88.0), strict=True):
        yield measure.loss(f"{title}: lost", network(name), 0.3)
        right = measure.percent_right(network(name), measure.images(name))
        yield Figure(f"{title}: accuracy", right, "%", at_least=least)
    model, folder = folded.trained("denoise"), measure.data_folder()
    calibration, _ = folded.noisy_images(folder, "train", measure.CALIBRATION_SAMPLES)
    noisy, clean = folded.noisy_images(folder, "t10k")
    error = np.mean((sf.convert(model, calibration).run(noisy) - clean.numpy()) ** 2)
    with torch.inference_mode():
        note = f"float {torch.mean((model(noisy) - clean) ** 2):.4f}"
    yield Figure("denoising: mean squared error", round(float(error), 4), at_most=0.0254, note=note)


def _on(board: str, goal: str, *, us: float | None = None, **limits: int) -> Iterator[Figure]:
    design = measure.design(f"folded-{board}", network("mnist"), board, goal=goal)
    yield from measure.build_figures(design, design.build(), **limits)
    data = measure.strided(measure.images("mnist"), _IMAGES)
    (verified,) = design.verify(data.x[:2]).values()
    yield Figure("mismatches in cocotb", verified.mismatches, at_most=0)
    yield from measure.run_on(design, network("mnist"), data).figures("MNIST", us=us)


def icebreaker() -> Iterator[Figure]:
    """`--goal area`"""
    return _on("icebreaker", "area", mhz=24, luts=1500)


def ulx3s() -> Iterator[Figure]:
    """`--goal latency`"""
    return _on("ulx3s-45f", "latency", us=15)


def training() -> Iterator[Figure]:
    """The processor time of an MNIST epoch in batches of 128, against a dense 784-100-100-10."""
    seconds = folded.epoch_seconds(*folded.images(measure.data_folder(), "mnist", "train"))
    note = "{folded:.2f} s against {dense:.2f} s".format(**seconds)
    yield Figure("an epoch", seconds["folded"] / seconds["dense"], "×", at_most=2, note=note)


ROWS = {
    "folded-accuracy": accuracy,
    "folded-icebreaker": icebreaker,
    "folded-ulx3s-45f": ulx3s,
    "folded-training": training,
}
