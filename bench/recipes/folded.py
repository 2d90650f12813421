"""Trains the folded reference classifiers: 2 layers of 100 nodes, 100 loops, θ = 0.5, coupled map.

    SPIKEFOLD_DATA=... python -m bench.recipes.folded [NAME ...] [--device cuda]

The denoiser's weights are from ``python -m examples.folded.denoise --save FILE``. All three
networks take flat pixels scaled by 1/255 with nothing subtracted, so a dark pixel stays zero.
The committed weights were trained with ``--device cuda``. Another device draws other random
numbers, and so gives other weights.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from bench.recipes.augment import warp
from bench.recipes.data import images
from bench.recipes.dense import HELD_OUT
from bench.recipes.folded_models import PIXELS, classifier, denoiser
from spikefold.network.files import write_atomically
from spikefold.nn import FoldedNet, rounding_noise, train


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Settings chosen on the held-out training images."""

    augment: Callable[[Tensor], Tensor]
    epochs: int
    rate: float
    decay: float


RECIPES = {
    "mnist": Recipe(
        augment=lambda images: warp(images, 0.07),
        epochs=200,
        rate=6e-3,
        decay=0.1,
    ),
    "fashion-mnist": Recipe(
        augment=lambda images: functional.dropout(warp(images, 0.015), 0.05),
        epochs=120,
        rate=3e-3,
        decay=0.2,
    ),
}
WEIGHTS = {
    name: Path(__file__).parents[1] / "networks" / f"folded-{name}.safetensors"
    for name in (*RECIPES, "denoise")
}


def trained(name: str) -> FoldedNet:
    """A reference network with its committed weights."""
    model = denoiser() if name == "denoise" else classifier()
    model.load_state_dict(load_file(WEIGHTS[name]))
    return model


def noisy_images(folder: Path, split: str, limit: int | None = None) -> tuple[Tensor, Tensor]:
    """Fashion-MNIST with seeded noise, and without: the denoiser's inputs and targets."""
    clean, _ = images(folder, "fashion-mnist", split, limit)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    return (clean + noise).clamp(0, 1), clean


def fit(recipe: Recipe, x: Tensor, labels: Tensor) -> FoldedNet:
    """Train on the device that holds ``x``."""
    torch.manual_seed(0)
    model = classifier().to(x.device)
    with model.input.register_forward_hook(rounding_noise):
        train(model, x, labels, batch=512, **vars(recipe))
    return model.cpu()


def epoch_seconds(x: Tensor, y: Tensor, *, batch: int = 128, repeats: int = 3) -> dict[str, float]:
    """The least CPU time of an epoch, for the ``folded`` classifier and a ``dense`` 784-100-100-10.

    Both go through the same loop, in turns, with no augmentation.
    """
    dense = nn.Sequential(
        nn.Linear(PIXELS, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10)
    )
    models = {"folded": classifier(), "dense": dense}
    seconds = dict.fromkeys(models, float("inf"))
    for _ in range(repeats):
        for name, model in models.items():
            start = time.process_time()
            train(model, x, y, epochs=1, batch=batch, rate=1e-3, decay=0.05)
            seconds[name] = min(seconds[name], time.process_time() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the folded reference networks.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(RECIPES)}")
    parser.add_argument("--device", default="cpu", help="the torch device to train on")
    options = parser.parse_args()
    if unknown := set(options.names) - set(RECIPES):
        parser.error(f"no recipe is named {unknown.pop()!r}; choose from {', '.join(RECIPES)}")
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    for name in options.names or RECIPES:
        x, y = images(Path(os.environ["SPIKEFOLD_DATA"]), name, "train")
        model = fit(
            RECIPES[name], x[:-HELD_OUT].to(options.device), y[:-HELD_OUT].to(options.device)
        )
        write_atomically(WEIGHTS[name], save(model.state_dict()))


if __name__ == "__main__":
    main()
