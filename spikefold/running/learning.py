"""One pass of learning over a data set, on the golden model or a device, and its figures."""

import logging
from typing import Any, Unpack

import numpy as np

from spikefold.data import Data
from spikefold.network import Network
from spikefold.network.learning import Lesson, Options
from spikefold.network.prototypes import name_prototypes
from spikefold.program.manifest import Manifest
from spikefold.running.devices import connect, virtual_folder
from spikefold.running.inference import accuracy_of

logger = logging.getLogger(__name__)


def learn_from(
    network: Network,
    data: Data,
    *,
    address: str | None,
    baud: int | None,
    unsupervised: bool,
    shuffle: bool,
    **options: Unpack[Options],
) -> tuple[Network, dict[str, Any]]:
    """Return the learned network, and the figures that ``learn --json`` prints.

    With no ``address``, the golden model does the learning.
    """
    if shuffle:
        order = np.random.default_rng(0).permutation(len(data.x))
        data = Data(data.x[order], None if data.y is None else data.y[order])
    labels = None if unsupervised else data.y
    lesson = Lesson.prepare(network, data.x, labels, **options)  # It checks the options first.
    logger.info("Learning from %s samples", f"{len(lesson.codes):,}")
    cycles = None
    if address is None:
        learned = lesson.on_golden()
    else:
        if folder := virtual_folder(address, baud):
            Manifest.read(folder).capacity.check(lesson.network)
        with connect(address, baud) as device:
            learned, cycles = device.teach(lesson), device.latency_cycles
    if unsupervised and data.y is not None and lesson.law.competes:
        learned = name_prototypes(learned, data.x, data.y)
    return learned, {
        "law": str(lesson.law),
        "samples": len(lesson.codes),
        "prototypes": lesson.layer.prototypes,
        "accuracy_before": accuracy_of(network, network.run(data.x), data.y),
        "accuracy": accuracy_of(learned, learned.run(data.x), data.y),
        "step_cycles": cycles,
    }
