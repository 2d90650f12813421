"""The TTFS core's parameters, and every width and memory layout that follows from them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from spikefold.network import ttfs
from spikefold.network.errors import OptionError
from spikefold.program.capacity import Capacity

DIGIT_BITS = 4
"""A longer spike time is played as a coarse and a fine window, 16·high + low."""

BUFFERS = 2
"""One layer's spikes are read while the next one's are written."""

HEAD_FLAGS = 4
"""How far down its list a head knows whether there are spikes."""

MOST_LANES = 1024
MOST_FAN_IN = 1 << 15
"""Above this, a readout could overflow its 32-bit beat."""

ZERO_ROW = 0
"""The weight row that idle banks read."""


class Memory(IntEnum):
    """The loadable memories. Bank ``k``'s weights are memory ``WEIGHTS + k``."""

    WINDOWS = 0
    TILES = 1
    NEURONS = 2
    WEIGHTS = 3


def address_bits(rows: int) -> int:
    return max(rows - 1, 1).bit_length()


def signed_bits(magnitude: int) -> int:
    """The width that holds ``-magnitude`` to ``magnitude - 1``."""
    return (magnitude - 1).bit_length() + 1


def code_bits(time_bits: int) -> int:
    """The bits that one input takes on the sample stream."""
    return DIGIT_BITS * -(-time_bits // DIGIT_BITS)


@dataclass(frozen=True, kw_only=True)
class Shape(Capacity):
    core: ClassVar[str] = "ttfs"
    number: ClassVar[int] = 1

    lanes: int
    """Neurons that integrate at once."""
    banks: int
    """Spikes taken, and neurons fired, in a cycle. Input ``i`` belongs to bank ``i % banks``."""
    weight_bits: int
    time_bits: int
    fan_in: int
    """The most inputs of one layer: a power of two."""
    weight_rows: int
    """In each bank. A row is one input's weights for every lane."""
    neuron_rows: int
    """A row is the biases and slopes of ``banks`` neurons."""
    window_rows: int
    tile_rows: int
    spram: int = 0
    """1 if the weights are in the iCE40's single-ported RAM."""
    lut_ram: int = 1
    """1 if the chip has small memories that can be read without a clock."""

    def __post_init__(self) -> None:
        if self.port_bits not in (32, 64):
            raise OptionError(f"the ports must be 32 or 64 bits wide, not {self.port_bits}.")
        if self.weight_bits not in ttfs.WEIGHT_BITS or self.time_bits not in ttfs.TIME_BITS:
            raise OptionError("weights take 2 to 8 bits, and spike times 1 to 8.")
        if self.banks < 1 or self.codes_per_beat % self.banks:
            raise OptionError(
                f"banks must be a power of two from 1 to {self.codes_per_beat} "
                f"for {self.time_bits}-bit spike times, not {self.banks}."
            )
        if not 1 <= self.lanes <= MOST_LANES or self.lanes % self.banks:
            raise OptionError(
                f"lanes must be a multiple of banks ({self.banks}) "
                f"from {self.banks} to {MOST_LANES}, not {self.lanes}."
            )
        if self.fan_in.bit_count() != 1 or not 32 <= self.fan_in <= MOST_FAN_IN:
            raise OptionError(f"the fan-in must be a power of two from 32 to {MOST_FAN_IN}.")

    @property
    def codes_per_beat(self) -> int:
        return self.port_bits // code_bits(self.time_bits)

    @property
    def digit_bits(self) -> tuple[int, ...]:
        """The widths of a spike time's fine digit and, if it has one, its coarse digit."""
        coarse = self.time_bits - DIGIT_BITS
        return (DIGIT_BITS, coarse) if coarse > 0 else (self.time_bits,)

    @property
    def index_bits(self) -> int:
        """An input's place within its bank."""
        return address_bits(self.fan_in // self.banks)

    @property
    def groups(self) -> int:
        """The cycles that fire takes for a full tile."""
        return self.lanes // self.banks

    @property
    def tree_levels(self) -> int:
        return self.banks.bit_length() - 1

    @property
    def lane_slope_bits(self) -> int:
        return signed_bits(ttfs.potential_bound(self.fan_in, self.weight_bits, 1))

    @property
    def potential_bits(self) -> int:
        return signed_bits(
            ttfs.potential_bound(self.fan_in, self.weight_bits, 2**self.time_bits - 1)
        )

    @property
    def charge_bits(self) -> int:
        """A potential plus its bias."""
        return max(self.potential_bits, self.neuron_fields["bias"]) + 1

    @property
    def neuron_fields(self) -> dict[str, int]:
        return {
            "bias": ttfs.bias_bits(self.weight_bits, self.time_bits),
            "slope": ttfs.slope_bits(self.weight_bits),
        }

    @property
    def window_fields(self) -> dict[str, int]:
        """See :class:`spikefold.program.ttfs.schedule.Window`."""
        flags = dict.fromkeys(("coarse", "fire", "drop", "admit", "last"), 1)
        return {"weight_row": address_bits(self.weight_rows)} | flags

    @property
    def tile_fields(self) -> dict[str, int]:
        """See :class:`spikefold.program.ttfs.schedule.Tile`."""
        return {
            "neuron_row": address_bits(self.neuron_rows),
            "last_lane": address_bits(self.lanes),
            "window": self.time_bits,
        } | dict.fromkeys(("spiking", "emit", "close", "last"), 1)

    @property
    def memories(self) -> dict[int, tuple[int, int]]:
        """The (bits, rows) of each loadable memory."""
        weights = (self.lanes * self.weight_bits, self.weight_rows)
        return {
            Memory.WINDOWS: (sum(self.window_fields.values()), self.window_rows),
            Memory.TILES: (sum(self.tile_fields.values()), self.tile_rows),
            Memory.NEURONS: (self.banks * sum(self.neuron_fields.values()), self.neuron_rows),
            **{Memory.WEIGHTS + bank: weights for bank in range(self.banks)},
        }

    @property
    def fire_lead(self) -> int:
        """The cycles from fire's release of the shadow chain to the earliest next start."""
        return 6 + self.tree_levels
