"""Where each layer's spike times lie in spike memory.

A layer is stored by rows, then columns, then channels, and each row starts a new word. Its words
are used again as soon as the last layer that reads them has passed them.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT
from spikefold.network.conv import Branch
from spikefold.network.widths import TIME_BITS
from spikefold.program.ttfs.compile.lowering import Lowered, LoweredLayer, View
from spikefold.program.ttfs.parameters import RUN_WORDS

_MOST_CODES_IN_A_BEAT = 64

_Clashes = dict[str, dict[str, tuple[int, int]]]
"""Layer a's start less layer b's must not lie strictly between the two numbers at ``[a][b]``."""


@dataclass(frozen=True)
class Layout:
    """A layer's region. A place counts spike times from its start, and a word has ``banks``."""

    view: View
    banks: int
    time_bits: int
    origin: int = 0
    """The place of a row's first value in that row."""
    start: int = 0
    """The region's first word."""

    @cached_property
    def pitch(self) -> int:
        """The words of a row."""
        channels, _, columns = self.view
        return -(-(self.origin + columns * channels) // self.banks)

    @property
    def words(self) -> int:
        return self.view[1] * self.pitch

    @property
    def end(self) -> int:
        return self.start + self.words

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """The place of each value, as ``[channels, rows, columns]``."""
        channel, row, column = np.indices(self.view, sparse=True)
        return self.origin + row * self.pitch * self.banks + column * self.view[0] + channel


def _first_taps(layer: LoweredLayer, branch: int, axis: int) -> NDArray[np.int64]:
    """The first input that each output reads along an axis. It is negative in the padding."""
    neurons = layer.pool.positions(axis, np.arange(layer.pool.size[axis]))[:, 0]
    return layer.branches[branch].positions(axis, neurons)[:, 0]


def _lead(layer: LoweredLayer, result: Layout, source_name: str, source: Layout) -> int:
    """How many words before its source a layer must start, if it is to write over that source.

    Each output must land below all of the words that it and the later outputs read.
    """
    channels, rows, columns = layer.view
    ends = np.arange(rows)[:, np.newaxis] * result.pitch
    ends = ends + -(-np.arange(1, columns + 1) * channels // result.banks)
    lead = 0
    for branch in (n for n, name in enumerate(layer.inputs) if name == source_name):
        if _is_shortcut(layer, layer.branches[branch]):
            continue  # A word of outputs reads only the word that it is to replace.
        top, left = (_first_taps(layer, branch, axis).clip(min=0) for axis in (0, 1))
        firsts = top[:, np.newaxis] * source.pitch + left * source.view[0] // source.banks
        still_needed = np.minimum.accumulate(firsts.ravel()[::-1])[::-1]
        # A spread step also reads some words before those that it needs.
        lead = max(lead, int((ends.ravel() - still_needed).max()) + max(RUN_WORDS))
    return min(lead, result.words)


def _is_shortcut(layer: LoweredLayer, branch: Branch) -> bool:
    """Whether each of the layer's outputs reads the one input at its own place."""
    stays = all(
        x.stride == x.kernel == (1, 1) and x.padding == (0, 0) for x in (branch, layer.pool)
    )
    return stays and branch.view == layer.view and branch.groups == layer.channels


@lru_cache(maxsize=32)
def lay_out(lowered: Lowered, banks: int) -> dict[str, Layout]:
    """A layout for the sample and for every layer. The last layer's takes no memory."""
    layers = lowered.layers
    # The host can start the sample's rows anywhere, so it lets the first patch start a word.
    padding = -int(_first_taps(layers[0], 0, 1)[0]) * lowered.input_view[0]
    origin, input_bits = max(padding, 0) % banks, lowered.input_window.bit_length()
    layouts = {INPUT: Layout(lowered.input_view, banks, input_bits, origin)}
    layouts |= {x.name: Layout(x.view, banks, x.window.bit_length()) for x in layers}
    sizes = {name: layout.words for name, layout in layouts.items()}
    sizes[INPUT] += -sizes[INPUT] % (_MOST_CODES_IN_A_BEAT // banks)  # It comes in whole beats.

    last_read = {name: turn for turn, name in enumerate(layouts, -1)}
    last_read |= {name: turn for turn, layer in enumerate(layers) for name in layer.inputs}
    clashes: _Clashes = {name: {} for name in layouts}
    for turn, layer in enumerate(layers[:-1]):
        for earlier in (name for name in list(layouts)[: turn + 1] if last_read[name] >= turn):
            lead = sizes[layer.name]
            if last_read[earlier] == turn and earlier != INPUT:
                lead = _lead(layer, layouts[layer.name], earlier, layouts[earlier])
            clashes[earlier][layer.name] = (-sizes[earlier], lead)
            clashes[layer.name][earlier] = (-lead, sizes[earlier])

    def depths(starts: dict[str, int]) -> tuple[int, int]:
        """The words of the whole memory, and the sum of those that each of its bits needs."""
        ends = [(layouts[name].time_bits, start + sizes[name]) for name, start in starts.items()]
        each = [
            max((end for bits, end in ends if bits > bit), default=0)
            for bit in range(max(TIME_BITS))
        ]
        return each[0], sum(each)

    # Going backwards lets each layer lie just above the next. Large layers first leaves few gaps.
    # Long spike times first lets the higher words do without their top bits.
    backwards = [layer.name for layer in reversed(layers[:-1])]
    largest = sorted(backwards, key=lambda name: -sizes[name])
    longest = sorted(backwards, key=lambda name: -layouts[name].time_bits)
    options = [_lowest_starts(order, clashes) for order in (backwards, largest, longest)]

    # Going forwards from the top lets a residual block's maps take turns in the same two places.
    def from_the_top(words: int) -> dict[str, int]:
        return _highest_starts({name: words - sizes[name] for name in backwards[::-1]}, clashes)

    tried = range(depths(options[0])[0])
    words = bisect_left(tried, True, key=lambda words: min(from_the_top(words).values()) >= 0)
    starts = min(options + [from_the_top(words)] * (words in tried), key=depths)
    return {name: replace(layout, start=starts.get(name, 0)) for name, layout in layouts.items()}


def _taken(name: str, starts: dict[str, int], clashes: _Clashes) -> list[tuple[int, int]]:
    """The open ranges in which a layer may not start, because of those that have their starts."""
    return [
        (starts[other] + low, starts[other] + high)
        for other, (low, high) in clashes[name].items()
        if other in starts
    ]


def _lowest_starts(order: list[str], clashes: _Clashes) -> dict[str, int]:
    """Give each layer in turn the lowest start that clashes with none of those before it."""
    starts = {INPUT: 0}
    for name in order:
        start = 0
        for low, high in sorted(_taken(name, starts, clashes)):
            if low < start < high:
                start = high
        starts[name] = start
    return starts


def _highest_starts(limits: dict[str, int], clashes: _Clashes) -> dict[str, int]:
    """Give each layer in turn the highest free start up to its limit. That may be negative."""
    starts = {INPUT: 0}
    for name, start in limits.items():
        for low, high in sorted(_taken(name, starts, clashes), key=lambda ends: -ends[1]):
            if low < start < high:
                start = low
        starts[name] = start
    return starts
