"""A camera that has slipped sideways and grown dim."""

import numpy as np

from spikefold.data import Data


def drifted(data: Data, pixels: int = 2, gain: float = 0.7) -> Data:
    """Each 8-bit image moved right, with black coming in from the left, and then dimmed."""
    shifted = np.pad(data.x, ((0, 0), (0, 0), (pixels, 0)))[..., : data.x.shape[-1]]
    return Data(np.rint(shifted * gain).astype(np.uint8), data.y)
