"""Training image classifiers over a range of one setting, and plotting what they score."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any, Self

import torch
from matplotlib.figure import Figure
from torch import Tensor

from examples.common import DATA_SETS, images, percent_right, print_table, save_plot, summary
from spikefold.nn import FoldedNet, train

Curves = dict[str, list[list[float]]]
"""Maps a curve's name to its accuracies, by the setting's value and then by seed."""


@dataclass(frozen=True)
class Task:
    """A data set, and how long to train on it."""

    training: tuple[Tensor, ...]
    test: tuple[Tensor, ...]
    seeds: int
    epochs: int
    batch: int

    @classmethod
    def load(cls, data_set: str, options: argparse.Namespace) -> Self:
        def split(name: str, limit: int) -> tuple[Tensor, ...]:
            parts = images(options.data, data_set, name, limit if options.quick else None)
            return tuple(part.to(options.device) for part in parts)

        training, test = split("train", 2000), split("t10k", 200)
        if options.quick:
            return cls(training, test, seeds=1, epochs=2, batch=64)
        return cls(training, test, seeds=3, epochs=15, batch=512)

    def trained(self, **settings: Any) -> Iterator[FoldedNet]:
        """One network for each seed."""
        x, y = self.training
        for seed in range(self.seeds):
            torch.manual_seed(seed)
            model = FoldedNet(x.shape[1], seed=seed, **settings).to(x.device)
            train(model, x, y, epochs=self.epochs, batch=self.batch, rate=6e-3, decay=0.1)
            yield model

    def score(self, model: FoldedNet) -> float:
        return percent_right(model, *self.test)


def report(
    setting: str, values: Sequence[float], results: dict[str, Curves], options: argparse.Namespace
) -> None:
    """A table and a panel for each data set."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(1, 2), results.items(), strict=True):
        columns = [map(summary, scores) for scores in curves.values()]
        print(f"{DATA_SETS[name]}, test accuracy in %\n")
        print_table([(setting, *curves), *zip(values, *columns, strict=True)])
        for label, scores in curves.items():
            axes.plot(values, [*map(mean, scores)], "o-", markersize=4, label=label)
            axes.fill_between(values, [*map(min, scores)], [*map(max, scores)], alpha=0.2)
        axes.set(xscale="log", xlabel=setting, ylabel="test accuracy (%)", title=DATA_SETS[name])
        axes.set_xticks(values, map(str, values))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    save_plot(figure, options.out)
