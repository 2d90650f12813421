"""Translates a model as often as it takes to settle what its graph keeps of the wide quantizers.

A quantizer is *wide* if the network does not keep its levels. The graph leaves out its rounding, so
that the widths can be chosen freely and nothing is rounded twice. The network is still judged
against the model with that rounding, which a second graph computes.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from spikefold.network import INPUT
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.builder import Bound, BuildOptions
from spikefold.quantize.graph.float_graph import FloatGraph, Reals
from spikefold.quantize.graph.levels import Rounded
from spikefold.quantize.graph.table import WrongLayout

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_SAMPLES = 32  # Bounds are tried on this many ordinary samples, and on as many outliers.
_HARMLESS_CUT = 1 / 256
"""A bound is dropped if the RMS of what it cuts off is less than this share of its range."""
_HARMLESS_ERROR = 0.025
"""All are dropped if that moves the outputs by less than this share of their standard deviation."""


def translated(translate: Callable[[BuildOptions], _Result], options: BuildOptions) -> _Result:
    """Translate a model, and do so again if the builder guessed its input's layout wrongly."""
    try:
        return translate(options)
    except WrongLayout as wrong:
        return translate(replace(options, input_view=wrong.better))


def settled_graph(
    plain: FloatGraph, translate: Callable[[BuildOptions], FloatGraph], x: Floats
) -> FloatGraph:
    """Return the graph to convert. ``plain`` is the translation with the default options."""
    graph = plain
    if plain.leaves_out_rounding:
        exact = translated(translate, BuildOptions(rounds=True))
        x, shares = _ordinary_and_outlying(x)
        if bounds := _cutting_bounds(exact, x, shares):
            bounded = translated(translate, BuildOptions(bounds=bounds))
            expected = bounded.run(x)
            error = shares @ np.mean((plain.run(x) - expected) ** 2, axis=1)
            spread = shares @ np.mean((expected - shares @ expected) ** 2, axis=1)
            graph = bounded if error > _HARMLESS_ERROR**2 * spread else plain
        graph = replace(graph, exact=exact)
    for warning in graph.warnings:
        logger.warning("%s", warning)
    return graph


def _ordinary_and_outlying(x: Floats) -> tuple[Floats, Reals]:
    """Choose a few samples, and give the share of all the samples that each stands for."""
    if len(x) <= 2 * _SAMPLES:
        return x, np.full(len(x), 1 / len(x))
    distances = np.linalg.norm((x - x.mean(axis=0)).reshape(len(x), -1), axis=1)
    others, outliers = np.split(np.argsort(distances), [-_SAMPLES])
    shares = np.repeat([len(others) / _SAMPLES, 1], _SAMPLES) / len(x)
    return x[np.concatenate([np.sort(others)[:_SAMPLES], outliers])], shares


def _cutting_bounds(exact: FloatGraph, x: Floats, shares: Reals) -> frozenset[Bound]:
    """Find the bounds that cut into the values which reach their quantizers."""
    squares: dict[Bound, list[float]] = {}

    def note(rounded: Rounded, values: Reals, share: Reals) -> None:
        low, high = rounded.quantizer.bounds
        for side, excess in enumerate((low - values, values - high)):
            cut = np.mean((np.maximum(excess, 0) / (high - low)) ** 2, axis=1)
            squares.setdefault((rounded.name, side), []).append(float(share @ cut))

    for part in exact.chunks(len(x)):
        values = exact.evaluate(x[part])
        if exact.input_rounding:
            flat = x[part].reshape(values[INPUT].shape).astype(np.float64)
            note(exact.input_rounding, flat, shares[part])
        for layer in exact.layers:
            if isinstance(rounded := layer.neuron, Rounded):
                inputs = (values[name] for name in layer.inputs)
                note(rounded, replace(layer, neuron=rounded.first).evaluate(*inputs), shares[part])
    return frozenset(bound for bound, each in squares.items() if sum(each) > _HARMLESS_CUT**2)
