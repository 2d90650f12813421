"""A routine for each of a network's layers, and the room that they need together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import ZERO_ROW, TtfsCapacity
from spikefold.program.ttfs.compile.layout import Layout
from spikefold.program.ttfs.compile.lowering import Lowered
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.tiling import Ints

_CHAIN_UNITS = {
    "fan_in": "inputs to a patch",
    "reach": "weights to a potential",
    "weight_rows": "rows of weights in each bank",
    "neuron_rows": "rows of neurons",
    "play_rows": "play descriptors",
    "tile_rows": "tile descriptors",
    "steps": "time steps",
    "membrane_rows": "rows of membranes",
}
UNITS = _CHAIN_UNITS | {
    "input_rows": "words of spike memory for a sample",
    "hidden_rows": "words of spike memory for its layers",
    "gather_rows": "gather descriptors",
    "pattern_rows": "rows of patterns",
    "pool_taps": "taps to a pool",
    "shifts": "shifter for layers with several branches",
}
"""The fields of the capacity that a schedule sets, and what an error message calls each."""


def units_for(capacity: TtfsCapacity) -> dict[str, str]:
    """The part of :data:`UNITS` that applies to a core."""
    return UNITS if capacity.has_spike_memory else _CHAIN_UNITS


@dataclass(frozen=True, eq=False)
class Schedule:
    lowered: Lowered
    layouts: dict[str, Layout]
    routines: tuple[Routine, ...]
    run_words: int

    @cached_property
    def needs(self) -> dict[str, int]:
        """The least value of each of :data:`UNITS` that holds this schedule."""
        routines, layers = self.routines, [routine.layer for routine in self.routines]
        each = [routine.needs(self.run_words) for routine in routines]
        needs = {name: sum(rows[name] for rows in each) for name in each[0]}
        sample = self.layouts[INPUT].words
        ends = [self.start(x.name, sample) + self.layouts[x.name].words for x in layers[:-1]]
        ends += [
            self.start(name, sample) + routine.last_word(branch, routine.rows - 1) + 1
            for routine in routines
            for branch, name in enumerate(routine.layer.inputs)
        ]
        return needs | {
            "weight_rows": ZERO_ROW + 1 + needs["weight_rows"],
            "fan_in": max(len(p.words) * p.banks for r in routines for p in r.patches),
            "reach": max(layer.reach for layer in layers),
            "input_rows": sample,
            "hidden_rows": max(ends) - sample,
            "steps": self.lowered.steps,
            "pool_taps": max(layer.pool.taps for layer in layers),
            "shifts": int(any(len(layer.branches) > 1 for layer in layers)),
        }

    def frame_beats(self, capacity: TtfsCapacity) -> int:
        """The beats that carry one time step's inputs."""
        return -(-self.layouts[INPUT].words // capacity.words_per_beat)

    def places(self, name: str) -> Ints:
        """Where each of a layer's values lies in its region, in the golden model's order."""
        places = self.layouts[name].places
        channels_last = name == INPUT and self.lowered.channels_last
        return (places.transpose(1, 2, 0) if channels_last else places).ravel()

    @cached_property
    def result_beats(self) -> Ints:
        """Which of one time step's output beats carries each of the network's outputs."""
        return np.argsort(self.routines[-1].result_order())

    def start(self, name: str, input_rows: int) -> int:
        """The first word of a layer's region in spike memory."""
        return 0 if name == INPUT else input_rows + self.layouts[name].start
