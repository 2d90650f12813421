"""Reads the quantizers of a Brevitas module, without importing Brevitas.

Each is the ``tensor_quant`` of a proxy module. It returns the rounded values, and then its scale,
its zero point and its bits.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.quantize.graph.kernels import Reals
from spikefold.quantize.graph.levels import Quantizer
from spikefold.quantize.graph.refusals import Unsupported

_ROUNDINGS = {
    "RoundSte": "half_even",
    "FloorSte": "floor",
    "CeilSte": "ceil",
    "RoundToZeroSte": "down",
}
_IRREGULAR = (
    "does not round to fixed, evenly spaced levels: train with an integer, a binary or a ternary "
    "quantizer whose scale does not follow each batch"
)
_PROBED_MISSES = 0.02  # In float32, a few of the probe's values may fall on a tie's other side.


def quantizers(model: nn.Module, *, of_weights: bool) -> list[nn.Module]:
    """Find the quantizers of the model's weights, or those of its activations."""
    found = {}
    for proxy in model.modules():
        inner, kind = getattr(proxy, "tensor_quant", None), type(proxy)
        if isinstance(inner, nn.Module) and kind.__module__.startswith("brevitas.proxy"):
            found[inner] = kind.__name__
    if of_weights:
        return [inner for inner, name in found.items() if "Weight" in name]
    return [inner for inner, name in found.items() if "Weight" not in name and "Bias" not in name]


def largest_integer(result: Sequence[Tensor]) -> int:
    """Return the largest magnitude among the integers that a weight quantizer gave."""
    return int((result[0] / result[1]).abs().max().round().nan_to_num(0, 0))


def checked_quantizer(module: Any, args: Sequence[Any], result: Sequence[Tensor]) -> Quantizer:
    """Describe one call of a quantizer, and try the description on values from all of its range."""
    quantizer = _described(module, args, result)
    x, (low, high) = args[0], quantizer.bounds
    shares = np.random.default_rng(0).uniform(-0.2, 1.2, x.shape)
    probe = torch.tensor((low + shares * (high - low)) / quantizer.gain, dtype=x.dtype)
    if type(module).__name__ == "TruncIntQuant":  # It takes values that are rounded already.
        probe = (probe / args[1]).round() * args[1]
    errors = _reals(module.forward(probe, *args[1:])[0]) - quantizer.rounded(_reals(probe))
    slack = 1e-3 * quantizer.scale + 4 * torch.finfo(x.dtype).eps * (high - low)
    if np.mean(np.abs(errors) > slack) > _PROBED_MISSES:
        raise Unsupported(_IRREGULAR)
    return quantizer


@contextmanager
def unrounded(model: nn.Module) -> Iterator[None]:
    """Make each quantizer of activations only clip, so that the model has no steps."""

    def clip(module: nn.Module, args: Sequence[Any], result: Sequence[Tensor]) -> Any:
        with suppress(Unsupported):  # It would have been refused, if the output depended on it.
            quantizer = _described(module, args, result)
            clipped = np.clip(_reals(args[0]) * quantizer.gain, *quantizer.bounds)
            return torch.tensor(clipped, dtype=result[0].dtype), *result[1:]

    with ExitStack() as stack:
        for module in quantizers(model, of_weights=False):
            stack.enter_context(module.register_forward_hook(clip))
        yield


def _described(module: Any, args: Sequence[Any], result: Sequence[Tensor]) -> Quantizer:
    kind = type(module).__name__
    if len(result) != 4 or result[1] is None or result[3].numel() != 1:
        raise Unsupported(_IRREGULAR)
    scale, zero, bits = map(_reals, result[1:])
    if kind in ("BinaryQuant", "ClampedBinaryQuant"):
        return Quantizer.bipolar(scale)
    if kind == "TernaryQuant":
        return Quantizer(scale, 0, -1, 1, "half_down", gain=0.5 / module.threshold)
    core = getattr(module, "int_quant", module)
    rounding = _ROUNDINGS.get(type(getattr(core, "float_to_int_impl", None)).__name__)
    if not rounding or result[0].shape != args[0].shape:
        raise Unsupported(_IRREGULAR)
    truncates = kind == "TruncIntQuant"
    signed, narrow = bool(args[4] if truncates else core.signed), bool(core.narrow_range)
    quantizer = Quantizer.of_bits(
        scale, zero, round(bits.item()), signed=signed, narrow=narrow, rounding=rounding
    )
    return quantizer.truncating(scale / _reals(args[1])) if truncates else quantizer


def _reals(tensor: Tensor) -> Reals:
    return tensor.detach().double().numpy()
