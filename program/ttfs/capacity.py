"""The TTFS core's sizes, and every width, delay and memory layout that follows from them."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network import widths
from spikefold.network.conv import SHIFTS
from spikefold.network.errors import OptionError
from spikefold.network.neurons import RESETS
from spikefold.program.capacity import OUTPUT_BITS, STORED_AS, Capacity
from spikefold.program.core import Arithmetic
from spikefold.program.ttfs.products import WEIGHT_CYCLES, Products
from spikefold.program.widths import address_bits, signed_bits

DIGIT_BITS = 4
"""A spike time with more bits than this is played as two windows: 16·coarse + fine."""
TICKS = 1 << DIGIT_BITS

LENGTH_BITS = 4
"""The width of the length of a list of spikes. It counts up to five."""

BALANCE_CYCLES = 2
"""The cycles in which a pair of banks shares out its spikes."""

QUEUE_ROWS = 16
"""The rows of each queue in intake or gather. That is the depth of a LUT RAM."""

QUEUE_LIMIT = QUEUE_ROWS - 3
"""So many rows in a queue stop its source. Two more may be on their way, and one row stays free."""

WIDE_CORE = 128
"""From so many lanes times banks, intake's queues save more time than they add area."""

QUEUEING_GROUPS = 10
"""From so many lanes a bank, gather's queues do."""

MOST_LANES = 1024

RUN_WORDS = (1, 2, 4, 8)
"""How many words intake or gather can pick spikes from at once. More would limit the clock."""

MEMBRANE_CYCLES = 5
"""The cycles that membranes add to the fire stage."""

ZERO_ROW = 0
"""The row of zero weights, which a bank reads when it has no spike."""

REPEAT_BITS = 8
"""With spike memory, descriptors form loops, whose rounds are counted in so many bits."""

DESCRIPTOR_CYCLES = 3
"""A stage can take a new descriptor in every third cycle."""

ARRIVAL_BITS = 7
"""Gather follows the writing of spike memory in at most 2^7 blocks."""


class MemorySize(NamedTuple):
    bits: int
    rows: int


class Memory(IntEnum):
    """The loadable memories. Bank ``k``'s weights are memory ``WEIGHTS + k``."""

    PLAYS = 0
    TILES = 1
    NEURONS = 2
    GATHERS = 3
    PATTERNS = 4
    SETTINGS = 5
    WEIGHTS = 6


