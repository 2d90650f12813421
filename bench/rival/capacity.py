"""The rival's sizes, and the memory layouts that follow from them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

from spikefold.network.errors import OptionError
from spikefold.program.capacity import Capacity
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.widths import address_bits

BITS = 4
"""The width of a weight, and of an activation."""
LARGEST = (1 << BITS) - 1
OFFSET = 1 << (BITS - 1)
"""Weights are stored with this added, so that every product and sum is unsigned."""
FAN_IN = 1024
BANKS = (2, 4)
GROUP = 4
"""The number of neurons that are finished in a cycle."""
HEAD_START = 7
"""A tile may begin while this many groups of the tile before are still to be read."""

_MOST_EMITTED = 64  # In one tile. The output stage then needs only one row of LUT RAMs.


class Memory(IntEnum):
    TILES = 0
    NEURONS = 1
    WEIGHTS = 2


@dataclass(frozen=True, kw_only=True)
class MacCapacity(Capacity):
    core: ClassVar[str] = "mac"
    number: ClassVar[int] = 255
    weight_bits: ClassVar[int] = BITS
    code_bits: ClassVar[int] = BITS
    fan_in: ClassVar[int] = FAN_IN

    port_bits: int = 64
    lanes: int
    banks: int
    """The number of activations that each lane multiplies in a cycle."""
    dsps: int
    """Each DSP block makes two of a lane's products, and their sum."""
    weight_rows: int = 2
    neuron_rows: int = 2
    tile_rows: int = 2

    def __post_init__(self) -> None:
        if self.banks not in BANKS or self.lanes < GROUP or self.lanes % GROUP:
            raise OptionError(f"the rival has 2 or 4 banks, and lanes in multiples of {GROUP}.")

    @cached_property
    def ttfs_stages(self) -> TtfsCapacity:
        """The sizes for the divider and the output stage, which are the TTFS core's."""
        widths = {"weight_bits": BITS, "time_bits": BITS, "code_bits": BITS}
        lanes = min(self.lanes, _MOST_EMITTED)
        return TtfsCapacity(
            port_bits=self.port_bits, lanes=lanes, banks=GROUP, reach=FAN_IN, **widths
        )

    @property
    def bank_codes(self) -> int:
        """The number of activations that one bank gets from a beat."""
        return self.codes_per_beat // self.banks

    @property
    def groups(self) -> int:
        return self.lanes // GROUP

    @property
    def tile_fields(self) -> dict[str, int]:
        return {
            "weight_row": address_bits(self.weight_rows),
            "last_neuron": address_bits(self.lanes),
            "window": BITS,
            "wait": address_bits(self.groups),
            "emit": 1,
            "close": 1,
            "last": 1,
        }

    @property
    def neuron_fields(self) -> dict[str, int]:
        return {name: self.ttfs_stages.neuron_fields[name] for name in ("bias", "slope")}

    @property
    def memories(self) -> dict[int, tuple[int, int]]:
        weights = (self.lanes * BITS, self.weight_rows)
        return {
            Memory.TILES: (sum(self.tile_fields.values()), self.tile_rows),
            Memory.NEURONS: (GROUP * sum(self.neuron_fields.values()), self.neuron_rows),
            **{Memory.WEIGHTS + bank: weights for bank in range(self.banks)},
        }

    @property
    def longest_transfer(self) -> int:
        return max(FAN_IN * BITS // 8, 2 * self.port_bytes + self.lanes * BITS // 8)
