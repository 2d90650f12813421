"""The public ``convert``. It looks up the board by name, since ``quantize`` knows no boards."""

from functools import wraps
from os import PathLike
from typing import Any

from spikefold import quantize
from spikefold.network import Network
from spikefold.network.batches import Samples
from spikefold.quantize.frontends.choice import Model


@wraps(quantize.convert, assigned=("__doc__",))
def convert(
    model: Model, calibration: Samples, *, board: str | PathLike[str] | None = None, **options: Any
) -> Network:
    if board is None:
        return quantize.convert(model, calibration, **options)
    from spikefold.generation.target import board_check  # It loads Amaranth, which takes a while.

    return quantize.convert(model, calibration, board=board_check(board), **options)
