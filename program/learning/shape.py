"""The learning core's parameters, and the widths and layouts that follow from them."""

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

from spikefold.network.errors import OptionError
from spikefold.network.plastic import GUARD_BITS, MOST_INPUTS, MOST_PROTOTYPES
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.ttfs.shape import Shape as TtfsShape
from spikefold.program.widths import address_bits

UPDATE_LANES = 8
"""The weights of one bank in a row: a slice. One slice is updated in a cycle."""
BANKS = (1, 2, 4)
LEAST_ENTRIES = 16
"""Of prototypes and of inputs. No RAM is smaller."""


class Memory(IntEnum):
    """Numbered clear of the TTFS core's, which share the program stream."""

    SETTINGS = 128
    SYNAPSES = 129


@dataclass(frozen=True, kw_only=True)
class Shape(TtfsShape):
    """The TTFS core's fields, and then the plastic layer's.

    The inputs are cut into chunks of one slice for each bank. Chunk c of prototype j is in row
    c·prototypes + j, where ``prototypes`` is the loaded layer's.
    """

    core: ClassVar[str] = "learning"
    number: ClassVar[int] = 3

    prototypes: int
    """A power of two."""
    plastic_inputs: int
    """A power of two."""
    signal_bits: int
    plastic_banks: int
    plastic_rows: int

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = (self.prototypes, MOST_PROTOTYPES), (self.plastic_inputs, MOST_INPUTS)
        if not (
            all(n.bit_count() == 1 and LEAST_ENTRIES <= n <= most for n, most in sizes)
            and self.signal_bits in (4, 8)
            and self.plastic_banks in BANKS
            and 2 <= self.plastic_rows <= 1 << 20
        ):
            raise OptionError("the plastic layer's sizes are out of range, or no powers of two.")

    @cached_property
    def inner(self) -> TtfsCapacity:
        return TtfsCapacity(**{f.name: getattr(self, f.name) for f in fields(TtfsCapacity)})

    @property
    def chunk(self) -> int:
        """The inputs that are compared with a prototype in one cycle."""
        return UPDATE_LANES * self.plastic_banks

    @property
    def synapse_bits(self) -> int:
        return 1 + self.signal_bits + GUARD_BITS

    @property
    def slice_bits(self) -> int:
        """The weights, and a bit that marks the first prototype of a class."""
        return UPDATE_LANES * self.synapse_bits + 1

    @property
    def teacher_bits(self) -> int:
        """What each of a teacher's values takes on the sample stream."""
        return max(self.code_bits, 2)

    @property
    def score_bits(self) -> int:
        """Signed. The least value is below any score, and a weight fits too."""
        return max(address_bits(self.plastic_inputs) + self.signal_bits + 2, self.synapse_bits)

    @property
    def distance_cycles(self) -> int:
        """From a row's address to its chunk's distance."""
        return 4 + address_bits(self.chunk)

    @property
    def sample_beats(self) -> int:
        """The most that a sample can have, without its command and its teacher."""
        direct = -(-self.plastic_inputs // self.codes_per_beat)
        return max(self.inner.longest_transfer // self.port_bytes, direct)

    @property
    def setting_fields(self) -> dict[str, int]:
        return {
            "plastic": 1,  # If not, the streams pass straight to and from the TTFS core.
            "direct": 1,  # The layer reads the sample itself.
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
        """The (bits, rows) of each. The synapses are loaded a slice at a time."""
        return {
            Memory.SETTINGS: (sum(self.setting_fields.values()), 1),
            Memory.SYNAPSES: (self.slice_bits, self.plastic_rows * self.plastic_banks),
        }
