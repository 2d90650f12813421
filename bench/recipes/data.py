"""The data sets as the recipes train on them."""

from pathlib import Path

import torch
from torch import Tensor

from spikefold.data import load_data


def images(
    folder: Path, data_set: str, split: str, limit: int | None = None
) -> tuple[Tensor, Tensor]:
    """Flat images in [0, 1], and their labels. ``split`` is ``train`` or ``t10k``."""
    x, y = load_data(folder / data_set / f"{split}-images-idx3-ubyte.gz", limit)
    return torch.tensor(x).flatten(1) / 255, torch.tensor(y).long()
