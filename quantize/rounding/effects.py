"""Measures where in each layer an error would harm the model's outputs.

A layer's largest values are often those that matter least: later ReLUs ignore them, or the model is
certain of those samples anyway. Rounding that knows this spends its few codes on the other values.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from spikefold.network import INPUT
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals, chunks
from spikefold.quantize.graph.kernels import Indices
from spikefold.quantize.graph.torch_maps import convolve, max_pool

# Every place counts for at least about these shares of the mean, because a gradient says nothing
# about large errors. A fit of many weights needs the higher floor, or a few samples would rule it.
_RESULT_FLOOR, _POTENTIAL_FLOOR = 0.1, 0.5
_TEMPERATURE = 2  # A model is surer of the samples that it was trained on than of new ones.
_PROBES, _FEW_VALUES = 8, 1 << 20
"""Samples with few values in the widest layer get this many random changes, and others get one."""


@dataclass(frozen=True)
class Effect:
    """The harm of an error in one layer, as squared gradients. Each array has a mean of 1."""

    results: Reals
    """The effect of the layer's results, shaped ``[samples, positions]``."""
    potentials: Reals
    """The effect of its potentials, shaped ``[samples, positions before the pool]``."""
    channels: Reals
    """The effect of each channel's potentials."""

    @classmethod
    def even(cls, op: FloatLayer, rows: int) -> Self:
        """Describe a layer in which every error counts alike."""
        results, potentials = (
            np.broadcast_to(1.0, (rows, math.prod(shape[1:])))
            for shape in (op.shape, op.unpooled_shape)
        )
        return cls(results, potentials, np.ones(len(op.biases)))


def draw_by_effect(effects: Reals, count: int) -> tuple[Indices, Reals]:
    """Draw about ``count`` of the ``[samples, positions]`` places, the harmful ones more often.

    Return their flat indices, in order, and the shares with which they stand for all places. With
    few places, or one for each sample, all are kept.
    """
    count, effects = max(count, len(effects)), effects.ravel()
    if count >= len(effects):
        return np.arange(len(effects)), effects
    # One draw from each of many equal parts of the total is more even than independent draws.
    points = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    totals = np.cumsum(effects)
    places, repeats = np.unique(np.searchsorted(totals, points * totals[-1]), return_counts=True)
    return places, repeats / repeats.mean()


def measure_effects(graph: FloatGraph, x: Floats, *, logits: bool) -> dict[str, Effect]:
    """Return each layer's effect on the outputs for the frames ``x``, by name.

    If the outputs are ``logits``, an error counts for its change to the odds of the classes.
    """
    if not graph.is_continuous:
        # Spikes and levels have no useful gradients.
        return {op.name: Effect.even(op, len(x)) for op in graph.layers}
    generator = torch.Generator().manual_seed(0)
    widest = max(math.prod(op.unpooled_shape) for op in graph.layers)
    probes = _PROBES if len(x) * widest < _FEW_VALUES else 1
    with torch.inference_mode(False), torch.enable_grad():
        parts = [
            list(_squared_gradients(graph, x[part], probes, logits, generator))
            for part in chunks(len(x), widest)
        ]
    effects = {}
    for op, own in zip(graph.layers, zip(*parts, strict=True), strict=True):
        arrays = (torch.cat(each).double().numpy() for each in zip(*own, strict=True))
        results, potentials, channels = arrays
        effects[op.name] = Effect(
            _shares(results, _RESULT_FLOOR),
            _shares(potentials, _POTENTIAL_FLOOR),
            _shares(channels.sum(axis=0), _POTENTIAL_FLOOR),
        )
    return effects


def _squared_gradients(
    graph: FloatGraph, x: Floats, probes: int, logits: bool, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the three sums that make each layer's effect, from random changes of the outputs."""
    values = {INPUT: torch.tensor(x, dtype=torch.float32, requires_grad=True)}
    potentials = []
    for op in graph.layers:
        total = torch.tensor(op.biases, dtype=torch.float32)
        for name, kernel in zip(op.inputs, op.kernels, strict=True):
            weights = torch.tensor(kernel.weights, dtype=torch.float32)
            total = total + convolve(kernel, weights, values[name], kernel.size)
        potentials.append(total)
        result = max_pool(op.pool, total)
        result = result.relu() if op.neuron else result
        if op.ceilings is not None:
            result = result.minimum(result.new_tensor(op.ceilings)[:, None, None])
        values[op.name] = result
    results = [values[op.name] for op in graph.layers]
    outputs, maps = graph.output(1.0).ordered(results[-1].flatten(1)), [*results, *potentials]
    squares = [torch.zeros(())] * len(maps)
    for _ in range(probes):
        change = _random_change(outputs.detach(), logits, generator)
        gradients = torch.autograd.grad(outputs, maps, change, retain_graph=True)
        squares = [total.addcmul(g, g) for total, g in zip(squares, gradients, strict=True)]
    for index, result in enumerate(results):
        # A channel's errors are in proportion to its values, whatever scale training left it at.
        sizes = result.detach().square().mean(dim=(0, 2, 3))
        of_results, of_potentials = (squares[i].flatten(2) for i in (index, index + len(results)))
        yield sizes @ of_results, sizes @ of_potentials, of_potentials.sum(dim=2)


def _random_change(outputs: Tensor, logits: bool, generator: torch.Generator) -> Tensor:
    """Draw a direction in which to change each sample's outputs."""
    signs = torch.randint(2, outputs.shape, generator=generator) * 2.0 - 1
    if not logits or outputs.shape[1] == 1:  # A softmax of one output never changes.
        return signs
    odds = (outputs / _TEMPERATURE).softmax(dim=1)
    change = signs * odds.sqrt()
    # This has the covariance of the softmax's Fisher information, whose trace is the doubt.
    change -= odds * change.sum(dim=1, keepdim=True)
    doubt = 1 - odds.square().sum(dim=1, keepdim=True)
    # Let a sample count by the root of its doubt, or the few near ties would be all that counts.
    return change / (doubt + 1e-3) ** 0.25


def _shares(squares: Reals, floor: float) -> Reals:
    mean = squares.mean()
    if not 0 < mean < math.inf:
        return np.ones(squares.shape)
    return (squares / mean + floor) / (1 + floor)
