"""What the readers share: their result, what they know of the network, and named classes."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.network.columns import column_names
from spikefold.network.encoding import same_layout
from spikefold.network.prototypes import plastic_layer

logger = logging.getLogger(__name__)

_CLASSES_SHOWN = 20

Shape = tuple[int, ...]


class Data(NamedTuple):
    x: NDArray[Any]
    """``[samples, ...]``"""
    y: NDArray[Any] | None


@dataclass(frozen=True)
class Wanted:
    """What is known of the data's destination. It settles what a CSV file or an image leaves open:
    which column is the label, the scale of whole numbers, and the number and place of channels."""

    takes: Callable[[Shape], bool] = lambda shape: True
    """Whether a sample of this shape will do."""
    unit_range: bool | None = None
    """Whether the network takes 8-bit pixels and divides them by 255. None before calibration."""
    classes: int | None = None
    """There are at least this many."""
    columns: tuple[str, ...] | None = None
    """The names of the inputs, if the calibration data had any."""

    @classmethod
    def by(cls, *networks: Network) -> "Wanted":
        """Data for any one of these networks."""
        ranges = {network.encoding.preprocessing.scale is None for network in networks}
        columns = {network.encoding.columns for network in networks}
        return cls(
            takes=lambda shape: any(network.encoding.takes(shape) for network in networks),
            unit_range=ranges.pop() if len(ranges) == 1 else None,
            classes=count_classes(networks[0]) if len(networks) == 1 else None,
            columns=columns.pop() if len(columns) == 1 else None,
        )

    @classmethod
    def like(cls, calibration: Data) -> "Wanted":
        """Data that is to be read as the calibration data was."""
        x, y = calibration
        numbered = y is not None and y.ndim == 1 and y.dtype.kind in "iu"
        return cls(
            takes=lambda shape: same_layout(shape, x.shape[1:]),
            unit_range=bool(x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 1)),
            classes=len(np.unique(y)) if y is not None and numbered else None,
            columns=column_names(x),
        )


def count_classes(network: Network) -> int | None:
    """The size of a sample's result. None if that scores prototypes that no labels have named."""
    layer = plastic_layer(network)
    return None if layer and not layer.named else math.prod(network.result_shape)


def number_classes(
    path: Path, labels: Sequence[str], names: list[str], wanted: Wanted, remedy: str
) -> NDArray[np.int64] | None:
    """Each label's place among the sorted ``names``, which is how torchvision, Keras and
    scikit-learn number classes. None if a class is missing, as that shifts those after it."""
    numbers = {name: number for number, name in enumerate(sorted(names))}
    listed = ", ".join(f"{n} = {name!r}" for name, n in list(numbers.items())[:_CLASSES_SHOWN])
    if len(names) > _CLASSES_SHOWN:
        listed += f" and {len(names) - _CLASSES_SHOWN:,} more"
    if wanted.classes is not None and len(names) < wanted.classes:
        logger.warning(
            "%s has %d of the %d classes (%s), so their numbers are unknown and its labels are "
            "not used. %s",
            path,
            len(names),
            wanted.classes,
            ", ".join(map(repr, list(numbers)[:5])),
            remedy,
        )
        return None
    logger.warning("The classes of %s are numbered in the order of their names: %s.", path, listed)
    return np.array([numbers[label] for label in labels], np.int64)
