"""Learning on the chip

100 prototypes in the place of the last layer of the Fashion-MNIST 784-128-10 network, at 4 bits.
Every rate and setting is the default, chosen on training images that the network never saw.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.recipes.drift import drifted
from bench.rows import dense
from spikefold.data import Data
from spikefold.network import Network
from spikefold.network.laws import Law
from spikefold.network.prototypes import name_prototypes

DATA_SET, BOARD = "fashion-mnist", "ulx3s-25f"
FIRST_PASS, DRIFTED_SAMPLES, UPDATES = 20_000, 2000, 10_000


def training(start: int, samples: int) -> Data:
    x, y = measure.images(DATA_SET, "train", start + samples)
    return Data(x[start:], y[start:])


@cache
def learned(law: Law = Law.COMPETITIVE) -> Network:
    return sf.learn(dense.network(DATA_SET), *training(0, FIRST_PASS), law=law)


def design(name: str) -> sf.Design:
    return measure.design(name, dense.network(DATA_SET), BOARD, learning=True)


def accuracy() -> Iterator[Figure]:
    """Test accuracy after one pass over the first 20,000 training images, on the golden model."""
    frozen, test, first = dense.network(DATA_SET), measure.images(DATA_SET), training(0, FIRST_PASS)
    head, lvq = (measure.percent_right(network, test) for network in (frozen, learned()))
    note = f"LVQ {lvq:.2f}%, back-propagated {head:.2f}%"
    behind = round(head - lvq, 2)
    yield Figure("LVQ is behind the trained last layer by", behind, "points", None, 1.5, note)
    for law in (Law.DIFFERENTIAL_COMPETITIVE, Law.HEBBIAN):
        yield Figure(f"{law}, with labels", measure.percent_right(learned(law), test), "%")
    for law in (Law.COMPETITIVE, Law.DIFFERENTIAL_COMPETITIVE):
        named = name_prototypes(sf.learn(frozen, first.x, law=law), *first)
        yield Figure(f"{law}, named afterwards", measure.percent_right(named, test), "%")


def drift() -> Iterator[Figure]:
    """Every image is moved two pixels right and dimmed to 70%. The share of the accuracy so lost
    that 2,000 labelled training images win back, on the golden model."""
    test, stream = measure.images(DATA_SET), drifted(training(FIRST_PASS, DRIFTED_SAMPLES))
    for name, network in (("converted", dense.network(DATA_SET)), ("LVQ", learned())):
        clean = measure.percent_right(network, test)
        before, after = (
            measure.percent_right(model, drifted(test))
            for model in (network, sf.learn(network, *stream))
        )
        share = round(100 * (after - before) / (clean - before), 1)
        note = f"{clean:.2f}%, drifted {before:.2f}%, then {after:.2f}%"
        yield Figure(f"won back, from the {name} network", share, "%", at_least=50, note=note)


def board() -> Iterator[Figure]:
    """10,000 labelled updates by each law on the virtual board, and then every weight read back.
    A step runs from its first input beat to its answer; inference is of 1,000 test images."""
    frozen, stream = dense.network(DATA_SET), training(0, UPDATES)
    test = measure.strided(measure.images(DATA_SET), 1000).x
    with sf.connect(f"sim:{design('learning-board').folder}", simulator="verilator") as device:
        for name, network in (("ordinary", frozen), ("plastic", learned())):
            device.load(network)
            wrong = int((device.run(test) != network.run(test)).any(axis=1).sum())
            yield Figure(f"{name} inference: differences from golden", wrong, at_most=0)
            yield Figure(f"{name} inference: latency", inference := device.latency_cycles, "cycles")
        for law in Law:
            device.load(frozen)
            ours = device.learn(*stream, law=law).nodes[-1].weights
            golden = sf.learn(frozen, *stream, law=law).nodes[-1].weights
            wrong, note = int(np.sum(ours != golden)), f"of {golden.size:,}"
            yield Figure(f"{law}: weights that differ from golden", wrong, at_most=0, note=note)
            step = device.latency_cycles
            ratio, note = round(step / inference, 2), f"{step:,.0f} cycles"
            yield Figure(f"{law}: a step over a plastic inference", ratio, "×", None, 3, note)


def cost() -> Iterator[Figure]:
    """Whole `ulx3s-25f` designs with the same TTFS core, with and without `--learning`."""
    learning = design("learning")
    shape = {name: getattr(learning.manifest.capacity, name) for name in ("lanes", "banks")}
    plain = measure.design("learning-without", dense.network(DATA_SET), BOARD, **shape).build()
    built = learning.build()
    yield from measure.build_figures(learning, built, mhz=plain.clock_mhz)
    note = f"and {built.rams - plain.rams} RAMs, beyond {plain.luts:,} and {plain.rams}"
    yield Figure("learning adds", built.luts - plain.luts, "LUTs", at_most=2500, note=note)


ROWS = {
    "learning-accuracy": accuracy,
    "learning-drift": drift,
    "learning-board": board,
    "learning-ulx3s-25f": cost,
}
