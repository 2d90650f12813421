"""The instructions of the TTFS core: one kind for each of the gather, order and fire stages.

Each stage loops through its own list. A descriptor is used once and then ``repeats`` more times,
and its ``address`` grows by ``stride`` each time. ``last`` ends the list. The flags ``last``,
``close`` and ``pause`` take effect only on a descriptor's final use.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from spikefold.program.ttfs.capacity import REPEAT_BITS, STRIDE_BITS


class Gather(NamedTuple):
    """Copy a patch from spike memory into the next free buffer of the order stage."""

    address: int
    pattern_row: int
    """The first of the rows of pattern memory that list the patch's runs of words."""
    last_run: int
    """The number of runs, less one."""
    plain: bool
    """The words are consecutive, so they need no pattern: every run but the last is full."""
    tail: int = 0
    """For a plain patch, the number of words in the last run, less one."""
    after: int = 0
    """First wait until more than this many 32nds of the sample have arrived."""
    pause: bool = False
    """Afterwards, wait until fire has written the whole layer."""
    stride: int = 0
    repeats: int = 0
    last: bool = False


class Play(NamedTuple):
    """Play one window of a buffer's spikes through the lanes, adding to the potentials."""

    weight_row: int
    shift: int
    """An index into :data:`spikefold.network.conv.SHIFTS`."""
    coarse: bool
    """Play the high digit of each spike time, in ticks that count 16 times as much."""
    fire: bool
    """Afterwards, hand the potentials to the next tile descriptor, and clear them."""
    drop: bool
    """Afterwards, empty the lists that were played, since no later play reads them."""
    admit: bool = False
    """With no spike memory: this sample has no more spikes to order, so the next may come in."""
    inner: bool = False
    """Where intake has buffers of its own: the spikes are a hidden layer's, not the input's."""
    repeats: int = 0
    last: bool = False


class Tile(NamedTuple):
    """Turn a tile's potentials into spike times, and write them from ``address`` on."""

    address: int
    neuron_row: int
    last_step: int
    """The number of the tile's groups of ``banks`` lanes, less one."""
    last_tap: int
    """The number of groups that are pooled into one word, less one. A pool may span tiles."""
    merge: bool
    """Keep, for each lane, the earlier of its spike and the one that the tile before held."""
    hold: bool
    """Write nothing, and only hold the spikes for the next tile to merge."""
    last_result: int
    """The number of results to emit, less one."""
    window: int
    """The ticks of the layer's window. With 0, the result is the potential plus the bias."""
    emit: bool
    """Send the results to the output stream, instead of to the next layer."""
    leaks: bool
    """The neurons have membranes, which are in the next rows of membrane memory."""
    reset: int
    """An index into :data:`spikefold.network.membrane.RESETS`."""
    strict: bool
    """A membrane must exceed its threshold to fire, and not only reach it."""
    close: bool = False
    """This is the layer's last tile."""
    stride: int = 0
    repeats: int = 0
    last: bool = False


Descriptor = TypeVar("Descriptor", Gather, Play, Tile)


def with_repeats(descriptors: Iterable[Descriptor]) -> list[Descriptor]:
    """Fold neighbours into one descriptor where they differ only by a steadily growing address."""
    folded: list[Descriptor] = []
    before = None
    for descriptor in descriptors:
        apart_from_address = descriptor if isinstance(descriptor, Play) else descriptor[1:]
        if apart_from_address == before and (run := folded[-1]).repeats < (1 << REPEAT_BITS) - 1:
            if isinstance(run, Play):
                folded[-1] = run._replace(repeats=run.repeats + 1)
                continue
            stride = descriptor[0] - run.address - run.stride * run.repeats
            if 0 <= stride < 1 << STRIDE_BITS and (stride == run.stride or not run.repeats):
                folded[-1] = run._replace(repeats=run.repeats + 1, stride=stride)
                continue
        folded.append(descriptor)
        before = apart_from_address
    return folded
