"""A schedule's descriptors for every row of every layer, with their final addresses and flags."""

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import ARRIVAL_BITS, ZERO_ROW, TtfsCapacity
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.schedule import Schedule
from spikefold.program.ttfs.descriptors import Gather, Play, Tile

WHOLE_SAMPLE = (1 << ARRIVAL_BITS) - 1
"""The value of ``Gather.after`` that waits for all of the sample."""


def awaited(routine: Routine, branch: int, row: int, arrival_shift: int) -> int:
    """``Gather.after`` for the patches that one output row reads for a branch."""
    if routine.layer.inputs[branch] != INPUT:
        return 0
    return min(routine.last_word(branch, row) >> arrival_shift, WHOLE_SAMPLE)


def gathers(schedule: Schedule, capacity: TtfsCapacity) -> list[Gather]:
    listed: list[Gather] = []
    pattern_row = 0
    for routine in schedule.routines:
        gathering = routine.gathering(schedule.run_words)
        starts = [schedule.start(name, capacity.input_rows) for name in routine.layer.inputs]
        listed += [
            gather._replace(
                address=starts[branch] + gather.address + row * routine.tiling.row_stride(branch),
                pattern_row=pattern_row + gather.pattern_row,
                after=awaited(routine, branch, row, capacity.arrival_shift),
            )
            for row in range(routine.rows)
            for branch, gather in gathering.descriptors
        ]
        listed[-1] = listed[-1]._replace(pause=True)
        pattern_row += gathering.pattern_rows
    # Even if the network ignores the end of a sample, its results must not come before that end.
    listed[-1] = listed[-1]._replace(pause=False, last=True, after=WHOLE_SAMPLE)
    return listed


def plays(schedule: Schedule) -> list[Play]:
    listed: list[Play] = []
    weight_row = ZERO_ROW + 1
    for routine in schedule.routines:
        inner = routine is not schedule.routines[0]
        listed += routine.rows * [
            play._replace(weight_row=weight_row + play.weight_row, inner=inner)
            for play in routine.plays
        ]
        weight_row += routine.weight_rows
    first_of_last_row = -len(schedule.routines[-1].plays)
    listed[first_of_last_row] = listed[first_of_last_row]._replace(admit=True)
    listed[-1] = listed[-1]._replace(last=True)
    return listed


def tiles(schedule: Schedule, capacity: TtfsCapacity) -> list[Tile]:
    listed: list[Tile] = []
    neuron_row = 0
    for routine in schedule.routines:
        is_last, layout = routine is schedule.routines[-1], schedule.layouts[routine.layer.name]
        start = schedule.start(routine.layer.name, capacity.input_rows)
        for row, row_class in enumerate(routine.tiling.row_classes):
            word = start + (layout.origin + row * layout.pitch) // capacity.banks
            neurons = neuron_row + row_class * len(routine.tiling.neuron_groups)
            listed += [
                tile._replace(
                    address=word + tile.address,
                    neuron_row=neurons + tile.neuron_row,
                    emit=is_last and tile.emit,
                )
                for tile in routine.tiles
            ]
        listed[-1] = listed[-1]._replace(close=not is_last, last=is_last)
        neuron_row += routine.tiling.neuron_rows
    return listed
