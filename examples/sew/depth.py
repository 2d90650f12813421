"""What depth does to SEW and to plain spiking ResNets: python -m examples.sew.depth"""

from collections.abc import Sequence
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from examples.common import images, parse_options, percent_right, print_table, save_plot
from spikefold.nn import IF, SEWResNet, train

FUNCTIONS = ("add", "and", "iand", "plain")
THRESHOLDS = (1.0, 0.5)
DEPTHS = (1, 4, 16)
CHANNELS = 16


def blocks(function: str, count: int, threshold: float = 1.0) -> nn.Sequential:
    torch.manual_seed(0)
    neuron = partial(IF, threshold=threshold)
    return SEWResNet(1, 1, widths=[4], blocks=[count], function=function, neuron=neuron).blocks


def random_spikes() -> Tensor:
    return (torch.rand(4, 8, 4, 6, 6, generator=torch.Generator().manual_seed(0)) < 0.3).float()


def gradients(function: str, threshold: float) -> Tensor:
    """``[blocks, inputs]``: what reaches each of 50 fresh blocks, of a gradient of 1 at the end."""
    values = [random_spikes().requires_grad_()]
    for block in blocks(function, 50, threshold):
        values.append(block(values[-1]))
    return torch.stack(torch.autograd.grad(values[-1].sum(), values[:-1])).flatten(1)


def trained_accuracy(function: str, depth: int, x: Tensor, y: Tensor, epochs: int) -> float:
    """On the training images themselves, since the question is whether depth hinders training."""
    torch.manual_seed(0)
    model = SEWResNet(1, 10, widths=[CHANNELS], blocks=[depth], function=function, stride=4)
    batch = min(256, len(x) // 32)
    train(model.to(x.device), x, y, epochs=epochs, batch=batch, rate=1e-2, decay=0)
    return percent_right(model.eval(), x, y)


def plot(found: dict[tuple[str, float], Tensor], scores: dict[str, dict[int, float]]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for (function, threshold), values in found.items():
        style = f"C{FUNCTIONS.index(function)}{'-' if threshold == 1 else '--'}"
        label = f"{function}, threshold {threshold:g}"
        left.semilogy(range(1, len(values) + 1), values.mean(dim=1), style, label=label)
    left.set(xlabel="block", ylabel="mean gradient", title="Fresh blocks: all SEW lines lie at 1")
    for function, row in scores.items():
        colour = f"C{FUNCTIONS.index(function)}"
        right.plot(list(row), list(row.values()), "o-", color=colour, label=function)
    right.set(xlabel="blocks", ylabel="training accuracy, %", title="Fashion-MNIST")
    left.legend(fontsize=8, ncols=2)
    right.legend()
    return figure


def main(argv: Sequence[str] | None = None) -> dict[str, dict[int, float]]:
    options = parse_options("SEW and plain blocks against depth.", "sew-depth.png", argv)
    found = {(f, level): gradients(f, level) for f in FUNCTIONS for level in THRESHOLDS}
    spikes = random_spikes()
    rows: list[Sequence[object]] = [
        ("50 fresh blocks", "threshold", "identity", "mean gradient", "inputs that get under 1%")
    ]
    for (function, level), (first, *_) in found.items():
        same = blocks(function, 50, level)(spikes).equal(spikes)
        starved = (first < 0.01).double()
        rows.append((function, level, same, f"{first.mean():.3g}", f"{starved.mean():.0%}"))
    print_table(rows)
    count, epochs, depths = (1024, 3, DEPTHS[:2]) if options.quick else (20_000, 6, DEPTHS)
    x, y = (t.to(options.device) for t in images(options.data, "fashion-mnist", "train", count))
    x = x.view(-1, 1, 28, 28)
    scores = {
        function: {depth: trained_accuracy(function, depth, x, y, epochs) for depth in depths}
        for function in ("add", "plain")
    }
    rows = [(function, *(f"{n:.1f}" for n in row.values())) for function, row in scores.items()]
    print_table([("training accuracy, by blocks", *depths), *rows])
    save_plot(plot(found, scores), options.out)
    return scores


if __name__ == "__main__":
    main()
