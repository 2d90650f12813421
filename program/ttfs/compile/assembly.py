"""A schedule's descriptors as rows of memory, with their final addresses and flags."""

from itertools import accumulate, zip_longest

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import ARRIVAL_BITS, TtfsCapacity
from spikefold.program.ttfs.compile.loops import Row, address_and_row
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
    for routine in schedule.routines:
        for row in routine.gathers:
            gather = row.descriptor
            source, pattern = routine.layer.inputs[gather.branch], patterns[gather.footprint]
            address = schedule.layouts[source].start + pattern.first_word
            listed.append(
                _placed(row, address, "weight_row", schedule.first_weight_rows[routine])
                | _ends(row is routine.gathers[-1], routine, schedule)
                | {
                    "pattern_row": pattern_rows[gather.footprint],
                    "last_stretch": pattern.rows - 1,
                    "waits": schedule.awaits(routine, gather.branch) and not pattern.is_blank,
                    "span": span(pattern, capacity),
                    "spread": gather.footprint.spread > 1,
                    "last_group": gather.groups - 1,
                    "emit": gather.emit and routine is schedule.routines[-1],
                }
            )
    return listed


def plays(schedule: Schedule) -> list[Fields]:
    final = schedule.routines[-1]  # Once its inputs are all there, the next sample may come.
    return [
        _placed(row, 0, "weight_row", schedule.first_weight_rows[routine])
        | _ends(row is routine.plays[-1], routine, schedule)
        | {
            "inner": routine.layer.inputs[0] != INPUT,
            "admit": row is final.plays[final.early_words > 0],
        }
        for routine in schedule.routines
        for row in routine.plays
    ]


def tiles(schedule: Schedule) -> list[Fields]:
    listed, neuron_row = [], 0
    for routine, following in zip_longest(schedule.routines, schedule.routines[1:]):
        is_last = following is None
        # Emitting writes no layer, and so closes none.
        closing = [] if is_last else routine.tiles[-1 - (following.early_words > 0) :]
        listed += [
            _placed(row, schedule.layouts[routine.layer.name].start, "neuron_row", neuron_row)
            | _ends(row is routine.tiles[-1], routine, schedule)
            | {
                "emit": is_last and row.descriptor.emit,
                "close": any(row is each for each in closing),
            }
            for row in routine.tiles
        ]
        neuron_row += routine.tiling.neuron_rows
    return listed


def _placed(row: Row, first_address: int, row_field: str, first_row: int) -> Fields:
    """A row's own fields and its descriptor's, given the layer's first address and row."""
    fields = row._asdict() | row.descriptor._asdict()
    address, moved_row = address_and_row(row.address)
    fields["address_stride"], fields[f"{row_field}_stride"] = address_and_row(row.stride)
    fields[row_field] += first_row + moved_row
    return fields | {"address": first_address + address}


def _ends(closes_layer: bool, routine: Routine, schedule: Schedule) -> Fields:
    """The flags that end a layer and the program."""
    return {"close": closes_layer, "last": closes_layer and routine is schedule.routines[-1]}
