"""The models' accuracy

Shapes that neither the core nor the planner was tuned on, with torch's initial weights and seeded
random samples, half of whose values are 0. Each row sets the planner's area and the cycle model
beside nextpnr and the RTL.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn

import spikefold as sf
from bench import measure
from bench.cycles import modelled
from bench.figure import Figure
from spikefold.data import Data
from spikefold.program.capacity import core_for
from spikefold.program.planner import plan
from spikefold.program.ttfs import TtfsCapacity

_SAMPLES = 40


def dense_model(*sizes: int) -> nn.Module:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(sizes)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def _signal() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(3, 10, 7, padding="same"), nn.ReLU(), nn.MaxPool1d(3)),
        *(nn.Conv1d(10, 14, 5, dilation=2), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
        *(nn.Flatten(), nn.Linear(14, 6)),
    )


def _separable() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(2, 10, 3, 2, 1), nn.ReLU(), nn.Conv2d(10, 10, 3, 1, 1, groups=10), nn.ReLU()),
        *(nn.Conv2d(10, 18, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(18, 5)),
    )


def _separable_signal() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(6, 12, 5, 2), nn.ReLU(), nn.Conv1d(12, 12, 9, groups=12), nn.ReLU()),
        *(nn.Conv1d(12, 20, 1), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(20, 4)),
    )


_SHAPES = {
    "odd": ("ulx3s-25f", partial(dense_model, 333, 77, 29, 7), (333,), 5, 3),
    "deep": ("icebreaker", partial(dense_model, 40, *[12] * 9, 3), (40,), 4, 4),
    "signal": ("ulx3s-25f", _signal, (3, 128), 4, 4),
    "long-times": ("icebreaker", partial(dense_model, 200, 50, 10), (200,), 8, 8),
    "separable": ("ulx3s-25f", _separable, (2, 15, 11), 6, 7),
    "separable-signal": ("tang-nano-9k", _separable_signal, (6, 100), 5, 6),
}


def unseen(name: str) -> Iterator[Figure]:
    board, make, shape, weight_bits, time_bits = _SHAPES[name]
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(256, *shape)).clip(0).astype(np.float32)
    network = sf.convert(make(), x, weight_bits=weight_bits, time_bits=time_bits)
    design, x = measure.design(f"models-{name}", network, board), x[:_SAMPLES]
    build, capacity = design.build(), design.manifest.capacity
    yield from measure.build_figures(design, build)
    sizes = "-".join(str(span.size) for span in network.spans.values())
    label = f"{sizes}, {weight_bits} and {time_bits} bits, `{board}`"
    yield from measure.run_on(design, network, Data(x, None)).figures(label)

    yield from measure.estimate_figures(design, build)
    counted = []
    with sf.connect(f"sim:{design.folder}") as device:
        device.load(network)
        for sample in x:
            device.run(sample[np.newaxis])
            counted.append(device.latency_cycles or 0)
    assert isinstance(capacity, TtfsCapacity)
    for what, cycles, most in (
        ("the cycle model", modelled(capacity, network, x).latency.mean(), 2),
        ("the planner's cycles, with no samples", core_for(capacity).typical_cycles(network), None),
    ):
        error = round(100 * abs(cycles / np.mean(counted) - 1), 1)
        yield Figure(f"error of {what}", error, "%", at_most=most)
    if capacity.multiplies:
        adding = plan([network], design.board.chip, arithmetic="add")
        assert isinstance(adding.capacity, TtfsCapacity)
        cycles = modelled(adding.capacity, network, x).latency.mean()
        note = f"not built; about {adding.resources.luts:,} LUTs"
        yield Figure("with `--arithmetic add`, by the cycle model", cycles, "cycles", note=note)


ROWS = {f"models-{name}": partial(unseen, name) for name in _SHAPES}
