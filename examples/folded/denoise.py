"""A folded autoencoder that denoises Fashion-MNIST: python -m examples.folded.denoise"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import mse_loss

from bench.recipes.augment import SIDE
from bench.recipes.dense import HELD_OUT
from bench.recipes.folded import RECIPES, fit, noisy_images
from bench.recipes.training import images
from examples.common import parse_options, print_table, save_plot

SHOWN = 12


def plot(rows: dict[str, Tensor]) -> Figure:
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for axes, (label, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        strip = torch.hstack(row[:SHOWN].view(-1, SIDE, SIDE).unbind())
        axes.imshow(strip.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[], ylabel=label)
    return figure


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    options = parse_options("Denoise Fashion-MNIST.", "folded-denoise.png", argv)
    recipe = RECIPES["denoise"]
    if options.quick:
        recipe = replace(recipe, epochs=6)
        x, labels = images(options.data, recipe.data_set, "train", 5000)
    else:
        x, labels = (part[:-HELD_OUT] for part in images(options.data, recipe.data_set, "train"))
    model = fit(recipe, x.to(options.device), labels.to(options.device))

    noisy, clean = noisy_images(options.data, "t10k", 200 if options.quick else None)
    with torch.no_grad():
        denoised = model(noisy)
    answers = {"noisy input": noisy, "mean image": x.mean(0).expand_as(clean), "folded": denoised}
    errors = {name: mse_loss(answer, clean).item() for name, answer in answers.items()}
    print_table([("Answer", "Test MSE"), *((name, f"{mse:.4f}") for name, mse in errors.items())])
    save_plot(plot({"clean": clean, "noisy": noisy, "denoised": denoised}), options.out)
    return errors


if __name__ == "__main__":
    main()
