"""Trains float models from several seeds, as a user who has never heard of the hardware would.

    SPIKEFOLD_DATA=... python -m bench.recipes.plain [--keep-floats]

The weights are stored as float16, and the models that the bench measures are those stored ones.
Some are then converted with `--train` and no other option.
"""

import argparse
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import nn

from bench import measure
from bench.recipes import ttfs_models
from bench.recipes.conv_models import LeNet5
from bench.recipes.dense import HELD_OUT
from spikefold.network import Network
from spikefold.network.files import write_atomically
from spikefold.nn import train
from spikefold.quantize import convert

_BUILDERS = {"dense": partial(ttfs_models.dense, 128), "lenet5": LeNet5}
_EPOCHS = {"dense": 15, "lenet5": 8}


@dataclass(frozen=True)
class Plain:
    kind: str
    data_set: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.data_set}-{self.seed}"

    @property
    def path(self) -> Path:
        return measure.NETWORKS / "plain" / f"{self.name}.safetensors"

    @property
    def tuned_path(self) -> Path:
        return self.path.with_suffix(".spk")

    def tuned(self) -> Network:
        """Convert the model with `--train` and no other option."""
        data = measure.images(self.data_set, "train")
        return convert(self.trained(), data.x[: measure.CALIBRATION_SAMPLES], train=tuple(data))

    def trained(self) -> nn.Module:
        """Return the model with its committed weights."""
        model = _BUILDERS[self.kind]()
        model.load_state_dict(load_file(self.path))
        return model.eval()

    def train(self) -> None:
        """Train with plain Adam, and write the weights."""
        torch.manual_seed(self.seed)
        model = _BUILDERS[self.kind]()
        x, y = (torch.tensor(a[:-HELD_OUT]) for a in measure.images(self.data_set, "train"))
        settings = {"epochs": _EPOCHS[self.kind], "batch": 128, "rate": 3e-3, "decay": 0}
        train(model, x.unsqueeze(1) / 255, y.long(), **settings)
        write_atomically(self.path, save(model.half().state_dict()))


FASHION_SEEDS = {
    kind: [Plain(kind, "fashion-mnist", seed) for seed in range(1, 6)] for kind in _BUILDERS
}
MNIST = {kind: Plain(kind, "mnist", 1) for kind in _BUILDERS}
TUNED_DENSE = {"mnist": MNIST["dense"], "fashion-mnist": FASHION_SEEDS["dense"][0]}
TUNED = (*TUNED_DENSE.values(), MNIST["lenet5"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the plain models, and fine-tune some.")
    parser.add_argument("--keep-floats", action="store_true", help="only fine-tune")
    kinds = () if parser.parse_args().keep_floats else _BUILDERS
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    torch.set_flush_denormal(True)
    for kind in kinds:
        for model in (*FASHION_SEEDS[kind], MNIST[kind]):
            model.train()
    for model in TUNED:
        model.tuned().save(model.tuned_path)


if __name__ == "__main__":
    main()
