"""Trains LeNet-5 and ResNet-8 in plain floating point, with nothing done for the hardware.

    SPIKEFOLD_DATA=... python -m bench.recipes.conv [--device cuda]

The committed weights were trained with ``--device cuda``. Another device draws other random
numbers, and so gives other weights.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from bench.recipes.augment import SIDE, warp
from bench.recipes.conv_models import LeNet5, ResNet8
from bench.recipes.data import images
from bench.recipes.dense import HELD_OUT
from spikefold.network.files import write_atomically
from spikefold.nn import train


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: Callable[[], nn.Module]
    data_set: str
    warp: float
    epochs: int


RECIPES = {
    "lenet5-mnist": Recipe(model=LeNet5, data_set="mnist", warp=0.06, epochs=40),
    "lenet5-fashion-mnist": Recipe(model=LeNet5, data_set="fashion-mnist", warp=0.02, epochs=50),
    "resnet8-fashion-mnist": Recipe(model=ResNet8, data_set="fashion-mnist", warp=0.03, epochs=30),
}
WEIGHTS = {name: Path(__file__).parents[1] / "networks" / f"{name}.safetensors" for name in RECIPES}


def trained(name: str) -> nn.Module:
    """A reference network with its committed weights."""
    model = RECIPES[name].model()
    model.load_state_dict(load_file(WEIGHTS[name]))
    return model.eval()


def fit(recipe: Recipe, x: Tensor, labels: Tensor) -> nn.Module:
    """Train on the device that holds the flat images ``x``."""
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model = recipe.model().to(x.device)
    train(
        model,
        x,
        labels,
        epochs=recipe.epochs,
        batch=256,
        rate=5e-3,
        decay=0.1,
        augment=lambda images: warp(images, recipe.warp).view(-1, 1, SIDE, SIDE),
    )
    return model.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the convolutional reference networks.")
    parser.add_argument("--device", default="cpu", help="the torch device to train on")
    device = parser.parse_args().device
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    for name, recipe in RECIPES.items():
        x, y = images(Path(os.environ["SPIKEFOLD_DATA"]), recipe.data_set, "train")
        model = fit(recipe, x[:-HELD_OUT].to(device), y[:-HELD_OUT].to(device))
        write_atomically(WEIGHTS[name], save(model.state_dict()))


if __name__ == "__main__":
    main()
