"""Choosing each layer's routine. Wider tiles are faster, but take more rows of memory."""

from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

from spikefold.network import Network
from spikefold.network.widths import MEMBRANE_BITS
from spikefold.program.ttfs.capacity import DIGIT_BITS, TtfsCapacity
from spikefold.program.ttfs.compile.gathering import mean_gather_cycles
from spikefold.program.ttfs.compile.layout import lay_out
from spikefold.program.ttfs.compile.lowering import Lowered, lower
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.schedule import UNITS, Schedule, units_for
from spikefold.program.ttfs.compile.tiling import TileSize, Tiling, tile_sizes
from spikefold.program.ttfs.work import Activity, even_activity, mean_window_cycles

_CYCLES_PER_RAM_BIT = (0.0005, 0.003, 0.01, 0.03, 0.1, 10.0)
"""Prices for memory. The lowest gives the fastest schedule, and the highest the smallest."""

# Roughly what a row of each memory takes. The exact widths depend on the schedule that is chosen.
_NEURON_BITS = 32
_DESCRIPTOR_BITS = {"play_rows": 20, "tile_rows": 48, "gather_rows": 48, "pattern_rows": 12}
_SPRAM_DISCOUNT = 16  # SPRAM is plentiful, and can hold nothing but weights.

_DEFAULT_DEPTHS: dict[str, Any] = {
    field.name: field.default for field in fields(TtfsCapacity) if field.name in UNITS
}


@lru_cache(maxsize=16)
def best_schedule(network: Network, capacity: TtfsCapacity) -> Schedule:
    """The fastest schedule that fits the capacity, or else the one that comes nearest.

    A network that was cut short runs the first layers of the whole network's schedule. Reading a
    layer back then tests what really runs, and always fits.
    """

    def excesses(schedule: Schedule) -> int:
        return sum(schedule.needs[name] > getattr(capacity, name) for name in units_for(capacity))

    if (whole := network.cut_from) is not None and (
        capacity.has_spike_memory or lower(whole).is_chain
    ):
        schedule = best_schedule(whole, capacity)
        if not excesses(schedule):
            return replace(schedule, routines=schedule.routines[: len(network.nodes)])
    return min(schedules(network, capacity), key=excesses)


def schedules(network: Network, capacity: TtfsCapacity) -> list[Schedule]:
    """A few schedules for a core's lanes, banks and widths, from the fastest to the smallest.

    The memories' depths play no part, because they are derived from these schedules. Neither do
    the weights' values or the activity, so a retrained network gets the same schedules.
    """
    depths = _DEFAULT_DEPTHS | {"input_rows": int(capacity.has_spike_memory)}
    return _schedules(network, replace(capacity, **depths))


@lru_cache(maxsize=16)
def _schedules(network: Network, capacity: TtfsCapacity) -> list[Schedule]:
    lowered, banks, gathers = lower(network), capacity.banks, capacity.has_spike_memory
    weight_row_bits = capacity.lanes * banks * capacity.weight_bits
    row_bits = _DESCRIPTOR_BITS | {
        "weight_rows": weight_row_bits / (_SPRAM_DISCOUNT if capacity.spram else 1),
        "membrane_rows": banks * MEMBRANE_BITS,
        "neuron_rows": banks * _NEURON_BITS,
    }
    choices = []
    for number, layer in enumerate(lowered.layers):
        windows = [network.spans[name].high for name in layer.inputs]
        # A patch may hold words of other layers. Only playing their coarse digits clears those.
        longest_window = 2**capacity.time_bits - 1 if gathers else windows[0]
        coarse = longest_window >> DIGIT_BITS > 0
        costs = {
            routine: (
                _workload(routine, capacity, list(map(even_activity, windows))),
                sum(n * row_bits[name] for name, n in routine.needs(capacity.run_words).items()),
            )
            for size in tile_sizes(layer, capacity.lanes, banks, may_merge=bool(capacity.lut_ram))
            for routine in _routines(lowered, number, banks, size, coarse, gathers)
        }
        choices.append(
            [
                min(costs, key=lambda routine: costs[routine][0] + price * costs[routine][1])
                for price in _CYCLES_PER_RAM_BIT
            ]
        )
    layouts, distinct = lay_out(lowered, banks), dict.fromkeys(zip(*choices, strict=True))
    return [Schedule(lowered, layouts, routines, capacity.run_words) for routines in distinct]


@lru_cache(maxsize=1024)
def _routines(
    lowered: Lowered, number: int, banks: int, size: TileSize, coarse: bool, repeats: bool
) -> tuple[Routine, ...]:
    """A layer's routines for one size of tile: in the row's order, and perhaps by weights too."""
    layer, layouts = lowered.layers[number], lay_out(lowered, banks)
    tiling = Tiling(layer, [layouts[name] for name in layer.inputs], banks, size)
    # The tiles of one pool must stay together, and a tile with several reads never repeats.
    whole_pools = size.groups >= layer.pool.taps and not size.by_tap
    may_sort = whole_pools and 1 < len(tiling.patches) < len(tiling.tiles)
    orders = (False, True) if may_sort and len(tiling.tiles[0].reads) == 1 else (False,)
    return tuple(Routine(tiling, by_weights=o, coarse=coarse, repeats=repeats) for o in orders)


def _workload(routine: Routine, capacity: TtfsCapacity, activities: list[Activity]) -> float:
    """The mean cycles of the busiest stage, plus those that fill and drain the pipeline.

    This only ranks the routines of one layer. ``cost.latency`` is what predicts a latency.
    """
    banks, digits = capacity.banks, range(len(capacity.digit_bits))
    lanes = 0.0
    for (groups, reads), count in routine.tile_counts.items():
        playing = sum(
            sum(1 + mean_window_cycles(activities[branch], banks, words, d) for d in digits)
            for branch, words in reads
        )
        lanes += count * max(groups, capacity.fire_lead + 1, playing)
    counts = routine.gathering(capacity.run_words).counts
    picking = [
        mean_gather_cycles(pattern, capacity.run_words, banks, silent=activities[branch][0])
        for branch, pattern in counts
    ]
    gather = sum(cycles * count for cycles, count in zip(picking, counts.values(), strict=True))
    first_patch, last_tile = picking[0], lanes / len(routine.row_tiles)
    busiest = max(routine.rows * lanes, routine.rows * gather - first_patch + last_tile)
    return first_patch + busiest + len(routine.row_tiles[-1].groups)
