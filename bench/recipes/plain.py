"""Trains float models from several seeds, as a user who has never heard of the hardware would.

    SPIKEFOLD_DATA=... python -m bench.recipes.plain

The weights are stored as float16, and the models that the bench measures are those stored ones.
"""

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
from spikefold.network.files import write_atomically
from spikefold.nn import train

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


def main() -> None:
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    torch.set_flush_denormal(True)
    for kind in _BUILDERS:
        for model in (*FASHION_SEEDS[kind], MNIST[kind]):
            model.train()


if __name__ == "__main__":
    main()
