"""The whole path from a trained model to an integer network."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spikefold.network import Network, Preprocessing
from spikefold.network.activity import measure_activity
from spikefold.network.batches import Labelled, Samples
from spikefold.network.errors import DataError, OptionError
from spikefold.quantize.float_graph import FloatGraph, chunks
from spikefold.quantize.folded import quantize_folded
from spikefold.quantize.front_ends import Model, choose_front_end
from spikefold.quantize.membranes import SteppedGraph
from spikefold.quantize.multistep.fixed_point import quantize_stepped
from spikefold.quantize.multistep.timing import Timing
from spikefold.quantize.quality import Quality, Standard, choose_standard
from spikefold.quantize.report import format_report, make_report
from spikefold.quantize.samples import (
    checked_samples,
    draw_calibration,
    labelled_samples,
    model_inputs,
)
from spikefold.quantize.trials import Quantizer, Trials
from spikefold.quantize.ttfs import quantize_ttfs
from spikefold.quantize.tuning import Lessons, chosen_tuning, fine_tune
from spikefold.quantize.widths import UNIFORM, EachLayer, LayerWidths, Widths, allowed_widths

logger = logging.getLogger(__name__)

_FIRST_WIDTHS = {
    "ttfs": Widths(weight_bits=4, time_bits=4),
    "folded": Widths(weight_bits=6, time_bits=8),
}
"""For each core, the widths that are tried first."""


def convert(
    model: Model,
    calibration: Samples,
    *,
    core: str | None = None,
    steps: int | None = None,
    sequence: bool = False,
    dt: float | None = None,
    output: int | None = None,
    weight_bits: int | None = None,
    time_bits: int | None = None,
    windows: EachLayer = None,
    layer_bits: EachLayer = None,
    labels: ArrayLike | None = None,
    test: Samples | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    train: Samples | None = None,
    **tuning: Any,
) -> Network:
    """Turn a trained model into an integer network, and print how the two compare.

    Args:
        model: A ReLU network, as a torch module, an ONNX file's path or a ``ModelProto``; or a
            ``FoldedNet``; or a spiking model, as a torch module, a NIR file's path or a
            ``NIRGraph``. It is left as it is.
        calibration: A few hundred raw samples: an array, a tensor, ``(x, y)``, a Dataset or a
            DataLoader.
        core: ``"ttfs"`` or ``"folded"``. Unset, it is the model's own: TTFS for a ReLU network.
        steps: The time steps for which a spiking model sees each sample.
        sequence: Whether a sample's first axis holds a frame for each of those steps.
        dt: The time step of a NIR graph, in seconds.
        output: Which of the model's several results to convert, counted from 0.
        weight_bits: 2 to 8. Unset, it is the core's default, or more if the result would be poor.
        time_bits: 1 to 8, and likewise.
        windows, layer_bits: Fewer ticks, and fewer weight bits, for the layers named in a mapping
            or for all. The input's window goes by the name ``"input"``.
        labels: Classes or regression targets for ``calibration``. They only judge the widths.
        test: Samples in any of those forms, which are reported on and decide nothing.
        scale, mean, std: The model's input is ``(raw·scale − mean) / std``. With no ``scale``,
            unsigned 8-bit data is divided by 255.
        train: Samples to fine-tune the integer network on. With no labels, it learns the float
            model's answers.
        tuning: Fields of :class:`~spikefold.quantize.tuning.Tuning`, such as ``spikes=0.2``.
    """
    timing = Timing(steps, sequence, dt)
    front_end = choose_front_end(model, core, timing, output)
    core = front_end.core
    narrowest, widest = allowed_widths(weight_bits, time_bits, _FIRST_WIDTHS[core])
    options = chosen_tuning(tuning, training=train is not None)
    layers = LayerWidths(windows, layer_bits)
    if core == "folded" and (options or layers != UNIFORM):
        raise OptionError(
            "--train, --windows and --layer-bits are for the TTFS core. Leave them out, and train "
            "a FoldedNet in torch."
        )
    preprocessing = Preprocessing(scale, _per_channel(mean, 0.0), _per_channel(std, 1.0))
    raw, y = draw_calibration(calibration, labels)
    preprocessing = timing.adapted(preprocessing, raw)

    logger.info("Tracing the model.")
    source = front_end.source(raw.shape)
    x = model_inputs(raw, source.shape, preprocessing)
    graph = source.float_graph(x)

    expected = graph.run(x)
    standard = choose_standard(x, expected, graph.function, y)
    if isinstance(graph, SteppedGraph):
        # One moved spike moves many after it, so no widths can be closer than this.
        nudged = graph.nudged().run(x).astype(np.float32)
        standard = standard.allowing(standard.measure(expected, nudged, y))
    trials = Trials(_quantizer(graph, core, layers), standard, x, expected, y, graph.widest)
    widths, warning = trials.settle(narrowest, widest, pinned=layers != UNIFORM)
    network = trials.network(widths)

    # Until here the network has taken the model's inputs. From here on it takes raw data.
    encoding = replace(
        network.encoding, preprocessing=preprocessing, calibrated=(float(x.min()), float(x.max()))
    )
    network = replace(network, encoding=encoding)
    # Before any fine-tuning, which bad test data would otherwise throw away.
    test_set = None if test is None else _checked_test_set(test, network)
    verdict = None
    if options and train is not None:
        lessons = Lessons(train, network, standard, graph.run, options.distill)
        verdict = fine_tune(network, lessons, options)
        network, warning = verdict.network, verdict.warning_after(warning)
    network = replace(network, activity=measure_activity(network, raw))
    tested = None if test_set is None else _test(graph, network, standard, test_set)
    quality = trials.quality(widths)
    report = make_report(network, widths, standard, quality, tested, warning, source.result)
    if verdict:
        report |= verdict.report
    print(format_report(report), file=sys.stderr)
    if warning:
        logger.warning("%s", warning)
    return replace(network, report={**report, **network.report})


def _quantizer(graph: FloatGraph, core: str, layers: LayerWidths) -> Quantizer:
    if core == "folded":
        return partial(quantize_folded, graph)
    if isinstance(graph, SteppedGraph):
        return partial(quantize_stepped, graph, layers=layers)
    return partial(quantize_ttfs, graph, layers=layers)


def _per_channel(values: float | Sequence[float] | None, unset: float) -> tuple[float, ...]:
    return tuple(np.ravel(unset if values is None else values))


def _checked_test_set(test: Samples, network: Network) -> Labelled:
    samples, y = labelled_samples(test, "test")
    raw = checked_samples(samples, network)
    if not len(raw):
        raise DataError("the test data holds no samples.")
    return raw, y


def _test(graph: FloatGraph, network: Network, standard: Standard, test_set: Labelled) -> Quality:
    encoding, (raw, y) = network.encoding, test_set
    got = network.run(raw)
    parts = (raw[part].reshape(-1, *encoding.shape) for part in chunks(len(raw), encoding.size))
    expected = np.concatenate([graph.run(encoding.preprocessing.apply(part)) for part in parts])
    return standard.measure(expected, got, y)
