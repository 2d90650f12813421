"""Trains plain float 784-64-10 on MNIST, for the smallest board.

SPIKEFOLD_DATA=... python -m bench.recipes.narrow
"""

import torch
from safetensors.torch import load_file, save
from torch import nn

from bench import measure
from spikefold.network.files import write_atomically
from spikefold.nn import train

WEIGHTS = measure.NETWORKS / "narrow-mnist.safetensors"


def _model() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def trained() -> nn.Module:
    model = _model()
    model.load_state_dict(load_file(WEIGHTS))
    return model


def main() -> None:
    torch.set_num_threads(1)  # The order of summation, and so the result, depends on the count.
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    model, (x, y) = _model(), measure.images("mnist", "train")
    inputs, labels = torch.tensor(x) / 255, torch.tensor(y).long()
    train(model, inputs, labels, epochs=15, batch=128, rate=4e-3, decay=0.01)
    write_atomically(WEIGHTS, save(model.state_dict()))


if __name__ == "__main__":
    main()