@dataclass(frozen=True, kw_only=True)
class TtfsCapacity(Capacity):
    """A word holds one spike time for each bank.

    A core with no ``input_rows`` has neither spike memory nor a gather stage, and runs only chains
    of dense layers.
    """

    core: ClassVar[str] = "ttfs"
    number: ClassVar[int] = 1

    port_bits: int
    lanes: int
    """The number of neurons that integrate at once."""
    banks: int
    """The number of spikes that are taken, and of neurons that are fired, in a cycle."""
    weight_bits: int
    time_bits: int
    code_bits: int
    """The bits that one input takes on the sample stream: 1, 2, 4 or 8."""
    fan_in: int = 32
    """The most inputs of one patch: a power of two."""
    reach: int = 32
    """The most weights that add up in one potential: a power of two."""
    weight_rows: int = 2
    """The rows in each bank. A row is one input's weights for every lane."""
    neuron_rows: int = 2
    """A row is the biases and slopes of ``banks`` neurons."""
    play_rows: int = field(default=2, metadata={STORED_AS: "window_rows"})
    tile_rows: int = 2
    input_rows: int = 0
    """The words of spike memory that hold the sample."""
    hidden_rows: int = 0
    """The other words of spike memory. The hidden layers use these, and then the sample's too."""
    run_words: int = field(default=1, metadata={STORED_AS: "slots"})
    """The longest run of consecutive words that gather reads in one cycle: a power of two."""
    gather_rows: int = 0
    pattern_rows: int = 0
    cursors: int = 1
    """The number of different rates at which one layer's branches can move through their inputs."""
    channel_loops: int = 0
    """1 if a third level of loops goes through a position's channels, and moves their rows."""
    pool_taps: int = 1
    """The most neurons in one max-pool: a power of two."""
    shifts: int = 0
    """1 if the lanes can shift weights, which a layer with several branches needs."""
    steps: int = 1
    """The most time steps of a sample."""
    membrane_rows: int = 0
    """A row is the membranes of ``banks`` neurons."""
    spram: int = 0
    """1 if the weights are in the iCE40's single-ported RAM."""
    lut_ram: int = 1
    """1 if the chip has small memories that can be read without a clock."""
    multiplies: int = 0
    """1 if the lanes multiply weights by spike times, and 0 if they only add."""
    dsp_lanes: int = 0
    """The number of multiplying lanes that use DSP blocks. The others use LUTs."""
    dsp_bits: int = 18
    """The width of a DSP block's operands."""
    spread_words: int = 1
    """The number of different words of spike times that multiplying lanes take in one step."""
    spared_weight_bits: int = 0
    """The low bits of each weight that only the first ``wide_weight_rows`` of a bank have."""
    wide_weight_rows: int = 0
    spared_time_bits: int = 0
    """The high bits of each spike time that only spike memory's first ``wide_spike_rows`` have."""
    wide_spike_rows: int = 0
    spared_bias_bits: int = 0
    """The high bits that all biases do without, though a network may have such biases."""
    spike_spram: int = 0
    """1 if spike memory is in the iCE40's single-ported RAM, so gather pauses for each write."""
    paired: int = 0
    """1 if the banks of adding lanes are in pairs, of which each reads the weights of both."""
    gated_adders: int = 0
    """1 if the adding lanes have a gate or a multiplexer before each adder, which saves cycles."""

    def __post_init__(self) -> None:
        if self.port_bits not in (32, 64):
            raise OptionError(f"the ports must be 32 or 64 bits wide, not {self.port_bits}.")
        if self.weight_bits not in widths.WEIGHT_BITS or self.time_bits not in widths.TIME_BITS:
            raise OptionError("weights take 2 to 8 bits, and spike times 1 to 8.")
        if self.code_bits not in (1, 2, 4, 8):
            raise OptionError(f"an input takes 1, 2, 4 or 8 bits, not {self.code_bits}.")
        if self.banks < 1 or self.codes_per_beat % self.banks:
            raise OptionError(
                f"banks must be a power of two from 1 to {self.codes_per_beat} "
                f"for {self.code_bits}-bit inputs, not {self.banks}."
            )
        if not 1 <= self.lanes <= MOST_LANES or self.lanes % self.banks:
            raise OptionError(
                f"lanes must be a multiple of banks ({self.banks}) "
                f"from {self.banks} to {MOST_LANES}, not {self.lanes}."
            )
        if self.run_words not in RUN_WORDS:
            raise OptionError(f"gather reads {RUN_WORDS} words at once, not {self.run_words}.")
        if self.spread_words not in RUN_WORDS or not 0 <= self.dsp_lanes <= self.lanes:
            raise OptionError(
                f"the lanes take {RUN_WORDS} words at once, and at most all of them use DSP blocks."
            )
        if (self.paired or self.gated_adders) and self.multiplies:
            raise OptionError("only adding lanes have paired banks or gated adders.")
        if self.paired and (self.banks < 2 or self.spram or self.spared_weight_bits):
            raise OptionError("paired banks come in twos, and keep whole weights in block RAM.")
        if (
            self.fan_in.bit_count() != 1
            or self.fan_in < 32
            or not 1 <= self.reach <= self.most_reach
        ):
            raise OptionError(
                "the fan-in must be a power of two from 32, "
                f"and the reach at most {self.most_reach}."
            )

    @property
    def most_reach(self) -> int:
        """With a greater ``reach``, a result could overflow its output beat."""
        return 1 << (OUTPUT_BITS - 1 - self.weight_bits - self.time_bits)

    @property
    def has_spike_memory(self) -> bool:
        return self.input_rows > 0

    @property
    def arithmetic(self) -> Arithmetic:
        return "multiply" if self.multiplies else "add"

    @property
    def gathers_for_lanes(self) -> bool:
        """Whether gather feeds the lanes itself, with no stage between and no play descriptors."""
        return self.has_spike_memory and bool(self.multiplies)

    @property
    def spike_rows(self) -> int:
        return self.input_rows + self.hidden_rows

    @property
    def run_bits(self) -> int:
        """The width of a word's place in its run."""
        return self.run_words.bit_length() - 1

    @property
    def spike_ram_rows(self) -> int:
        """The depth of each of the ``run_words`` RAMs that make up spike memory."""
        return -(-self.spike_rows // self.run_words)

    @property
    def weight_memories(self) -> tuple[MemorySize, MemorySize]:
        """One bank's memory for the bits that all weights have, and that for the spared bits."""
        spared = self.lanes * self.spared_weight_bits
        kept = self.lanes * self.lane_weight_bits - spared
        return MemorySize(kept, self.weight_rows), MemorySize(spared, self.wide_weight_rows)

    @property
    def spike_memories(self) -> tuple[MemorySize, MemorySize]:
        """The same for each of the ``run_words`` parts of spike memory."""
        spared = self.banks * self.spared_time_bits
        kept = self.banks * self.time_bits - spared
        return MemorySize(kept, self.spike_ram_rows), MemorySize(
            spared, self.wide_spike_rows // self.run_words
        )

    @property
    def word_rotation(self) -> int:
        """Gather rotates each word of a run by this many banks more than the word before it.

        It also rotates each run by one bank more than the run before. Without that, a channel that
        fires at the same tick all over a patch would fill a single bank.
        """
        return max(self.banks // self.run_words, 1) % self.banks

    def gather_order(self, run: NDArray[np.int64], place: NDArray[np.int64]) -> NDArray[np.int64]:
        """``[words, banks]``: which input each bank gets of the words at these places in runs."""
        rotations = run + place * self.word_rotation
        return (rotations[:, np.newaxis] + np.arange(self.banks)) % self.banks

    @property
    def buffers(self) -> int:
        """The number of spike buffers. Where LUT RAM makes them cheap, four smooth the flow."""
        return 4 if self.has_intake_buffers or (self.has_spike_memory and self.lut_ram) else 2

    @property
    def has_intake_buffers(self) -> bool:
        """Whether intake has its own buffers, to take a time step while the one before runs."""
        orders_a_chain = not self.has_spike_memory and not self.multiplies
        return self.steps > 1 and orders_a_chain and bool(self.lut_ram)

    @property
    def has_intake_queues(self) -> bool:
        """Whether each bank queues its share of the sample, so that no bank waits for another."""
        picks = not self.has_spike_memory and self.banks > 1 and self.words_per_beat > 1
        is_wide = self.lanes * self.banks >= WIDE_CORE
        return picks and is_wide and bool(self.lut_ram) and not self.has_intake_buffers

    @property
    def has_gather_queues(self) -> bool:
        """The same for gather. They pay if the banks are paired, and each serves many lanes."""
        picks = self.run_words > 1 and bool(self.lut_ram) and not self.spike_spram
        return picks and bool(self.paired) and self.groups >= QUEUEING_GROUPS

    @property
    def plays_early(self) -> bool:
        """Whether idle adding lanes start on a layer of a chain before all its inputs are there.

        They take the spikes of a sample's first tick as they arrive, and a layer of one tile plays
        the spikes of the tiles that have fired.
        """
        is_chain = not self.has_spike_memory and self.steps == 1
        return is_chain and not self.multiplies and len(self.digit_bits) == 1

    @property
    def folds_ticks(self) -> bool:
        """Whether the lanes can add a slope twice, and so leave out a tick that has no spikes."""
        return bool(self.gated_adders) and 1 < self.time_bits <= DIGIT_BITS

    @property
    def bank_groups(self) -> list[range]:
        """The banks that share each memory of weights. A pair's are far apart, so they differ."""
        count = self.banks >> self.paired
        return [range(first, self.banks, count) for first in range(count)]

    @property
    def merges_taps(self) -> bool:
        """Whether each tap of a pool can be a tile of its own. That takes a small LUT RAM."""
        return self.pool_taps > 1 and bool(self.lut_ram)

    @property
    def drained_groups(self) -> int:
        """How many groups of lanes fire can take in a cycle, if they are taps of the same pools."""
        return 2 if self.merges_taps and self.groups > 1 else 1

    @property
    def selects_shadows(self) -> bool:
        """Whether shadows are selected in turn, which on an ECP5 takes fewer LUTs than a chain."""
        return bool(self.gated_adders) and self.groups >= 4 * self.drained_groups

    @property
    def frame_beats(self) -> int:
        """The most beats of one time step's inputs."""
        codes = self.input_rows * self.banks if self.has_spike_memory else self.fan_in
        return codes // self.codes_per_beat

    @property
    def words_per_beat(self) -> int:
        return self.codes_per_beat // self.banks

    @property
    def longest_transfer(self) -> int:
        row_beats = max(-(-bits // self.port_bits) for bits, _ in self.memories.values())
        return max(self.steps * self.frame_beats, 1 + row_beats) * self.port_bytes

    def intake_order(self, codes: int) -> NDArray[np.int64]:
        """With no spike memory: which input comes at each place in the words of whole beats.

        Each word of a beat is rotated by one bank more than the word before. That costs only wires,
        and keeps an image's column out of a single bank if its width is a multiple of ``banks``.
        """
        word, bank = np.divmod(np.arange(codes + -codes % self.codes_per_beat), self.banks)
        return word * self.banks + (bank + word % self.words_per_beat) % self.banks

    @property
    def digit_bits(self) -> tuple[int, ...]:
        """The widths of a spike time's fine digit and, if it has one, its coarse digit."""
        coarse = self.time_bits - DIGIT_BITS
        return (DIGIT_BITS, coarse) if coarse > 0 and not self.multiplies else (self.time_bits,)

    @property
    def index_bits(self) -> int:
        """The width of an input's number within its bank."""
        return address_bits(self.fan_in // self.banks)

    @property
    def list_index_bits(self) -> int:
        """In the lists of paired banks, an input's number also says which of the two it is in."""
        return self.index_bits + self.paired

    @property
    def arrival_shift(self) -> int:
        """The shift that turns an address of spike memory into the number of its block."""
        return max(address_bits(self.spike_rows) - ARRIVAL_BITS, 0)

    @property
    def groups(self) -> int:
        """The number of groups of ``banks`` lanes. Fire takes one group in each cycle."""
        return self.lanes // self.banks

    @property
    def output_in_block_ram(self) -> bool:
        """Whether a tile's results are too many to hold in logic."""
        return self.groups > (64 if self.lut_ram else 4)

    @property
    def membrane_row_bits(self) -> int:
        """The width of a memory of membranes. A deep one serves one bank, to lie near its logic."""
        return widths.MEMBRANE_BITS * (self.banks if self.membrane_rows <= 512 else 1)

    @property
    def tree_levels(self) -> int:
        """The levels of adders that sum the banks, which is also the width of a bank's number."""
        return self.banks.bit_length() - 1

    @property
    def read_cycles(self) -> int:
        """The cycles from an address of spike memory to its words."""
        return 2 + (self.run_words > 1)

    @property
    def gather_cycles(self) -> int:
        """The cycles from the start of a patch to its first spikes."""
        return 4 + self.read_cycles + 4

    @property
    def order_cycles(self) -> int:
        """The cycles by which the order stage puts off a window, after its last spikes came in.

        A list's head in block RAM takes one, and so does finding the window's first tick.
        """
        return max(BALANCE_CYCLES * self.paired + (not self.lut_ram), int(self.time_bits > 1))

    @property
    def lane_weight_bits(self) -> int:
        """The width of a weight in the banks and the lanes."""
        return self.weight_bits

    @cached_property
    def products(self) -> Products:
        """How multiplying lanes make their products."""
        return Products(
            lanes=self.lanes,
            banks=self.banks,
            words=self.spread_words,
            weight_bits=self.lane_weight_bits,
            time_bits=self.time_bits,
            dsp_lanes=self.dsp_lanes,
            dsp_bits=self.dsp_bits,
        )

    @property
    def sum_cycles(self) -> int:
        """A step's potentials are taken from the lanes two cycles later than this."""
        summed = self.products.cycles - 2 if self.multiplies else WEIGHT_CYCLES + self.tree_levels
        return summed + self.shifts - self.gated_adders

    @property
    def charge_cycles(self) -> int:
        """The cycles from a tile's start to its first charges, after membranes and pools."""
        membranes = MEMBRANE_CYCLES * (self.membrane_rows > 0)
        return 2 + self.drained_groups + membranes + self.has_spike_memory

    @property
    def spike_cycles(self) -> int:
        """The cycles from charges to their spike times."""
        return self.time_bits + 1 + self.merges_taps

    @property
    def fire_lead(self) -> int:
        """The cycles from fire's ``release`` to the earliest start of the next tile."""
        return self.sum_cycles + 3

    @property
    def lane_slope_bits(self) -> int:
        return signed_bits(widths.potential_bound(self.reach, self.weight_bits, 1))

    @property
    def potential_bits(self) -> int:
        window = 2**self.time_bits - 1
        return signed_bits(widths.potential_bound(self.reach, self.weight_bits, window))

    @property
    def bias_bits(self) -> int:
        return widths.bias_bits(self.weight_bits, self.time_bits) - self.spared_bias_bits

    @property
    def charge_bits(self) -> int:
        """The width of a charge, which is a potential plus its bias."""
        bits = max(self.potential_bits, self.bias_bits) + 1
        return max(bits, widths.MEMBRANE_BITS) if self.membrane_rows else bits

    @property
    def neuron_fields(self) -> dict[str, int]:
        """A slope of 0 marks a lane with no neuron. For a membrane, the slope is its threshold."""
        return {
            "bias": self.bias_bits,
            "slope": widths.slope_bits(self.weight_bits),
            "decay": (widths.DECAY_BITS + 1) * (self.membrane_rows > 0),
        }

    @property
    def play_fields(self) -> dict[str, int]:
        """See :class:`spikefold.program.ttfs.compile.descriptors.Play`."""
        return {
            "weight_row": address_bits(self.weight_rows),
            "shift": address_bits(len(SHIFTS)) * self.shifts,
            "coarse": len(self.digit_bits) - 1,
            "fire": 1,
            "drop": 1,
            "admit": int(not self.has_spike_memory and not self.has_intake_buffers),
            "inner": int(self.has_intake_buffers),
            "close": self.channel_loops,
            "last": 1,
        }

    @property
    def tile_fields(self) -> dict[str, int]:
        """See :class:`spikefold.program.ttfs.compile.descriptors.Tile`."""
        leaks = int(self.membrane_rows > 0)
        return {
            "neuron_row": address_bits(self.neuron_rows),
            "last_step": (self.groups - 1).bit_length(),
            "last_tap": (self.pool_taps - 1).bit_length(),
            "in_pairs": self.drained_groups - 1,
            "merge": int(self.merges_taps),
            "hold": int(self.merges_taps),
            "last_result": address_bits(self.lanes),
            "window": self.time_bits,
            "leaks": leaks,
            "reset": address_bits(len(RESETS)) * leaks,
            "strict": leaks,
            "emit": 1,
            "address": address_bits(self.spike_rows) * self.has_spike_memory,
            "close": 1,
            "last": 1,
        }

    @property
    def gather_fields(self) -> dict[str, int]:
        """See :class:`spikefold.program.ttfs.compile.descriptors.Gather`."""
        for_lanes = {
            "completes": 1,
            "weight_row": address_bits(self.weight_rows),
            "shift": self.play_fields["shift"],
            "spread": int(self.spread_words > 1),
            "last_group": self.tile_fields["last_step"],
            "emit": 1,
        }
        return {
            "address": address_bits(self.spike_rows),
            "pattern_row": address_bits(self.pattern_rows),
            "last_stretch": min(self.index_bits, address_bits(self.pattern_rows)),
            "span": ARRIVAL_BITS,
            "waits": 1,
            "close": 1,
            "last": 1,
        } | {name: bits * self.multiplies for name, bits in for_lanes.items()}

    @property
    def pattern_fields(self) -> dict[str, int]:
        """A stretch of consecutive words, ``offset`` words after the gather descriptor's address.

        See :func:`spikefold.hdl.ttfs.patches.run_layout`. A ``blank`` patch is all padding.
        """
        return {
            "offset": address_bits(self.spike_rows),
            "last_word": max(self.index_bits, self.run_bits),
            "index": self.index_bits,
            "turn": max(self.tree_levels, self.spread_words.bit_length() - 1),
            "blank": 1,
        }

    @property
    def setting_fields(self) -> dict[str, int]:
        """The register that a core for several time steps is loaded with."""
        return {"last_beat": address_bits(self.frame_beats), "last_step": address_bits(self.steps)}

    @property
    def descriptor_fields(self) -> dict[Memory, dict[str, int]]:
        """The fields that the stages get from each of the core's lists of descriptors."""
        lists = {} if self.gathers_for_lanes else {Memory.PLAYS: self.play_fields}
        lists[Memory.TILES] = self.tile_fields
        return lists | ({Memory.GATHERS: self.gather_fields} if self.has_spike_memory else {})

    def stored_fields(self, memory: Memory) -> dict[str, int]:
        """A descriptor as it is stored. See :class:`spikefold.program.ttfs.compile.loops.Row`."""
        fields, cursors = self.descriptor_fields[memory], self.cursors - 1
        return (
            self._loop_fields
            | {"cursor": cursors.bit_length() * (memory == Memory.GATHERS)}
            | {f"{name}_stride": fields[name] for name in self.moving_fields(memory)}
            | fields
        )

    def moving_fields(self, memory: Memory) -> list[str]:
        """The fields of a descriptor that loops move."""
        names = ("address", "weight_row", "neuron_row") if self.channel_loops else ("address",)
        return [name for name in names if self.descriptor_fields[memory].get(name)]

    @property
    def loop_levels(self) -> int:
        return 2 + self.channel_loops

    @property
    def _loop_fields(self) -> dict[str, int]:
        """The fields that say which descriptor comes next."""
        loops = {"opens": self.loop_levels, "closes": self.loop_levels, "repeats": REPEAT_BITS}
        return {name: bits * self.has_spike_memory for name, bits in loops.items()} | {"last": 1}

    @cached_property
    def memories(self) -> dict[int, tuple[int, int]]:
        """The (bits, rows) of each loadable memory. A descriptor takes two rows."""
        counts = {
            Memory.PLAYS: self.play_rows,
            Memory.TILES: self.tile_rows,
            Memory.GATHERS: self.gather_rows,
        }
        memories: dict[int, tuple[int, int]] = {}
        for memory in self.descriptor_fields:
            half = -(-sum(self.stored_fields(memory).values()) // 2)
            memories[memory] = (max(half, sum(self._loop_fields.values())), 2 * counts[memory])
        memories[Memory.NEURONS] = (self.banks * sum(self.neuron_fields.values()), self.neuron_rows)
        if self.has_spike_memory:
            memories[Memory.PATTERNS] = (sum(self.pattern_fields.values()), self.pattern_rows)
        if self.steps > 1:
            memories[Memory.SETTINGS] = (sum(self.setting_fields.values()), 1)
        weights = (self.lanes * self.lane_weight_bits, self.weight_rows)
        return memories | {Memory.WEIGHTS + bank: weights for bank in range(self.banks)}
