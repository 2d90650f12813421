"""The instructions of the TTFS core: one kind for each of the gather, order and fire stages.

Each stage goes round its own list, whose loops ``loops`` describes. The fields that
depend on a descriptor's place in that list, such as its address, are added by ``assembly``.
"""

from typing import NamedTuple

from spikefold.program.ttfs.compile.patterns import Footprint


class Gather(NamedTuple):
    """Read a patch from spike memory.

    Adding lanes get its spikes through the next free buffer of the order stage. Multiplying lanes
    get them at once, and so the fields from ``weight_row`` on tell them what to do.
    """

    branch: int
    footprint: Footprint
    completes: bool = True
    """The patch is the last of its buffer or, for multiplying lanes, of its tile."""
    weight_row: int = 0
    shift: int = 0
    """An index into :data:`spikefold.network.conv.SHIFTS`."""
    groups: int = 0
    """The tile's groups of ``banks`` lanes. Fire needs a cycle for each before the next tile."""
    emit: bool = False
    """The tile has results. If they are sent to the output, the next tile must wait for that."""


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


class Tile(NamedTuple):
    """Turn a tile's potentials into spike times, and write them to consecutive words."""

    neuron_row: int
    last_step: int
    """The number of the tile's groups of ``banks`` lanes, less one."""
    last_tap: int
    """The number of groups that are pooled into one word, less one. A pool may span tiles."""
    in_pairs: bool
    """Take two groups in each step, and keep the greater potentials. They count as one above."""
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
    """An index into :data:`spikefold.network.neurons.RESETS`."""
    strict: bool
    """A membrane must exceed its threshold to fire, and not only reach it."""
