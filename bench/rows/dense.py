"""Dense networks

784-128-10, trained as an ordinary ReLU network and converted with no fine-tuning.
"""

from collections.abc import Iterator
from functools import cache

from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.recipes.dense import BUNDLED, WEIGHTS
from spikefold.models import load_model
from spikefold.network import Network

MODEL = f"{BUNDLED / 'model.py'}:Model"


@cache
def network(name: str, bits: int = 4) -> Network:
    model = load_model(MODEL, WEIGHTS[name])
    return measure.converted(model, name, weight_bits=bits, time_bits=bits)


def accuracy() -> Iterator[Figure]:
    """Test accuracy lost, with weights and spike times of the same width."""
    for name, title in TITLES.items():
        for bits, most in ((4, 0.6), (8, 0.1)):
            yield measure.loss(f"{title}, {bits} bits", network(name, bits), most)


def ulx3s() -> Iterator[Figure]:
    """4 bits, the default goal, one bitstream for both networks. Spiker+ takes 438 µs here."""
    design = measure.design("dense-ulx3s-25f", [network(name) for name in TITLES], "ulx3s-25f")
    builds = [design.build(seed) for seed in (1, 2, 3)]
    yield from measure.build_figures(design, builds[0], mhz=100, luts=9000)
    seeds = ", ".join(f"{build.fmax_mhz:.1f}" for build in builds)
    slowest = min(build.fmax_mhz for build in builds)
    yield Figure("the slowest of three seeds allows", slowest, "MHz", at_least=100, note=seeds)
    yield Figure("DSP blocks", builds[0].dsps, at_most=0)
    for (name, title), most in zip(TITLES.items(), (300, 500), strict=True):
        run = measure.run_on(design, network(name), measure.images(name))
        yield from run.figures(title, cycles=most)


def icebreaker() -> Iterator[Figure]:
    """4 bits, the default goal, weights in SPRAM."""
    design = measure.design("dense-icebreaker", network("mnist"), "icebreaker")
    yield from measure.build_figures(design, design.build(), mhz=45)
    run = measure.run_on(design, network("mnist"), measure.images("mnist"))
    yield from run.figures("MNIST", us=35)


ROWS = {"dense-accuracy": accuracy, "dense-ulx3s-25f": ulx3s, "dense-icebreaker": icebreaker}
