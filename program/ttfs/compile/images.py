"""The contents of the TTFS core's memories."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikefold.program.image import Image, pack_fields, pack_records
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity
from spikefold.program.ttfs.compile import assembly
from spikefold.program.ttfs.compile.patterns import pattern_of
from spikefold.program.ttfs.compile.schedule import Schedule


def make_images(schedule: Schedule, capacity: TtfsCapacity) -> list[Image]:
    weights = _weights(schedule, capacity)
    memories = {
        Memory.WEIGHTS + bank: pack_fields([weights[:, bank]], [capacity.weight_bits])
        for bank in range(capacity.banks)
    }
    shifts = {routine: schedule.weight_shift(routine, capacity) for routine in schedule.routines}
    by_field = zip(*(r.tiling.neurons(shift) for r, shift in shifts.items()), strict=True)
    neurons = list(map(np.concatenate, by_field))
    memories[Memory.NEURONS] = pack_fields(neurons, capacity.neuron_fields.values())
    listed = {Memory.PLAYS: assembly.plays(schedule), Memory.TILES: assembly.tiles(schedule)}
    if capacity.has_spike_memory:
        listed[Memory.GATHERS] = assembly.gathers(schedule, capacity)
        memories[Memory.PATTERNS] = _patterns(schedule, capacity)
    for memory in capacity.descriptor_fields:
        memories[memory] = _in_two_rows(listed[memory], memory, capacity)
    if capacity.steps > 1:
        beats, steps = schedule.frame_beats(capacity), schedule.lowered.steps
        settings = {"last_beat": beats - 1, "last_step": steps - 1}
        memories[Memory.SETTINGS] = pack_records([settings], capacity.setting_fields)
    return [Image(memory, rows) for memory, rows in memories.items()]


def _in_two_rows(
    descriptors: Sequence[assembly.Fields], memory: Memory, capacity: TtfsCapacity
) -> NDArray[np.uint8]:
    bits, _ = capacity.memories[memory]
    whole = pack_records(descriptors, capacity.stored_fields(memory))
    halves = np.unpackbits(whole, axis=1, count=2 * bits, bitorder="little").reshape(-1, bits)
    return np.packbits(halves, axis=1, bitorder="little")


def _patterns(schedule: Schedule, capacity: TtfsCapacity) -> NDArray[np.uint8]:
    fields, patterns = capacity.pattern_fields, schedule.patterns.values()
    each = [(pattern.stretches(capacity.word_rotation), pattern.rows) for pattern in patterns]
    values = [np.concatenate([s.get(name, [0] * rows) for s, rows in each]) for name in fields]
    return pack_fields(values, fields.values())


def _weights(schedule: Schedule, capacity: TtfsCapacity) -> NDArray[np.uint8]:
    """``[rows, banks, lanes]`` in offset binary, each in the bank that gets its input's spike."""
    blocks = []
    for routine in schedule.first_weight_rows:
        for patch in routine.patches:
            rows = patch.weights(capacity.lanes) << schedule.weight_shift(routine, capacity)
            if capacity.has_spike_memory and patch.spread == 1:
                pattern = pattern_of(patch.footprint(0, 0)[1], capacity.run_words)
                order = capacity.gather_order(*pattern.run_and_place)
                rows = np.take_along_axis(rows, order[..., np.newaxis], axis=1)
            elif not capacity.has_spike_memory and routine is schedule.routines[0]:
                inputs = rows.reshape(-1, capacity.lanes)
                rows = inputs[capacity.intake_order(len(inputs))[: len(inputs)]].reshape(rows.shape)
            blocks.append(rows)
    zero_row = np.zeros((1, capacity.banks, capacity.lanes), np.int8)
    return np.concatenate([zero_row, *blocks]).view(np.uint8) + (1 << (capacity.weight_bits - 1))
