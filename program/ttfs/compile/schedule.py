"""A routine for each of a network's layers, and the room that they need together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import ZERO_ROW, TtfsCapacity
from spikefold.program.ttfs.compile.layout import Layout
from spikefold.program.ttfs.compile.lowering import Lowered
from spikefold.program.ttfs.compile.patterns import Footprint, Ints, Pattern, pattern_of
from spikefold.program.ttfs.compile.routine import Routine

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
    "cursors": "cursors, for branches that move at different rates",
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
    def patterns(self) -> dict[Footprint, Pattern]:
        """The contents of pattern memory. Layers of the same shape share theirs."""
        footprints = (footprint for routine in self.routines for footprint in routine.footprints)
        return {each: pattern_of(each, self.run_words) for each in dict.fromkeys(footprints)}

    @cached_property
    def needs(self) -> dict[str, int]:
        """The least value of each of :data:`UNITS` that holds this schedule."""
        routines, layers = self.routines, [routine.layer for routine in self.routines]
        each = [routine.needs(self.run_words) for routine in routines]
        needs = {name: sum(rows[name] for rows in each) for name in each[0]}
        sample, *stored = (self.layouts[name] for name in (INPUT, *(x.name for x in layers[:-1])))
        return needs | {
            "weight_rows": ZERO_ROW + 1 + needs["weight_rows"],
            "pattern_rows": sum(pattern.rows for pattern in self.patterns.values()),
            "fan_in": sample.banks * max(p.steps for r in routines for p in r.patches),
            "reach": max(layer.reach for layer in layers),
            "input_rows": sample.words,
            "hidden_rows": max(x.start + x.words for x in (sample, *stored)) - sample.words,
            "cursors": max(len(set(routine.strides)) for routine in routines),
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

    def awaits(self, routine: Routine, branch: int) -> bool:
        """Whether a branch reads what comes just before its layer, which may be unfinished."""
        turn = self.routines.index(routine)
        before = self.routines[turn - 1].layer.name if turn else INPUT
        return routine.layer.inputs[branch] == before
