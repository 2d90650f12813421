"""The contents of the TTFS core's memories."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikefold.program.image import Image, pack_fields, pack_records
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity
from spikefold.program.ttfs.compile import assembly
from spikefold.program.ttfs.compile.gathering import runs_of
from spikefold.program.ttfs.compile.schedule import Schedule
from spikefold.program.ttfs.descriptors import Descriptor


def make_images(schedule: Schedule, capacity: TtfsCapacity) -> list[Image]:
    weights = _weights(schedule, capacity)
    memories = {
        Memory.WEIGHTS + bank: pack_fields([weights[:, bank]], [capacity.weight_bits])
        for bank in range(capacity.banks)
    }
    by_field = zip(*(routine.tiling.neurons() for routine in schedule.routines), strict=True)
    neurons = list(map(np.concatenate, by_field))
    memories[Memory.NEURONS] = pack_fields(neurons, capacity.neuron_fields.values())
    memories[Memory.PLAYS] = _pack(assembly.plays(schedule), capacity.play_fields)
    memories[Memory.TILES] = _pack(assembly.tiles(schedule, capacity), capacity.tile_fields)
    if capacity.has_spike_memory:
        gathers = assembly.gathers(schedule, capacity)
        memories[Memory.GATHERS] = _pack(gathers, capacity.gather_fields)
        patterns = [p for r in schedule.routines for p in r.gathering(schedule.run_words).patterns]
        rows = np.concatenate(patterns or [np.zeros((1, 2), int)])  # Gather always reads a row.
        memories[Memory.PATTERNS] = pack_fields(list(rows.T), capacity.pattern_fields.values())
    if capacity.steps > 1:
        beats, steps = schedule.frame_beats(capacity), schedule.lowered.steps
        settings = {"last_beat": beats - 1, "last_step": steps - 1}
        memories[Memory.SETTINGS] = pack_records([settings], capacity.setting_fields)
    return [Image(memory, rows) for memory, rows in memories.items()]


def _pack(descriptors: Sequence[Descriptor], fields: dict[str, int]) -> NDArray[np.uint8]:
    return pack_records([descriptor._asdict() for descriptor in descriptors], fields)


def _weights(schedule: Schedule, capacity: TtfsCapacity) -> NDArray[np.uint8]:
    """``[rows, banks, lanes]`` in offset binary, each in the bank that gets its input's spike."""
    patches = [patch for routine in schedule.routines for patch in routine.patches]
    blocks = [patch.weights(capacity.lanes) for patch in patches]
    if capacity.has_spike_memory:
        for rows, patch in zip(blocks, patches, strict=True):
            order = capacity.gather_order(runs_of(patch.pattern, capacity.run_words)[1])
            rows[:] = np.take_along_axis(rows, order[..., np.newaxis], axis=1)
    else:
        for rows in blocks[: len(schedule.routines[0].patches)]:
            inputs = rows.reshape(-1, capacity.lanes)
            inputs[:] = inputs[capacity.intake_order(len(inputs))[: len(inputs)]]
    zero_row = np.zeros((1, capacity.banks, capacity.lanes), np.int8)
    return np.concatenate([zero_row, *blocks]).view(np.uint8) + (1 << (capacity.weight_bits - 1))
