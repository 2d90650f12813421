"""The tools' own time

Wall time, on 784-128-10 and Fashion-MNIST unless a row says otherwise. Commands include Python's
start and its imports.
"""

import os
import shutil
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.measure import command, seconds
from bench.recipes.dense import BUNDLED
from bench.rows import conv, dense
from spikefold.boards.catalog import load_board
from spikefold.program.planner import plan

_NAME = "fashion-mnist"


def _images(count: int) -> np.ndarray:
    return np.resize(measure.images(_NAME).x, (count, 28, 28))


def _saved(name: str, count: int) -> Path:
    path = measure.WORK / f"{name}-{count}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=_images(count))
    return path


def commands() -> Iterator[Figure]:
    """The command line, on the usual amount of data and on ten times as much."""
    net, folder = measure.WORK / "tools.spk", measure.WORK / "tools"
    yield Figure("`--help`", seconds(lambda: command("--help")), "s", at_most=0.3)
    for count in (5120, 512):
        line = ["convert", dense.MODEL, "--weights", BUNDLED / "weights.safetensors", "-o", net]
        line += ["--calibrate", _saved("calibration", count)]
        took = seconds(partial(command, *line), 1)
        yield Figure(f"`convert`, {count:,} samples", took, "s", at_most=15)
    generate = ("generate", net, "--board", "ulx3s-25f", "-o", folder)
    yield Figure("`generate`", seconds(lambda: command(*generate), 1), "s")
    for count in (10_000, 100_000):
        line = ["infer", net, "--data", _saved("test", count)]
        yield Figure(f"`infer`, {count:,} images", seconds(partial(command, *line)), "s")
    command("build", folder)
    yield Figure("`build`, unchanged", seconds(lambda: command("build", folder)), "s", at_most=2)


def golden() -> Iterator[Figure]:
    """`Network.run` on uint8 images. Memory is NumPy's peak, less the array that is returned."""
    network = dense.network(_NAME)
    yield Figure("one image", 1e6 * seconds(partial(network.run, _images(1)), 100), "µs")
    for count in (10_000, 100_000):
        x = _images(count)
        rate = count / seconds(partial(network.run, x))
        yield Figure(f"{count:,} images", rate, "images/s", at_least=100_000)
        tracemalloc.start()
        kept = network.run(x).nbytes
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield Figure(f"{count:,} images: memory", (peak - kept) / 1e6, "MB")


def wide() -> Iterator[Figure]:
    """`convert` of a random 16-N-3 model on 500 samples, with its search for the widths."""
    x = np.random.default_rng(0).normal(size=(500, 16))
    for neurons in (5_000, 50_000):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, neurons), nn.ReLU(), nn.Linear(neurons, 3))
        yield Figure(f"{neurons:,} neurons", seconds(partial(sf.convert, model, x), 1), "s")


def planner() -> Iterator[Figure]:
    """`plan` for `ulx3s-85f`, with nothing cached."""
    path, chip = measure.WORK / "planned.spk", load_board("ulx3s-85f").chip
    for title, network in (
        ("784-128-10", dense.network(_NAME)),
        ("LeNet-5", conv.network("lenet5-mnist")),
        ("ResNet-8", conv.network("resnet8-fashion-mnist")),
    ):
        network.save(path)
        yield Figure(title, seconds(lambda: plan([sf.load(path)], chip)), "s", at_most=2)


def simulators() -> Iterator[Figure]:
    """The default design for `ulx3s-25f`. cocotb's times include loading and all of the trials."""
    network = dense.network(_NAME)
    design = measure.design("tools-simulators", network, "ulx3s-25f")
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SPIKEFOLD_CACHE=cache):
        compiling = seconds(lambda: sf.connect(f"sim:{design.folder}").close(), 1)
        yield Figure("virtual board: compiling, once", compiling, "s")
        with sf.connect(f"sim:{design.folder}") as device:
            yield Figure("virtual board: loading", seconds(lambda: device.load(network), 1), "s")
            for count, most in ((1000, None), (10_000, 60)):
                took = seconds(partial(device.run, _images(count)), 1)
                yield Figure(f"virtual board: {count:,} images", took, "s", at_most=most)
    for count in (10, 100):
        took = seconds(partial(design.verify, _images(count)), 1)
        yield Figure(f"cocotb on Icarus: {count} images", took, "s")


def demo() -> Iterator[Figure]:
    """`spikefold demo` with the tools installed and compiled, but no result of theirs cached."""
    folder = measure.WORK / "demo"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SPIKEFOLD_CACHE=cache):
        for label in ("the demo", "again, with its results cached"):
            yield Figure(label, seconds(lambda: command("demo", "-o", folder), 1), "s", at_most=240)


ROWS = {
    "tools-commands": commands,
    "tools-golden": golden,
    "tools-wide": wide,
    "tools-planner": planner,
    "tools-simulators": simulators,
    "tools-demo": demo,
}
