"""What the examples share: their options, their images, scoring, and the output of results."""

import argparse
import io
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from safetensors.torch import load_file
from torch import Tensor, nn

from spikefold.bundled import model as bundled
from spikefold.data import Data, load_data
from spikefold.network.files import write_atomically

DATA_SETS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST"}
SIDE = 28
BUNDLED_WEIGHTS = Path(bundled.__file__).with_name("weights.safetensors")


def plot_parser(description: str, plot: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--out", type=Path, default=Path("build", plot), help="the plot")
    return parser


def require_data(parser: argparse.ArgumentParser) -> Path:
    """The folder of data sets."""
    folder = os.environ.get("SPIKEFOLD_DATA")
    if not folder or not Path(folder).is_dir():
        parser.error("set SPIKEFOLD_DATA to the folder of data sets")
    return Path(folder)


def parse_options(
    description: str, plot: str, argv: Sequence[str] | None, *, saves_model: bool = False
) -> argparse.Namespace:
    """A training example's command line, and the folder of data sets as ``data``."""
    parser = plot_parser(description, plot)
    if saves_model:
        parser.add_argument("--save", type=Path, help="a .safetensors file for the weights")
    parser.add_argument("--quick", action="store_true", help="a rough run, in a few seconds")
    parser.add_argument("--device", default="cpu", help="the torch device to train on")
    options = parser.parse_args(argv)
    options.data = require_data(parser)
    return options


def raw_images(folder: Path, data_set: str, split: str, limit: int | None = None) -> Data:
    """8-bit images and their labels. ``split`` is ``train`` or ``t10k``."""
    return load_data(folder / data_set / f"{split}-images-idx3-ubyte.gz", limit)


def images(
    folder: Path, data_set: str, split: str, limit: int | None = None
) -> tuple[Tensor, Tensor]:
    """The same as tensors, with each image flat and scaled to [0, 1]."""
    x, y = raw_images(folder, data_set, split, limit)
    return torch.tensor(x).flatten(1) / 255, torch.tensor(y).long()


def bundled_model(weights: Path = BUNDLED_WEIGHTS) -> nn.Module:
    """The demo's 784-128-10 model. Its own weights are for Fashion-MNIST."""
    model = bundled.Model()
    model.load_state_dict(load_file(weights))
    return model.eval()


@torch.no_grad()
def percent_right(model: nn.Module, x: Tensor, y: Tensor) -> float:
    guesses = torch.cat([model(batch).argmax(1) for batch in x.split(500)])
    return 100 * (guesses == y).double().mean().item()


def summary(scores: Sequence[float]) -> str:
    """The mean over seeds, and the standard deviation if there are several."""
    spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.2f}{spread}"


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, with the first row as the heading."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(map(str, row)), "|")
    print()


def save_plot(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:] or "png", dpi=80)
    write_atomically(path, image.getvalue())
    print(f"The plot is in {path}.")
