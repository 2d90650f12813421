"""A folded autoencoder that denoises Fashion-MNIST: python -m examples.folded.denoise"""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import mse_loss

from examples.common import SIDE, images, parse_options, print_table, save_plot
from spikefold.network.files import write_atomically
from spikefold.nn import FoldedNet, rounding_noise, train

SHOWN = 12
TRAINING_IMAGES = 50_000
"""The other 10,000 were held out to choose the settings."""


def add_noise(clean: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Gaussian noise with σ = 1, clipped to the range of a pixel."""
    noise = torch.randn(clean.shape, generator=generator, device=clean.device)
    return noise.add_(clean).clamp_(0, 1)


def fit(x: Tensor, epochs: int) -> FoldedNet:
    """Train on the device that holds the clean images ``x``."""
    torch.manual_seed(0)
    model = FoldedNet(SIDE**2, [100, 100], outputs=SIDE**2, loops=100, theta=0.5, clip_outputs=True)
    model.to(x.device)
    # Clipped noise lifts every pixel, which slows learning. So train on centred inputs, and move
    # their mean into the bias afterwards.
    mean = add_noise(x).mean(0)
    settings = {"epochs": epochs, "batch": 512, "rate": 3e-3, "decay": 0.05, "loss": mse_loss}
    with model.input.register_forward_hook(rounding_noise):
        train(model, x, x, augment=lambda clean: add_noise(clean) - mean, **settings)
    with torch.no_grad():
        model.input.bias -= model.input.weight @ mean
    return model.cpu()


def plot(rows: dict[str, Tensor]) -> Figure:
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for axes, (label, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        strip = torch.hstack(row[:SHOWN].view(-1, SIDE, SIDE).unbind())
        axes.imshow(strip.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[], ylabel=label)
    return figure


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    options = parse_options("Denoise Fashion-MNIST.", "folded-denoise.png", argv, saves_model=True)
    x, _ = images(
        options.data, "fashion-mnist", "train", 5000 if options.quick else TRAINING_IMAGES
    )
    model = fit(x.to(options.device), epochs=6 if options.quick else 250)
    if options.save:
        write_atomically(options.save, save(model.state_dict()))

    clean, _ = images(options.data, "fashion-mnist", "t10k", 200 if options.quick else None)
    noisy = add_noise(clean, torch.Generator().manual_seed(0))
    with torch.no_grad():
        denoised = model(noisy)
    answers = {"noisy input": noisy, "mean image": x.mean(0).expand_as(clean), "folded": denoised}
    errors = {name: mse_loss(answer, clean).item() for name, answer in answers.items()}
    print_table([("Answer", "Test MSE"), *((name, f"{mse:.4f}") for name, mse in errors.items())])
    save_plot(plot({"clean": clean, "noisy": noisy, "denoised": denoised}), options.out)
    return errors


if __name__ == "__main__":
    main()
