"""Measures how much error the rounding of each layer's weights and times adds to the outputs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spikefold.network import INPUT, progress
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, Reals
from spikefold.quantize.rounding.charges import CodedValues
from spikefold.quantize.rounding.ttfs import quantize_ttfs
from spikefold.quantize.widths import WIDEST, Widths

MEASURED_BITS = 4
"""Errors are measured at this width, and scaled to any other."""

_MEASURED_VALUES = 1 << 20  # In the widest layer, over all of the samples that are used.
_FEWEST_SAMPLES = 16


class Sensitivity(NamedTuple):
    """The mean squared error that each layer adds to the outputs, at ``MEASURED_BITS``."""

    weights: dict[str, float]
    times: dict[str, float]


def samples_to_measure(graph: FloatGraph) -> int:
    return max(_FEWEST_SAMPLES, _MEASURED_VALUES // graph.widest)


def measure_sensitivity(graph: FloatGraph, x: Floats, *, own_scales: bool) -> Sensitivity:
    """Round the graph twice: once with only its weights narrow, and once with only its times."""
    # A final function would hide the errors of the outputs that it saturates.
    softmax = graph.function.endswith("softmax")
    graph = replace(graph, function="log_softmax" if softmax else "identity")
    narrow = (Widths(MEASURED_BITS, WIDEST.time_bits), Widths(WIDEST.weight_bits, MEASURED_BITS))
    with progress.bar("Measuring each layer's error"):
        each = [_added_errors(graph, x, widths, own_scales) for widths in progress.track(narrow)]
    return Sensitivity(*each)


def _added_errors(
    graph: FloatGraph, x: Floats, widths: Widths, own_scales: bool
) -> dict[str, float]:
    """Round one more layer at a time, with the rest in floats, and see how far the outputs move."""
    values, last = graph.evaluate(x), graph.layers[-1].name
    names = [INPUT, *(op.name for op in graph.layers)]
    outputs = [graph.outputs(values[last])]

    def run_the_rest(rounded: CodedValues) -> None:
        # The next layer is fitted to these values as though they were exact. It would otherwise
        # make up for some of this layer's error, and that change would count as its own error.
        rounded.exact = rounded.as_branch_input(may_choose=False).inputs.values
        values[rounded.name] = rounded.exact
        for op in graph.layers[names.index(rounded.name) :]:
            values[op.name] = op.evaluate(*(values[name] for name in op.inputs))
        outputs.append(graph.outputs(values[last]))

    network = quantize_ttfs(graph, x, widths, own_scales=own_scales, watch=run_the_rest)
    outputs.append(network.run(x).reshape(len(x), -1).astype(np.float64))
    moves: Reals = np.diff(outputs, axis=0)
    if graph.function == "log_softmax":  # A softmax ignores a move that all outputs share.
        moves -= moves.mean(axis=2, keepdims=True)
    return dict(zip(names, np.mean(moves**2, axis=(1, 2)).tolist(), strict=True))
