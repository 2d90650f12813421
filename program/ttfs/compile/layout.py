"""Where each layer's spike times lie in spike memory.

A layer is stored by rows, then columns, then channels, and each row starts a new word. Padding is
stored too, as spike times that stay 0. So a patch has the same pattern of addresses wherever it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT
from spikefold.program.ttfs.compile.lowering import Lowered, LoweredLayer, View


@dataclass(frozen=True)
class Layout:
    """A layer's region. A place counts spike times from its start, and a word has ``banks``."""

    view: View
    origin: int
    """The place of the first row's first channel."""
    pitch: int
    """The number of places from one row to the next."""
    words: int
    start: int = 0
    """The region's first word, counted from the end of the sample's region."""

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """The place of each value, as ``[channels, rows, columns]``."""
        channel, row, column = np.indices(self.view, sparse=True)
        return self.origin + row * self.pitch + column * self.view[0] + channel


def _overhang(layer: LoweredLayer, branch_number: int) -> NDArray[np.int64]:
    """How far a branch reads outside its input, as ``[axis, before or after]``."""
    branch, overhang = layer.branches[branch_number], np.zeros((2, 2), np.int64)
    for axis in (0, 1):
        neurons = layer.pool.positions(axis, np.array([0, layer.pool.size[axis] - 1]))
        reads = branch.positions(axis, neurons.ravel())
        overhang[axis] = -reads.min(), reads.max() + 1 - branch.view[1 + axis]
    return overhang.clip(min=0)


def _padded(view: View, overhang: NDArray[np.int64], banks: int, aligned: bool) -> Layout:
    channels, rows, columns = view
    (top, bottom), (left, right) = overhang[0].tolist(), (overhang[1] * channels).tolist()
    row = columns * channels
    pitch = -(-(row + max(left, right)) // banks) * banks  # Neighbouring rows share their padding.
    origin = top * pitch + (-(-left // banks) * banks if aligned else left)
    end = origin + (rows + bottom - 1) * pitch + row + right
    return Layout(view, origin, pitch, -(-end // banks))


@lru_cache(maxsize=32)
def lay_out(lowered: Lowered, banks: int) -> dict[str, Layout]:
    """A layout for the sample and for every layer. The last layer's takes no memory."""
    names = [INPUT, *(layer.name for layer in lowered.layers)]
    overhangs = {name: np.zeros((2, 2), np.int64) for name in names}
    last_read = {name: turn for turn, name in enumerate(names, -1)}
    for turn, layer in enumerate(lowered.layers):
        for number, source in enumerate(layer.inputs):
            overhangs[source] = np.maximum(overhangs[source], _overhang(layer, number))
            last_read[source] = turn

    # Fire writes whole words, so a layer's rows start on a word. The host can start the sample's
    # rows anywhere, and starts them so that the padding, and so the first patch, starts a word.
    layouts = {INPUT: _padded(lowered.input_view, overhangs[INPUT], banks, aligned=False)}
    regions: dict[Layout, int] = {}  # Each region, and the last layer to read what it holds.
    end = 0
    for turn, layer in enumerate(lowered.layers):
        name = layer.name
        layout = _padded(layer.view, overhangs[name], banks, aligned=True)
        # A region is reused only by an equal layout, because any other would write on its padding.
        free = (r for r, read in regions.items() if read < turn and replace(r, start=0) == layout)
        layouts[name] = next(free, replace(layout, start=end))
        end = max(end, layouts[name].start + layout.words)
        regions[layouts[name]] = last_read[name]
    return layouts
