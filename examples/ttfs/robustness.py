"""What narrow widths, short windows and jitter cost: python -m examples.ttfs.robustness

The 784-128-10 reference networks are converted at each setting, and then fine-tuned for it for
two epochs. All else stays at 4 bits, and nothing presses for fewer spikes. Accuracy is on the test
sets. Where a run ends worse on held-out training images, its point is the plain network's.
"""

import io
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from examples.common import (
    BUNDLED_WEIGHTS,
    DATA_SETS,
    bundled_model,
    parse_options,
    print_table,
    raw_images,
    save_plot,
)
from spikefold import Network, convert
from spikefold.data import Data
from spikefold.quantize.tuning import Twin

SWEEPS: dict[str, tuple[str, tuple[float, ...]]] = {
    "time_bits": ("time bits", (4, 3, 2, 1)),
    "weight_bits": ("weight bits", (4, 3, 2)),
    "windows": ("window, in ticks", (15, 10, 5, 2)),
    "jitter": ("jitter, in ticks", (0, 1, 2, 4)),
}
"""Each starts from the usual setting."""
WEIGHTS = {
    "mnist": Path(__file__).parents[2] / "bench" / "networks" / "dense-mnist.safetensors",
    "fashion-mnist": BUNDLED_WEIGHTS,
}
QUICK_IMAGES = 6000
KINDS = ("plain", "fine-tuned")
Scores = dict[str, dict[float, tuple[float, float]]]
"""Maps a sweep and then a setting to the plain and the fine-tuned network's accuracy."""


def percent_right(network: Network, test: Data, jitter: float) -> float:
    """Through the twin, which is the golden model when there is no jitter."""
    torch.manual_seed(0)
    x = torch.from_numpy(network.encoding.preprocessing.apply(test.x))
    with torch.no_grad():
        guesses = Twin(network)(x, jitter).outputs[:, 0].argmax(1)
    return 100 * float(np.mean(guesses.numpy() == test.y))


@cache
def compare(
    data: Path, data_set: str, quick: bool, device: str, **setting: Any
) -> tuple[float, float]:
    """The plain and the fine-tuned network's accuracy."""
    model = bundled_model(WEIGHTS[data_set])
    x, y = raw_images(data, data_set, "train")
    # The float model never saw the last images, so they judge the two networks fairly.
    train = (x[-QUICK_IMAGES:], y[-QUICK_IMAGES:]) if quick else (x, y)
    test = raw_images(data, data_set, "t10k", 1000 if quick else None)
    jitter = setting.pop("jitter", 0)
    converted = partial(convert, model, x[:512], **{"weight_bits": 4, "time_bits": 4} | setting)
    with redirect_stderr(io.StringIO()):  # Each conversion's own table.
        plain = converted()
        tuned = converted(
            train=train, spikes=1, work=1, epochs=2, distill=0.8, jitter=jitter, device=device
        )
    return percent_right(plain, test, jitter), percent_right(tuned, test, jitter)


def measure(data_set: str, options: Namespace) -> Scores:
    scores: Scores = {}
    for name, (_, values) in SWEEPS.items():
        for value in values[-1:] if options.quick else values:
            setting = {} if value == values[0] else {name: value}
            pair = compare(options.data, data_set, options.quick, options.device, **setting)
            scores.setdefault(name, {})[value] = pair
    return scores


def plot(results: dict[str, Scores]) -> Figure:
    figure = Figure(figsize=(12, 5), layout="constrained")
    grid = figure.subplots(len(results), len(SWEEPS), sharey="row", squeeze=False)
    for row, (data_set, scores) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel(f"{DATA_SETS[data_set]}, % right")
        for axes, (name, curve) in zip(row, scores.items(), strict=True):
            axes.plot(list(curve), list(curve.values()), "o-", label=KINDS)
            axes.set(xlabel=SWEEPS[name][0], xticks=list(curve))
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    return figure


def main(argv: Sequence[str] | None = None) -> dict[str, Scores]:
    options = parse_options("Accuracy against widths and jitter.", "ttfs-robustness.png", argv)
    data_sets = ["fashion-mnist"] if options.quick else list(DATA_SETS)
    results = {name: measure(name, options) for name in data_sets}
    heading = ["setting", *(f"{DATA_SETS[name]}, {kind}" for name in results for kind in KINDS)]
    rows = [
        [f"{SWEEPS[name][0]}: {value}"]
        + [f"{score:.2f}" for scores in results.values() for score in scores[name][value]]
        for name, curve in next(iter(results.values())).items()
        for value in curve
    ]
    print_table([heading, *rows])
    save_plot(plot(results), options.out)
    return results


if __name__ == "__main__":
    main()
