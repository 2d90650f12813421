"""What the recipes and examples share: images as tensors, and a loop that runs where they are."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikefold.data import load_data


def images(
    folder: Path, data_set: str, split: str, limit: int | None = None
) -> tuple[Tensor, Tensor]:
    """Flat images in [0, 1], and their labels. ``split`` is ``train`` or ``t10k``."""
    x, y = load_data(folder / data_set / f"{split}-images-idx3-ubyte.gz", limit)
    return torch.tensor(x).flatten(1) / 255, torch.tensor(y).long()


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
    """AdamW on one cycle of the learning rate. ``augment`` makes each epoch's inputs from ``x``."""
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
