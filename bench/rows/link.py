"""The link

The host library against the generated RTL. Time is simulated: no physical board was used.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import measure
from bench.figure import Figure
from bench.rows import dense
from spikefold.sim.faults.campaign import NETWORKS, Campaign
from spikefold.sim.faults.lines import NoisyPins
from spikefold.sim.virtual import VirtualBoard
from spikefold.sim.virtual.line_rate import measure_line

_IMAGES = 1000


def faults(board: Callable[[Path], VirtualBoard | NoisyPins], count: int) -> Iterator[Figure]:
    """Each trial loads a 60-12-5 network and runs a batch, through a killed host, a reset, an
    unplugged board or another design, and up to 12 damaged bytes in either direction (4 at the
    pins, with glitches and breaks). Only an unplugged board or another design must end in an error.
    """
    network = NETWORKS[0]
    designs = [measure.design(f"link-{n}", network, "icebreaker", lanes=n, banks=1) for n in (4, 2)]
    campaign = Campaign(*(board(design.folder) for design in designs)).run(count)
    kinds = ", ".join(f"{kind} {n:,}" for kind, n in campaign.faults.most_common())
    outcomes = campaign.outcomes
    yield Figure("faults", campaign.faults.total(), at_least=count, note=kinds)
    yield Figure("trials with a wrong answer", outcomes["wrong"], at_most=0)
    yield Figure("trials that hung", outcomes["hung"], at_most=0)
    yield Figure("trials that recovered", outcomes["recovered"], note=f"of {outcomes.total():,}")
    yield Figure("trials that lost the board, and kept the results so far", outcomes["clear error"])
    yield Figure("trials that gave up on a board that was still there", outcomes["gave up"])


def rate(board: str) -> Iterator[Figure]:
    """784-128-10 at 4 bits on 1,000 MNIST images, through the UART pins at 3 Mbaud, from the first
    request to the last reply. USB is a fixed delay: 2 ms for the round trip, which is a 1 ms
    frame and FTDI's latency timer at 1 ms. The host's own computing takes no simulated time."""
    network, x = dense.network("mnist"), measure.strided(measure.images("mnist"), _IMAGES).x
    design = measure.design(f"link-{board}", network, board)
    link, line = design.manifest.link, measure_line(design.folder, network, x, round_trip=0.002)
    buffers = f"{link.slots} buffers of {link.slot_bytes:,} bytes"
    yield Figure("use of the line", round(100 * line.use, 1), "%", at_least=95, note=buffers)
    size = f"{line.bytes_a_sample:.0f} bytes an image on the wire"
    yield Figure("rate", line.samples_a_second, "images/s", at_least=1400, note=size)
    slow = measure_line(design.folder, network, x[::5], round_trip=0.017)
    yield Figure("with the timer left at 16 ms", slow.samples_a_second, "images/s")


ROWS = {
    "link-faults-bytes": partial(faults, VirtualBoard, 10_000),
    "link-faults-pins": partial(faults, NoisyPins, 100),
    "link-rate-ulx3s-25f": partial(rate, "ulx3s-25f"),
    "link-rate-icebreaker": partial(rate, "icebreaker"),
}
