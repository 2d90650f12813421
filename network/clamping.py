"""How much of some data the encoding clamps, and whether that is too much to trust the results."""

from dataclasses import dataclass

import numpy as np

from spikefold.network.batches import Samples
from spikefold.network.errors import DataError
from spikefold.network.graph import Network

_CHUNK_VALUES = 1 << 18
_FAR = 0.25  # Of an input's range, beyond its end.
_FEWEST_SAMPLES = 10  # With fewer, one input that is far out may just be an odd sample.


@dataclass(frozen=True)
class Clamping:
    share: float
    """The share of all input values that lie outside their range."""
    problem: str | None
    """Set if the data mostly lies outside the calibrated range. It says where."""

    def check(self) -> None:
        if self.problem:
            raise DataError(
                f"{self.problem}, so the network's answers would not be the model's. Check the "
                "data's units and scale, or convert again with samples like these in --calibrate."
            )


def measure_clamping(network: Network, x: Samples) -> Clamping:
    encoding = network.encoding
    raw = encoding.batch(x)
    bottom, top = encoding.low, encoding.low + encoding.step * encoding.window
    least, greatest = encoding.calibrated or (bottom.min(), top.max())
    if (network.report.get("tuning") or {}).get("kept") == "tuned":
        bottom = np.minimum(bottom, least)  # Fine-tuning silences the lowest values on purpose.
    # One range for all inputs is known exactly. Each input's own is known only from its codes.
    shared = np.ptp(bottom) == np.ptp(top) == 0
    seen = (np.minimum(bottom, least), np.maximum(top, greatest)) if shared else (bottom, top)
    half, far = encoding.step / 2, np.maximum(_FAR * (top - bottom), encoding.step / 2)

    clamped = outside = active = np.intp(0)
    far_out = np.zeros(encoding.size, np.int64)
    stride = max(1, _CHUNK_VALUES // encoding.size)
    for start in range(0, len(raw), stride):
        values = encoding.model_inputs(raw[start : start + stride])
        clamped += np.count_nonzero((values < bottom - half) | (values > top + half))
        outside += np.count_nonzero((values < seen[0] - half) | (values > seen[1] + half))
        # A silent background is in range whatever the scale, so it must not outvote the rest.
        active += np.count_nonzero(np.abs(values - bottom) > half)
        far_out += ((values < seen[0] - far) | (values > seen[1] + far)).sum(axis=0)

    steps = encoding.preprocessing
    as_pixels = raw.dtype == np.uint8 and steps.scale is None and not steps.flags
    as_pixels = as_pixels and not steps.is_quantized(raw)
    problem, worst = None, int(far_out.argmax())
    if 2 * outside > active:
        problem = (
            f"{outside / active:.0%} of the data's values, silent ones aside, lie outside the "
            f"calibrated range, which is {least:.4g} to {greatest:.4g} as the model takes them"
        )
    elif len(raw) >= _FEWEST_SAMPLES and 2 * far_out[worst] > len(raw):
        name = f"column {encoding.columns[worst]!r}" if encoding.columns else f"input {worst}"
        low, high = (np.broadcast_to(end, encoding.size)[worst] for end in seen)
        problem = (
            f"in {far_out[worst] / len(raw):.0%} of the samples, {name} lies far outside its "
            f"calibrated range, which is {low:.4g} to {high:.4g} as the model takes it"
        )
    elif as_pixels and len(raw) > 1 and raw.max() == 1:
        problem = (
            "the uint8 data holds only 0 and 1, which this network takes for black pixels (flags "
            "need another type here, such as bool)"
        )
    return Clamping(int(clamped) / max(len(raw) * encoding.size, 1), problem)
