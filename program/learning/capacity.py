"""The learning core's sizes, and the widths and memory layouts that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Self

from spikefold.network.errors import OptionError
from spikefold.network.plastic import GUARD_BITS, MOST_INPUTS, MOST_PROTOTYPES
from spikefold.program.capacity import Capacity
from spikefold.program.core import Arithmetic
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.widths import address_bits

UPDATE_LANES = 8
"""The number of weights in a slice. One slice is updated in a cycle."""
BANKS = (1, 2, 4)
LEAST_ENTRIES = 16
"""The fewest prototypes and inputs that a core has room for, since no RAM is shallower."""

_PLASTIC_SIZES = ("prototypes", "plastic_inputs", "signal_bits", "plastic_banks", "plastic_rows")


class Memory(IntEnum):
    """The plastic layer's memories. They share the program stream with the TTFS core's."""

    SETTINGS = 128
    SYNAPSES = 129


@dataclass(frozen=True, kw_only=True)
class LearningCapacity(Capacity):
    """A TTFS core, and the sizes of the plastic layer that follows it.

    The layer's inputs are cut into chunks of one slice for each plastic bank. The weights of
    prototype j for chunk c are in row c·P + j, where P is the loaded layer's number of prototypes.
    """

    core: ClassVar[str] = "learning"
    number: ClassVar[int] = 3

    ttfs: TtfsCapacity
    prototypes: int
    """The most prototypes in the plastic layer: a power of two."""
    plastic_inputs: int
    """The most inputs to the plastic layer: a power of two."""
    signal_bits: int
    """The width of one of those inputs: 4 or 8."""
    plastic_banks: int
    """The slices in a row of plastic weights, all of which are read in one cycle."""
    plastic_rows: int

    def __post_init__(self) -> None:
        sizes = (self.prototypes, MOST_PROTOTYPES), (self.plastic_inputs, MOST_INPUTS)
        if not (
            all(n.bit_count() == 1 and LEAST_ENTRIES <= n <= most for n, most in sizes)
            and self.signal_bits in (4, 8)
            and self.plastic_banks in BANKS
            and 2 <= self.plastic_rows <= 1 << 20
        ):
            raise OptionError("the plastic layer's sizes are out of range, or no powers of two.")

    @classmethod
    def size_names(cls) -> list[str]:
        """The record is stored flat: the TTFS core's sizes, and then the plastic layer's."""
        return [*TtfsCapacity.size_names(), *_PLASTIC_SIZES]

    @property
    def sizes(self) -> dict[str, int]:
        return self.ttfs.sizes | {name: getattr(self, name) for name in _PLASTIC_SIZES}

    @classmethod
    def from_sizes(cls, sizes: Mapping[str, int]) -> Self:
        ttfs_sizes = {name: size for name, size in sizes.items() if name not in _PLASTIC_SIZES}
        own_sizes = {name: sizes[name] for name in _PLASTIC_SIZES}
        return cls(ttfs=TtfsCapacity.from_sizes(ttfs_sizes), **own_sizes)

    @property
    def port_bits(self) -> int:  # type: ignore[override]
        return self.ttfs.port_bits

    @property
    def code_bits(self) -> int:  # type: ignore[override]
        return self.ttfs.code_bits

    @property
    def lanes(self) -> int:
        return self.ttfs.lanes

    @property
    def banks(self) -> int:
        return self.ttfs.banks

    @property
    def arithmetic(self) -> Arithmetic:
        return self.ttfs.arithmetic

    @property
    def longest_transfer(self) -> int:
        teacher = -(-self.prototypes * self.teacher_bits // self.port_bits)
        beats = max(self.sample_beats + teacher, -(-self.slice_bits // self.port_bits))
        return (1 + beats) * self.port_bytes

    @property
    def chunk(self) -> int:
        """The number of inputs that are compared with a prototype in one cycle."""
        return UPDATE_LANES * self.plastic_banks

    @property
    def synapse_bits(self) -> int:
        return 1 + self.signal_bits + GUARD_BITS

    @property
    def slice_bits(self) -> int:
        """A slice holds its weights, and a bit that marks the first prototype of a class."""
        return UPDATE_LANES * self.synapse_bits + 1

    @property
    def teacher_bits(self) -> int:
        """The bits that each of a teacher's values takes on the sample stream."""
        return max(self.code_bits, 2)

    @property
    def score_bits(self) -> int:
        """A signed width that holds a weight, any score, and one value below every score."""
        return max(address_bits(self.plastic_inputs) + self.signal_bits + 2, self.synapse_bits)

    @property
    def distance_cycles(self) -> int:
        """The cycles from a row's address to the distance of its chunk."""
        return 4 + address_bits(self.chunk)

    @property
    def sample_beats(self) -> int:
        """The most beats of a sample, without its command and its teacher."""
        direct = -(-self.plastic_inputs // self.codes_per_beat)
        return max(self.ttfs.longest_transfer // self.port_bytes, direct)

    @property
    def setting_fields(self) -> dict[str, int]:
        return {
            "plastic": 1,  # If 0, the streams pass straight to and from the TTFS core.
            "direct": 1,  # The plastic layer reads the sample itself.
            "wide": int(self.signal_bits > 4),
            "bipolar": 1,
            "window": self.signal_bits,
            "last_input": address_bits(self.plastic_inputs),
            "last_prototype": address_bits(self.prototypes),
            "last_class": address_bits(self.prototypes),
            "beats_less_two": address_bits(self.sample_beats) + 1,
        }

    @property
    def plastic_memories(self) -> dict[int, tuple[int, int]]:
        """The (bits, rows) of each of these memories. The synapses load a slice at a time."""
        return {
            Memory.SETTINGS: (sum(self.setting_fields.values()), 1),
            Memory.SYNAPSES: (self.slice_bits, self.plastic_rows * self.plastic_banks),
        }
