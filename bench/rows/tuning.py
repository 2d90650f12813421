"""Fine-tuning

Networks fine-tuned by `bench/recipes/ttfs.py`, with every choice made on held-out training images.
Spikes a neuron counts hidden neurons, before pooling, on 2,000 test images.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.recipes.plain import TUNED_DENSE
from bench.recipes.ttfs import FASHION, MNIST, RECIPES, converted, path
from spikefold.network import INPUT, load
from spikefold.nn import train
from spikefold.quantize.judging.comparison import Reading
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.tuning import Lessons, Tuning
from spikefold.quantize.tuning.trainer import Trainer

_VGG = "tuned-vgg-fashion-mnist"


def _scores(name: str, label: str, percent: float, spikes: float) -> Iterator[Figure]:
    network, data = load(path(name)), measure.images(RECIPES[name].data_set)
    yield Figure(f"{label}: accuracy", measure.percent_right(network, data), "%", at_least=percent)
    data = measure.strided(data, 2000)
    counts = network.count_spikes(data.x)
    note = f"and {counts.pop(INPUT)[0] / len(data.x):.0f} input spikes a sample"
    fired, neurons = np.sum(list(counts.values()), axis=0)
    yield Figure(f"{label}: spikes a neuron", float(fired / neurons), at_most=spikes, note=note)


def accuracy() -> Iterator[Figure]:
    """On the test sets, with 4-bit weights and times unless a figure says otherwise."""
    for kind, model, goals, spikes in (
        ("dense", "784-128-10", (98.0, 88.8), 0.15),
        ("lenet5", "LeNet-5", (99.2, 90.8), 0.2),
    ):
        for data_set, goal in zip((MNIST, FASHION), goals, strict=True):
            label = f"{model}, {TITLES[data_set]}"
            yield from _scores(f"tuned-{kind}-{data_set}", label, goal, spikes)
    for data_set, title in TITLES.items():
        name = f"tuned-2bit-{data_set}"
        real = measure.float_percent(RECIPES[name].model(RECIPES[name]), measure.images(data_set))
        fixed = measure.percent_right(load(path(name)), measure.images(data_set))
        note = f"float {real:.2f}%, fixed {fixed:.2f}% after more training, on distorted images"
        label = f"784-128-10, {title}, 2-bit weights: loss"
        yield Figure(label, round(real - fixed, 2), "points", at_most=1.5, note=note)


def vgg() -> Iterator[Figure]:
    """Six 3×3 convolutions of 32 to 128 channels, at 4 bits, on `ulx3s-85f`."""
    yield from _scores(_VGG, "Fashion-MNIST", 93.0, 0.3)
    network = load(path(_VGG))
    design = measure.design(_VGG, network, "ulx3s-85f")
    yield from measure.build_figures(design, design.build())
    data = measure.strided(measure.images(FASHION), 20)
    yield from measure.run_on(design, network, data).figures(TITLES[FASHION])


def latency() -> Iterator[Figure]:
    """The 784-128-10 networks of `plain-training`, which have only `--train`, against plain
    conversion. All run on one `ulx3s-25f` design, planned for the plain networks. Cycles are for
    1,000 test images."""
    plain = {name: measure.converted(model.trained(), name) for name, model in TUNED_DENSE.items()}
    design = measure.design("tuning-latency", [*plain.values()], "ulx3s-25f")
    for data_set, title in TITLES.items():
        networks = plain[data_set], load(TUNED_DENSE[data_set].tuned_path)
        data = measure.images(data_set)
        runs = [measure.run_on(design, each, measure.strided(data, 1000)) for each in networks]
        yield Figure(f"{title}: differences from golden", runs[1].differences, at_most=0)
        slow, fast = (run.latency_cycles for run in runs)
        note = f"from {slow:.0f} to {fast:.0f} cycles"
        yield Figure(f"{title}: latency saved", 100 * (1 - fast / slow), "%", 20, note=note)
        before, after = (measure.percent_right(each, data) for each in networks)
        note = f"from {before:.2f}% to {after:.2f}%"
        yield Figure(f"{title}: loss", round(before - after, 2), "points", at_most=0.3, note=note)


def _epoch(name: str, label: str, samples: int) -> Figure:
    recipe, tuning = RECIPES[name], Tuning(device="cpu")
    model, data = recipe.model(recipe), measure.images(recipe.data_set, "train", samples)
    network, standard = converted(recipe), Standard(task="classifier", aims=(), reading=Reading())
    teacher = torch.no_grad()(lambda x: model(torch.from_numpy(x)).numpy())
    lessons = Lessons(tuple(data), network, standard, teacher, tuning.distill)
    trainer = Trainer(network, lessons, tuning)
    ours = measure.seconds(partial(trainer.epoch, trainer.schedule.epochs - 1))
    x, y = map(torch.tensor, (lessons.inputs(lessons.trained), data.y[lessons.trained]))
    settings = {"epochs": 1, "batch": trainer.schedule.batch, "rate": 1e-3, "decay": 0}
    theirs = measure.seconds(partial(train, model, x, y.long(), **settings))
    note = f"{ours:.2f} s against {theirs:.2f} s, for {len(x):,} images"
    return Figure(f"{label}: over a float epoch", ours / theirs, "×", at_most=3, note=note)


def speed() -> Iterator[Figure]:
    """An epoch of fine-tuning on the CPU, against the float model's with fused Adam and the same
    batches. Fine-tuning also warps its images. Each is the best of three."""
    yield _epoch("tuned-dense-fashion-mnist", "784-128-10", 60_000)
    yield _epoch("tuned-lenet5-fashion-mnist", "LeNet-5", 10_000)


ROWS = {
    "tuning-accuracy": accuracy,
    "tuning-vgg": vgg,
    "tuning-latency": latency,
    "tuning-speed": speed,
}
