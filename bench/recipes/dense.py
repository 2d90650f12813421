"""Trains the dense reference networks: plain float 784-128-10, with nothing done for the hardware.

SPIKEFOLD_DATA=... python -m bench.recipes.dense
"""

import os
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch.nn import functional

from spikefold import bundled
from spikefold.bundled.model import Model
from spikefold.data import Data, load_data
from spikefold.network.files import write_atomically

BUNDLED = Path(bundled.__file__).parent
WEIGHTS = {
    "mnist": Path(__file__).parents[1] / "networks" / "dense-mnist.safetensors",
    "fashion-mnist": BUNDLED / "weights.safetensors",
}

EPOCHS = 20
BATCH = 128
HELD_OUT = 10_000
"""The last training images are never trained on, so that conversion can be tuned on them."""


def train(data: Data) -> Model:
    torch.manual_seed(0)
    model = Model()
    x, y = torch.tensor(data.x[:-HELD_OUT]) / 255, torch.tensor(data.y[:-HELD_OUT]).long()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        schedule.step()
    return model


def main() -> None:
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    torch.set_flush_denormal(True)
    folder = Path(os.environ["SPIKEFOLD_DATA"])
    for name, path in WEIGHTS.items():
        model = train(load_data(folder / name / "train-images-idx3-ubyte.gz"))
        write_atomically(path, save(model.state_dict()))
    x, y = load_data(folder / "fashion-mnist" / "train-images-idx3-ubyte.gz")
    np.savez_compressed(BUNDLED / "calibration.npz", x=x[-512:], y=y[-512:])
    x, y = load_data(folder / "fashion-mnist" / "t10k-images-idx3-ubyte.gz", 200)
    np.savez_compressed(BUNDLED / "test.npz", x=x, y=y)


if __name__ == "__main__":
    main()
