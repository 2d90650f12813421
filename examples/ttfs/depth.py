"""Why the slope matters with depth: python -m examples.ttfs.depth

A B1 network follows its ReLU twin's training step for step. The α1 model has the same W, but its
slope is 1 + ΣW, so its gradients explode where that is near 0, and vanish where it is above 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional

from examples.common import images, parse_options, print_table, save_plot
from spikefold.nn import TTFSLinear, TTFSNet, TTFSReadout

WIDTH = 100
MODELS = {"B1": (1.0, False), "α1": ("alpha1", False), "α1, with each ΣW ≥ 0": ("alpha1", True)}
"""Each one's slope, and whether a neuron's weights are negated where they sum to less than 0."""


def deep(depth: int, inputs: int, slope: float | str = 1.0, excitatory: bool = False) -> TTFSNet:
    torch.manual_seed(0)
    layers = [TTFSLinear(WIDTH if n else inputs, WIDTH, slope=slope) for n in range(depth)]
    if excitatory:
        for layer in layers:
            weights = layer.synapses.weight.detach()
            weights *= weights.sum(1, keepdim=True).sign()
    return TTFSNet(*layers, TTFSReadout(WIDTH, 10)).double()


def losses(model: nn.Module, x: Tensor, y: Tensor) -> list[float]:
    """Train for one epoch, and return the loss of each batch."""
    optimizer, history = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    for samples, labels in zip(x.split(64), y.split(64), strict=True):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(samples), labels)
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return history


def gradient_growth(net: TTFSNet, x: Tensor) -> list[float]:
    """The size of a gradient on spike times, after it has passed back through 0, 1, … layers."""
    times = [spikes.times for spikes in net.trace(x)[1:]]
    gradients = torch.autograd.grad(times[-1], times, torch.randn_like(times[-1]))
    return [(gradient.norm() / gradients[-1].norm()).item() for gradient in reversed(gradients)]


@dataclass(frozen=True)
class Results:
    spiking: list[float]
    relu: list[float]
    growth: dict[str, list[float]]
    spectra: dict[str, Tensor]

    @property
    def gap(self) -> float:
        return max(abs(a - b) for a, b in zip(self.spiking, self.relu, strict=True))


def measure(x: Tensor, y: Tensor, depth: int) -> Results:
    net = deep(8, x.shape[1]).to(x.device)
    twin = net.to_relu(clip=False)
    growth, spectra = {}, {}
    for name, settings in MODELS.items():
        model = deep(depth, x.shape[1], *settings).to(x.device)
        growth[name] = gradient_growth(model, x[:64])
        spectra[name] = model.jacobian_spectra(x[0])[1].cpu()
    return Results(losses(net, x, y), losses(twin, x, y), growth, spectra)


def plot(results: Results) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    steps, growth, spectra = figure.subplots(1, 3)
    steps.plot(results.relu, color="silver", linewidth=4, label="ReLU twin")
    steps.plot(results.spiking, linewidth=0.8, label="B1")
    title = f"8 layers on MNIST: apart by at most {results.gap:.0e}"
    steps.set(title=title, xlabel="training step", ylabel="loss")
    for name in MODELS:
        growth.semilogy(results.growth[name], label=name)
        values = results.spectra[name]
        spectra.semilogy(values[values > 1e-9], label=name)
    growth.set(title="Gradients at initialisation", xlabel="layers passed", ylabel="relative size")
    growth.locator_params(axis="x", integer=True)
    spectra.set(title="The second layer's Jacobian", xlabel="rank", ylabel="singular value")
    for axes in (steps, growth):
        axes.legend()
    return figure


def main(argv: Sequence[str] | None = None) -> Results:
    options = parse_options("B1 against ReLU and α1.", "ttfs-depth.png", argv)
    x, y = images(options.data, "mnist", "train", 1280 if options.quick else 19_200)
    results = measure(x.double().to(options.device), y.to(options.device), depth=16)
    print(f"The B1 and ReLU losses differ by at most {results.gap:.1e}.\n")
    rows = [(name, f"{math.log10(sizes[-1]):.1f}") for name, sizes in results.growth.items()]
    print_table([("model", "log₁₀ of the gradient's growth over 15 layers"), *rows])
    save_plot(plot(results), options.out)
    return results


if __name__ == "__main__":
    main()
