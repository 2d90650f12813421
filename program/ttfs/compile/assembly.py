"""A schedule's descriptors as rows of memory, with their final addresses and flags."""

from collections.abc import Iterator
from itertools import accumulate

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import ARRIVAL_BITS, ZERO_ROW, TtfsCapacity
from spikefold.program.ttfs.compile.loops import Row
from spikefold.program.ttfs.compile.patterns import Pattern
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.schedule import Schedule

Fields = dict[str, int]


def span(pattern: Pattern, capacity: TtfsCapacity) -> int:
    """A gather descriptor's ``span``: the blocks by which a patch may reach past its first."""
    blocks = -(-(pattern.last_word - pattern.first_word) >> capacity.arrival_shift)
    return min(blocks, (1 << ARRIVAL_BITS) - 1)


def gathers(schedule: Schedule, capacity: TtfsCapacity) -> list[Fields]:
    patterns = schedule.patterns
    firsts = accumulate((pattern.rows for pattern in patterns.values()), initial=0)
    pattern_rows = dict(zip(patterns, firsts, strict=False))
    listed = []
    for routine, weight_row in _with_first_rows(schedule):
        for row in routine.gathers:
            gather = row.descriptor
            source, pattern = routine.layer.inputs[gather.branch], patterns[gather.footprint]
            listed.append(
                _fields(row, routine.gathers, routine, schedule)
                | {
                    "address": schedule.layouts[source].start + row.address + pattern.first_word,
                    "pattern_row": pattern_rows[gather.footprint],
                    "last_stretch": pattern.rows - 1,
                    "waits": schedule.awaits(routine, gather.branch) and not pattern.is_blank,
                    "span": span(pattern, capacity),
                    "weight_row": weight_row + gather.weight_row,
                    "spread": gather.footprint.spread > 1,
                    "last_group": gather.groups - 1,
                    "emit": gather.emit and routine is schedule.routines[-1],
                }
            )
    return listed


def plays(schedule: Schedule) -> list[Fields]:
    return [
        _fields(row, routine.plays, routine, schedule)
        | {
            "weight_row": weight_row + row.descriptor.weight_row,
            "inner": routine.layer.inputs[0] != INPUT,
            "admit": row is schedule.routines[-1].plays[0],
        }
        for routine, weight_row in _with_first_rows(schedule)
        for row in routine.plays
    ]


def tiles(schedule: Schedule) -> list[Fields]:
    listed, neuron_row = [], 0
    for routine in schedule.routines:
        is_last = routine is schedule.routines[-1]
        listed += [
            _fields(row, routine.tiles, routine, schedule)
            | {
                "address": schedule.layouts[routine.layer.name].start + row.address,
                "neuron_row": neuron_row + row.descriptor.neuron_row,
                "emit": is_last and row.descriptor.emit,
                "close": not is_last and row is routine.tiles[-1],  # Emitting writes no layer.
            }
            for row in routine.tiles
        ]
        neuron_row += routine.tiling.neuron_rows
    return listed


def _with_first_rows(schedule: Schedule) -> Iterator[tuple[Routine, int]]:
    """Each routine, and the row at which its weights start."""
    rows = accumulate((routine.weight_rows for routine in schedule.routines), initial=ZERO_ROW + 1)
    return zip(schedule.routines, rows, strict=False)


def _fields(row: Row, layers_rows: list[Row], routine: Routine, schedule: Schedule) -> Fields:
    """A row's own fields and its descriptor's, and the flags that end a layer and the program."""
    closes_layer = row is layers_rows[-1]
    flags = {"close": closes_layer, "last": closes_layer and routine is schedule.routines[-1]}
    return row._asdict() | row.descriptor._asdict() | flags
