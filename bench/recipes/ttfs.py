"""Fine-tunes the TTFS reference networks, through ``convert`` as a user would.

    SPIKEFOLD_DATA=... python -m bench.recipes.ttfs [NAME...]

Each recipe asks for something that the defaults do not: set widths, fewer spikes or a longer run.
`plain.py` makes the networks that have only `--train`.

Settings were chosen on the training images that fine-tuning holds out. The committed networks were
trained on a GPU, but for those that name the CPU. Another device draws other random numbers, and so
gives other weights.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.measure import NETWORKS, images
from bench.recipes import conv, dense, ttfs_models
from bench.recipes.augment import SIDE, warp
from spikefold.models import load_model
from spikefold.network import Network
from spikefold.nn import train
from spikefold.quantize import convert

MNIST, FASHION = "mnist", "fashion-mnist"


@dataclass(frozen=True)
class Distortion:
    """Distorts a shuffled batch. Warping blurs, so only a ``share`` of the batch is warped."""

    warp: float
    share: float = 0.5
    mirror: bool = False

    def __call__(self, batch: Tensor) -> Tensor:
        flat, every = batch.flatten(1).clone(), round(1 / self.share)
        flat[::every] = warp(flat[::every], self.warp)
        if self.mirror:
            half = flat[: len(flat) // 2].view(-1, SIDE, SIDE)
            half.copy_(half.flip(2))
        return flat.view(batch.shape)


@dataclass(frozen=True)
class Recipe:
    data_set: str
    model: Callable[["Recipe"], nn.Module]
    """Gives the float model."""
    bits: tuple[int, int]
    """The bits of a weight, and of a spike time."""
    augment: Distortion
    options: dict[str, Any]
    calibration: int = 1024


def reference_dense(recipe: Recipe) -> nn.Module:
    return load_model(f"{dense.BUNDLED / 'model.py'}:Model", dense.WEIGHTS[recipe.data_set])


def reference_lenet(recipe: Recipe) -> nn.Module:
    return conv.trained(f"lenet5-{recipe.data_set}")


def fresh(build: Callable[[], nn.Module], epochs: int, recipe: Recipe) -> nn.Module:
    """Trained in floating point, on none of the images that fine-tuning holds out."""
    device = recipe.options.get("device") or ("cuda" if torch.cuda.is_available() else "cpu")
    x, y = (torch.tensor(a[: -dense.HELD_OUT]).to(device) for a in images(recipe.data_set, "train"))
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model = build().to(device)
    settings = {"batch": 256, "rate": 5e-3, "decay": 0.1, "augment": recipe.augment}
    train(model, x.unsqueeze(1) / 255, y.long(), epochs=epochs, **settings)
    return model


def _long(**options: Any) -> dict[str, Any]:
    """With new images in each epoch a long run outgrows its float model, so it distils less."""
    return {"distill": 0, "max_loss": 2, "batch": 512, "rate": 0.01} | options


_on_cpu = partial(_long, batch=256, rate=0.02, device="cpu")

RECIPES = {
    "tuned-dense-mnist": Recipe(
        MNIST, reference_dense, (4, 4), Distortion(0.05), _on_cpu(epochs=34, spikes=0.15, work=0.7)
    ),
    "tuned-dense-fashion-mnist": Recipe(
        FASHION,
        reference_dense,
        (4, 4),
        Distortion(0.02),
        _long(epochs=70, rate=0.03, distill=0.3, spikes=0.15, work=0.8),
    ),
    "tuned-2bit-mnist": Recipe(
        MNIST, reference_dense, (2, 4), Distortion(0.05), _on_cpu(epochs=34, work=0.8)
    ),
    "tuned-2bit-fashion-mnist": Recipe(
        FASHION, reference_dense, (2, 4), Distortion(0.02), _on_cpu(epochs=30, work=0.6)
    ),
    "tuned-lenet5-mnist": Recipe(
        MNIST,
        reference_lenet,
        (4, 4),
        Distortion(0.06, share=1),
        _long(epochs=30, spikes=0.2, work=0.6),
    ),
    "tuned-lenet5-fashion-mnist": Recipe(
        FASHION,
        reference_lenet,
        (4, 4),
        Distortion(0.03),
        _long(epochs=30, distill=0.3, spikes=0.2, work=0.9),
    ),
    "tuned-vgg-fashion-mnist": Recipe(
        FASHION,
        partial(fresh, ttfs_models.vgg, 20),
        (4, 4),
        Distortion(0.03, mirror=True),
        _long(epochs=10, batch=256, rate=0.004, work=1),
        calibration=100,
    ),
    "record-fashion-mnist": Recipe(
        FASHION,
        reference_dense,
        (3, 3),
        Distortion(0.025),
        _long(epochs=70, rate=0.03, spikes=0.2, work=0.5),
    ),
    "record-mnist": Recipe(
        MNIST, reference_dense, (3, 2), Distortion(0.04), _on_cpu(epochs=36, work=0.7)
    ),
    "record-small-mnist": Recipe(
        MNIST,
        partial(fresh, partial(ttfs_models.dense, 64), 3),
        (2, 2),
        Distortion(0.03),
        _on_cpu(epochs=40, spikes=1, work=0.6),
    ),
    "record-lenet5-mnist": Recipe(
        MNIST,
        reference_lenet,
        (3, 3),
        Distortion(0.06, share=1),
        _long(epochs=30, windows={"input": 3}, spikes=0.1, work=0.55),
    ),
}


def path(name: str) -> Path:
    return NETWORKS / f"{name}.spk"


def converted(recipe: Recipe, **options: Any) -> Network:
    """With no ``options``, the plain conversion."""
    x, y = images(recipe.data_set, "train")
    calibration = x[: recipe.calibration], y[: recipe.calibration]
    bits = {"weight_bits": recipe.bits[0], "time_bits": recipe.bits[1]}
    return convert(recipe.model(recipe), calibration, **bits, **options)


def tuned(recipe: Recipe) -> Network:
    data = tuple(images(recipe.data_set, "train"))
    return converted(recipe, train=data, augment=recipe.augment, **recipe.options)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune the TTFS reference networks.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RECIPES))
    names = parser.parse_args().names or RECIPES
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    for name in names:
        tuned(RECIPES[name]).save(path(name))


if __name__ == "__main__":
    main()
