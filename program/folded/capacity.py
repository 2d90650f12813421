"""The folded core's sizes, and the widths, latencies and memory layouts that follow."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import ClassVar, Self

from spikefold.network import folded, widths
from spikefold.network.errors import CapacityError, OptionError
from spikefold.program.capacity import OUTPUT_BITS, Capacity
from spikefold.program.core import Arithmetic
from spikefold.program.widths import address_bits, signed_bits

MOST_LANES = 256
LUT_RAM_DEPTH = 16

SHORTEST_LINE = 16
"""The fewest rows of delay line. After a reset, the pipelines drain while it is cleared."""

LEAST_NODE_CYCLES = 2
"""The fewest cycles from one node to the next: the leak multiplies in one and adds in one."""

_MOST_SCANNED = 8  # With more codes, picking the next input limits the clock.


class Memory(IntEnum):
    """The loadable memories."""

    LAYERS = 0
    TAPS = 1
    NODES = 2
    TABLE = 3
    DECAY = 4
    WEIGHTS = 5


@dataclass(frozen=True, kw_only=True)
class FoldedCapacity(Capacity):
    core: ClassVar[str] = "folded"
    number: ClassVar[int] = 2

    port_bits: int
    lanes: int
    """The number of multipliers, and so of taps that work in a cycle."""
    weight_bits: int
    time_bits: int
    """The width of an input code. The width of the neuron's state follows from it."""
    inputs: int
    """The most values in a sample: a multiple of the codes in a beat."""
    width: int
    """The most nodes in a layer, hidden or not."""
    layers: int
    line_rows: int
    """The number of past states that the delay line holds: a power of two."""
    tap_rows: int
    """A row is a delay for each lane."""
    node_rows: int
    """A row is one node's gain and bias."""
    weight_rows: int
    """A row is a weight for each lane. The rows fill a whole number of sections."""
    section_rows: int
    """The weights lie in sections of RAM, each this many words deep: a power of two."""
    spram: int = 0
    """1 if the weights are in the iCE40's single-ported RAM."""
    lut_ram: int = 0
    """1 if short memories are made of LUTs."""
    block_cycles: int = 1
    """The cycles through a block RAM or a multiplier: 2 if a register must follow it at once."""

    def __post_init__(self) -> None:
        if self.port_bits not in (32, 64):
            raise OptionError(f"the ports must be 32 or 64 bits wide, not {self.port_bits}.")
        if self.weight_bits not in widths.WEIGHT_BITS or self.time_bits not in widths.TIME_BITS:
            raise OptionError("weights take 2 to 8 bits, and input codes 1 to 8.")
        if not 1 <= self.lanes <= MOST_LANES:
            raise OptionError(f"lanes must be from 1 to {MOST_LANES}, not {self.lanes}.")
        if self.line_rows.bit_count() != 1 or self.line_rows < SHORTEST_LINE:
            raise OptionError(f"the delay line needs 2^n rows, and at least {SHORTEST_LINE}.")
        if self.section_rows.bit_count() != 1:
            raise OptionError("a section of weights needs 2^n rows.")
        if self.drive_bits > OUTPUT_BITS:
            reach = 1 << (OUTPUT_BITS - 1 - self.weight_bits)
            raise CapacityError(
                f"at these widths, the folded core takes up to {reach >> self.time_bits:,} inputs, "
                f"and {reach >> (self.state_bits - 1):,} nodes in two neighbouring layers "
                "together. Make the layers smaller, or convert the model with fewer bits."
            )

    @property
    def code_bits(self) -> int:  # type: ignore[override]
        return 4 if self.time_bits <= 4 else 8

    @property
    def arithmetic(self) -> Arithmetic:
        return "multiply"

    @property
    def longest_transfer(self) -> int:
        row_beats = max(-(-bits // self.port_bits) for bits, _ in self.memories.values())
        return max(self.inputs // self.codes_per_beat, 1 + row_beats) * self.port_bytes

    def padded(self, inputs: int) -> int:
        """The number of a sample's codes, with the zeros that fill its last beat."""
        return inputs + -inputs % self.codes_per_beat

    @property
    def scanned(self) -> int:
        """The codes that intake scans in a cycle. With few lanes, more than one gains nothing."""
        return 1 if self.lanes < 4 else min(self.codes_per_beat, _MOST_SCANNED)

    @property
    def state_bits(self) -> int:
        return self.time_bits + folded.STATE_EXTRA_BITS

    @property
    def sum_bits(self) -> int:
        """Wide enough for any weights, on the largest sample or on a full delay line."""
        values = max(
            self.inputs * (2**self.time_bits - 1), (self.line_rows - 1) << (self.state_bits - 1)
        )
        return max(signed_bits((values << (self.weight_bits - 1)) + 1), folded.BIAS_BITS)

    @property
    def drive_bits(self) -> int:
        """Wide enough for a sum at unit gain, plus a bias."""
        return self.sum_bits + 1

    @property
    def step_bits(self) -> int:
        """The width of an address into the list of inputs, or into the rows of taps."""
        return address_bits(max(self.inputs, self.tap_rows))

    @property
    def rows_per_word(self) -> int:
        """The rows of weights in a word. SPRAM is too shallow for narrow rows, so they share."""
        fitting = self.port_bits // (self.lanes * self.weight_bits) if self.spram else 1
        return 1 << max(fitting.bit_length() - 1, 0)

    @property
    def sections(self) -> int:
        return self.weight_rows // (self.section_rows * self.rows_per_word)

    def in_sections(self, weight_rows: int, section_rows: int) -> Self:
        """The same core with at least so many rows of weights, in RAMs of this depth."""
        section = section_rows * self.rows_per_word
        rows = -(-weight_rows // section) * section
        return replace(self, section_rows=section_rows, weight_rows=rows)

    def in_lut_ram(self, rows: int) -> bool:
        return bool(self.lut_ram) and rows <= 2 * LUT_RAM_DEPTH

    @property
    def layer_fields(self) -> dict[str, int]:
        """The bits of each field of a layer's descriptor. The flags are those of a ``Pass``."""
        return {
            "last_node": address_bits(self.width),
            "first_tap": address_bits(self.tap_rows),
            # The row before the layer's last, so that its end is known a cycle ahead.
            "penultimate_tap": address_bits(self.tap_rows),
            "moving": 1,
            "emit": 1,
        }

    @property
    def entry_fields(self) -> dict[str, int]:
        """An entry in the list of inputs that are not zero. ``gap`` counts from the one before."""
        return {"gap": address_bits(self.inputs), "code": self.time_bits}

    @property
    def node_fields(self) -> dict[str, int]:
        return {"gain": folded.GAIN_SHIFT + 1, "bias": folded.BIAS_BITS}

    @property
    def memories(self) -> dict[int, tuple[int, int]]:
        """The (bits, rows) of each loadable memory."""
        return {
            Memory.LAYERS: (sum(self.layer_fields.values()), self.layers),
            Memory.TAPS: (self.lanes * address_bits(self.line_rows), self.tap_rows),
            Memory.NODES: (sum(self.node_fields.values()), self.node_rows),
            Memory.TABLE: (self.state_bits, 2 * folded.TABLE_ROWS),
            Memory.DECAY: (folded.DECAY_SHIFT, 1),
            Memory.WEIGHTS: (
                self.rows_per_word * self.lanes * self.weight_bits,
                self.sections * self.section_rows,
            ),
        }

    @property
    def intake_latency(self) -> int:
        """The cycles from the offer of a beat to its first entry in the list of inputs."""
        return 2 if self.scanned == 1 else 4

    @property
    def operand_latency(self) -> int:
        """The cycles from issuing a row to its weights and values: two RAMs and an adder."""
        return 2 * self.block_cycles + 1

    @property
    def tree_levels(self) -> int:
        return (self.lanes - 1).bit_length()

    @property
    def sum_latency(self) -> int:
        """The cycles from a node's last weights and values to its sum."""
        return 3 + self.block_cycles + (self.lanes > 1) + self.tree_levels

    @property
    def drive_latency(self) -> int:
        """The cycles from a node's sum to its drive."""
        return 2 + self.block_cycles
