"""Speed records

Networks fine-tuned for the core's real cycles (`bench/recipes/ttfs.py`), each on a design of its
own whose lanes only add. Accuracy is in fixed point, on the whole test set. The dense ones also
learn a level for each input under which it is silent, and the host's encoding applies it. Peers'
figures are their own.
"""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import spikefold as sf
from bench import measure
from bench.cycles import limit
from bench.figure import Figure
from bench.measure import TITLES, Run
from bench.rows import conv

_CONV_IMAGES, _RESNET_IMAGES = 500, 100


def _record(
    name: str, board: str, accuracy: float, us: float | None, **options: Any
) -> Generator[Figure, None, tuple[Run, int]]:
    path = measure.NETWORKS / f"record-{name}.spk"
    return build_and_run(path, board, accuracy, us, arithmetic="add", **options)


def build_and_run(
    path: Path, board: str, accuracy: float, us: float | None, **options: Any
) -> Generator[Figure, None, tuple[Run, int]]:
    """Measure a committed network on a design of its own. Its file's name tells its data set."""
    network = sf.load(path)
    data_set = "fashion-mnist" if "fashion-mnist" in path.name else "mnist"
    data = measure.images(data_set)
    design = measure.design(f"{path.stem}-{board}", network, board, **options)
    capacity = design.manifest.capacity.sizes
    widths = "{weight_bits}-bit weights, {time_bits}-bit times".format(**capacity)
    yield Figure("accuracy", measure.percent_right(network, data), "%", accuracy, note=widths)
    build = design.build()
    yield from measure.build_figures(design, build)
    run = measure.run_on(
        design,
        network,
        measure.strided(data, _CONV_IMAGES if capacity["input_rows"] else len(data.x)),
    )
    yield from run.figures(TITLES[data_set], us=us)
    return run, build.luts


def fashion() -> Iterator[Figure]:
    """784-128-10, `--clock 150`. Spiker+ takes 438 µs for 86.0% on the same chip family, with the
    same tools."""
    yield from _record("fashion-mnist", "ulx3s-25f", 88.5, 3.0, clock=150)


def mnist() -> Iterator[Figure]:
    """784-128-10, `--clock 125`."""
    run, _ = yield from _record("mnist", "ulx3s-85f", 97.8, 1.4, clock=125)
    rate = 1e6 * run.clock_mhz / run.interval_cycles
    yield Figure("back to back", rate, "images/s", at_least=1_000_000)


def area_time() -> Iterator[Figure]:
    """784-64-10, `--clock 150`. FINN's SFC-max takes 28,000 LUT·µs for 95.8%, with fixed weights
    and six-input LUTs."""
    run, luts = yield from _record("small-mnist", "ulx3s-25f", 97.0, None, clock=150)
    yield Figure("area × latency", luts * run.latency_us, "LUT·µs", at_most=14_000)


def icebreaker() -> Iterator[Figure]:
    """784-128-10, `--goal latency`. With int8 multipliers that skip zeros, at 24 MHz, the SPRAM's
    bandwidth would allow 107 µs; much of the gain is from narrower weights and a faster clock."""
    yield from _record("mnist", "icebreaker", 97.8, 20, goal="latency")


def lenet_small() -> Iterator[Figure]:
    """LeNet-5, with the default options."""
    yield from _record("lenet5-mnist", "ulx3s-25f", 99.2, 30)


def lenet_large() -> Iterator[Figure]:
    """LeNet-5, `--lanes 96 --banks 8 --clock 120`. Cerebron is reported at 26 µs for 99.4%."""
    yield from _record("lenet5-mnist", "ulx3s-85f", 99.2, 13, lanes=96, banks=8, clock=120)


def _resnet(name: str, **shape: int) -> Iterator[Figure]:
    network = conv.network("resnet8-fashion-mnist")
    design = measure.design(f"record-resnet-{name}", network, "ulx3s-85f", **shape)
    yield from measure.build_figures(design, design.build())
    data = measure.strided(measure.images("fashion-mnist"), _RESNET_IMAGES)
    run = measure.run_on(design, network, data)
    busy = 100 * limit(design.manifest.capacity, network, data.x) / run.latency_cycles
    yield Figure("lanes busy", round(busy, 1), "%", at_least=50)
    yield from run.figures("Fashion-MNIST")


def resnet_busy() -> Iterator[Figure]:
    """ResNet-8 as converted, on `ulx3s-85f`, with `--lanes 32 --banks 2`. The share of cycles in
    which the lanes are busy is the limit over the latency. The goal is for the planner's own core,
    in the next row: this smaller one only shows what it costs to meet it."""
    return _resnet("busy", lanes=32, banks=2)


def resnet_default() -> Iterator[Figure]:
    """The same on the planner's own core, which is sooner but mostly idle. A patch has too few
    spikes in each tick for eight banks, and 16 channels fill 64 lanes only with four positions, of
    which a spike reaches about half."""
    return _resnet("default")


ROWS = {
    "record-fashion-mnist": fashion,
    "record-mnist": mnist,
    "record-area-time": area_time,
    "record-icebreaker": icebreaker,
    "record-lenet-ulx3s-25f": lenet_small,
    "record-lenet-ulx3s-85f": lenet_large,
    "record-resnet-busy": resnet_busy,
    "record-resnet-default": resnet_default,
}
