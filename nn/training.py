"""A plain training loop for float models, these layers' or any others."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def train(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    epochs: int,
    batch: int,
    rate: float,
    decay: float,
    loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy,
    augment: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """Train with AdamW, on the device that holds the tensors.

    The learning rate rises to ``rate`` and falls again in one cycle, and ``decay`` is the weight
    decay. In each epoch, ``augment`` gets all of ``x`` in a new order, and returns the inputs.
    """
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=decay, fused=True)
    steps = epochs * -(-len(x) // batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(epochs):
        order = torch.randperm(len(x), device=x.device)
        inputs = augment(x[order]) if augment else x[order]
        for samples, targets in zip(inputs.split(batch), y[order].split(batch), strict=True):
            optimizer.zero_grad()
            loss(model(samples), targets).backward()
            optimizer.step()
            schedule.step()


def rounding_noise(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """A forward hook that teaches a linear layer to bear rounding.

    It adds noise to the weights: half of the error that rounding each row to 4 bits would make.
    """
    step = layer.weight.abs().amax(1, keepdim=True) / 7
    return output + functional.linear(inputs[0], (torch.rand_like(layer.weight) - 0.5) * step / 2)
