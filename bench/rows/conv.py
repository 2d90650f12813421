"""Convolutions

LeNet-5 and ResNet-8, trained as ordinary ReLU networks and converted with no fine-tuning.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import cache

import torch

from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.recipes.conv import RECIPES, trained
from spikefold.network import Network

_IMAGES = 1000
_RESNET = "resnet8-fashion-mnist"


@cache
def network(name: str, bits: int = 4) -> Network:
    data_set = RECIPES[name].data_set
    return measure.converted(trained(name), data_set, weight_bits=bits, time_bits=bits)


def accuracy() -> Iterator[Figure]:
    """Test accuracy lost, with weights and spike times of the same width."""
    for name, recipe in RECIPES.items():
        title, most = ("ResNet-8", 0.8) if name == _RESNET else ("LeNet-5", 0.6)
        for bits, goal in ((4, most), (8, 0.1)):
            label = f"{title}, {TITLES[recipe.data_set]}, {bits} bits"
            yield measure.loss(label, network(name, bits), goal)


def lenet_ulx3s() -> Iterator[Figure]:
    """4 bits, `--goal latency --arithmetic add`, one bitstream for both networks."""
    networks = {name: network(f"lenet5-{name}") for name in TITLES}
    design = measure.design(
        "lenet-ulx3s-25f", [*networks.values()], "ulx3s-25f", goal="latency", arithmetic="add"
    )
    yield from measure.build_figures(design, design.build(), mhz=100)
    for (name, title), most in zip(TITLES.items(), (4200, 4800), strict=True):
        data = measure.strided(measure.images(name), _IMAGES)
        yield from measure.run_on(design, networks[name], data).figures(title, cycles=most)


def _one(name: str, board: str, mhz: float, images: int) -> Iterator[Figure]:
    design = measure.design(f"{name}-{board}", network(name), board)
    data_set = RECIPES[name].data_set
    yield from measure.build_figures(design, design.build(), mhz=mhz)
    data = measure.strided(measure.images(data_set), images)
    yield from measure.run_on(design, network(name), data).figures(TITLES[data_set])


def lenet_icebreaker() -> Iterator[Figure]:
    """4 bits, the default goal."""
    return _one("lenet5-mnist", "icebreaker", 30, 200)


def lenet_large() -> Iterator[Figure]:
    """4 bits, the default goal. This is about the largest core that the planner chooses."""
    return _one("lenet5-mnist", "ulx3s-85f", 100, 500)


def resnet_ulx3s() -> Iterator[Figure]:
    """4 bits, the default goal."""
    return _one(_RESNET, "ulx3s-25f", 90, 200)


def golden() -> Iterator[Figure]:
    """LeNet-5 on the 10,000 MNIST test images. torch gets the best of three batch sizes."""
    model, x = trained("lenet5-mnist"), measure.images("mnist").x
    inputs, fixed = torch.tensor(x).unsqueeze(1) / 255, network("lenet5-mnist")
    with torch.inference_mode():
        theirs = min(
            measure.seconds(lambda size=size: [model(batch) for batch in inputs.split(size)])
            for size in (100, 500, 2000)
        )
    ours = measure.seconds(lambda: fixed.run(x))
    note = f"{ours:.2f} s against {theirs:.2f} s"
    yield Figure("golden model's time over torch's", ours / theirs, "×", at_most=3, note=note)


def resnet18() -> Iterator[Figure]:
    """timm's published ResNet-18 weights, at 8 bits on 128 images of 224 × 224. The images are
    noise with a photograph's spectrum, so this says nothing about accuracy on ImageNet."""
    line = [sys.executable, "-m", "bench.recipes.conv_resnet18"]
    found = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    yield Figure("convert, processor time", found["convert_cpu_seconds"], "s")
    yield Figure("golden model, an image", 1000 * found["golden_cpu_seconds_a_sample"], "ms")
    yield Figure("peak memory", found["peak_megabytes"], "MB")
    yield Figure("RMS error of the logits", 100 * found["error"], "%")


ROWS = {
    "conv-accuracy": accuracy,
    "conv-lenet-ulx3s-25f": lenet_ulx3s,
    "conv-lenet-ulx3s-85f": lenet_large,
    "conv-lenet-icebreaker": lenet_icebreaker,
    "conv-resnet-ulx3s-25f": resnet_ulx3s,
    "conv-golden": golden,
    "conv-resnet18": resnet18,
}
