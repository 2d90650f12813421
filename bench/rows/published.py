"""Published models

Each model converts with default options, on 512 training samples with no labels, and is set beside
its own runtime on test samples that calibration never saw. The runtime of a `.tflite` file is
LiteRT. A conversion's time is processor time, and includes the search for widths.
"""

import time
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from bench.figure import Figure
from bench.recipes.published import MODELS, Array, converted
from spikefold.data import accuracy
from spikefold.network import INPUT

_MLPERF_KEYWORDS = 90.0


def _outputs(
    name: str,
    *,
    seconds: float | None = None,
    hidden_bits: float | None = None,
    own_bits: float | None = None,
) -> Generator[Figure, None, tuple[Array, Array]]:
    """Yield the conversion's figures. Return its outputs on the test set, and the runtime's."""
    model = MODELS[name]
    x, samples, start = model.test.x, len(model.calibration), time.process_time()
    network = converted(name, afresh=True)
    spent, note = round(time.process_time() - start, 1), f"`{model.file}`, {samples} samples"
    yield Figure("time to convert", spent, "s", at_most=seconds, note=note)
    yield Figure("misses of convert's own aim", int(bool(network.report["warning"])), at_most=0)

    widths = dict(network.report["layer_widths"])
    first = f"the input has {widths.pop(INPUT)['time_bits']}"
    for key, what, most, note in (
        ("time_bits", "hidden layers' time bits", hidden_bits, first),
        ("weight_bits", "layers' weight bits", None, ""),
    ):
        bits = [layer[key] for layer in widths.values() if key in layer]
        note = "; ".join(filter(None, (f"from {min(bits)} to {max(bits)}", note)))
        yield Figure(f"mean of the {what}", round(np.mean(bits), 2), at_most=most, note=note)
    yield Figure("weights kept", sum(node.describe()["weights"] for node in network.nodes))
    if own_bits:
        widest = max(network.report["weight_bits"], network.report["time_bits"])
        yield Figure("widest weight or spike time", widest, "bits", at_most=own_bits)
    return network.run(x).reshape(len(x), -1), model.runtime(model.path, x)


def _accuracy(
    name: str, *, points: float = 1, percent: float | None = None, **goals: float
) -> Iterator[Figure]:
    outputs, y = (yield from _outputs(name, **goals)), MODELS[name].test.y
    ours, theirs = (round(100 * (accuracy(each, y) or 0), 2) for each in outputs)
    yield Figure("accuracy", ours, "%", at_least=percent, note=f"on {len(outputs[0]):,} samples")
    note = f"its own runtime has {theirs:.2f}%"
    yield Figure("accuracy lost", round(theirs - ours, 2), "points", at_most=points, note=note)


def keywords(name: str) -> Iterator[Figure]:
    """MLPerf Tiny's keyword spotter, on MLPerf's test samples."""
    return _accuracy(name, percent=_MLPERF_KEYWORDS, seconds=30, hidden_bits=5.5)


def resnet8(name: str) -> Iterator[Figure]:
    """MLPerf Tiny's ResNet-8, on CIFAR-10 test images."""
    return _accuracy(name, seconds=30)


def resnet20() -> Iterator[Figure]:
    """ResNet-20 on CIFAR-10 test images, beside torch."""
    return _accuracy("resnet20", seconds=60)


def mobilenet() -> Iterator[Figure]:
    """MLPerf Tiny's MobileNet, on crops of photographs that have no labels for its task. LiteRT
    sees a person in a third of them. No photograph gives both calibration and test crops. Most
    of the file's weights are in dead channels, which `convert` leaves out."""
    ours, theirs = (outputs.argmax(axis=1) for outputs in (yield from _outputs("mobilenet")))
    note = f"on {len(ours)} crops, with a person in {theirs.mean():.0%}"
    yield Figure("agreement", round(100 * np.mean(ours == theirs), 2), "%", at_least=97, note=note)


def autoencoder() -> Iterator[Figure]:
    """MLPerf Tiny's autoencoder, on five log-mel frames of each spoken digit. It was trained on the
    sounds of machines. A sample's anomaly score is the mean squared error of its reconstruction."""
    outputs, x = (yield from _outputs("autoencoder")), MODELS["autoencoder"].test.x
    correlation = np.corrcoef([np.mean((each - x) ** 2, axis=1) for each in outputs])[0, 1]
    note = f"on {len(x)} recordings"
    yield Figure("correlation of the anomaly scores", correlation, at_least=0.99, note=note)


def tfc() -> Iterator[Figure]:
    """FINN's MNIST network, which was trained for 2-bit weights and activations, beside qonnx."""
    return _accuracy("tfc", points=0.2, own_bits=2)


ROWS = {
    "published-kws-int8": partial(keywords, "kws"),
    "published-kws-float": partial(keywords, "kws-float"),
    "published-resnet8-int8": partial(resnet8, "resnet8"),
    "published-resnet8-float": partial(resnet8, "resnet8-float"),
    "published-resnet20": resnet20,
    "published-mobilenet": mobilenet,
    "published-autoencoder": autoencoder,
    "published-tfc-2w2a": tfc,
}
