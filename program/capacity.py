"""The record that says what a generated core can run, whichever core it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.network.errors import CapacityError
from spikefold.network.node import Integers
from spikefold.program.chip import Chip, Family, Resources
from spikefold.program.image import Image

OUTPUT_BITS = 32
"""An output beat holds one signed integer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrangement:
    """The order in which a core takes one network's inputs and gives its outputs."""

    inputs: NDArray[np.int64] | slice
    """The place of each input among the codes that are sent. The other codes are 0.

    It is ``[steps, inputs]`` if the same inputs are sent for each time step.
    """
    size: int
    """The codes that are sent."""
    outputs: NDArray[np.int64] | slice
    """The beat that carries each output."""

    def place(self, codes: Integers) -> NDArray[np.uint8]:
        """``[samples, inputs]`` codes, ready for :meth:`Capacity.pack`."""
        placed = np.zeros((len(codes), self.size), np.uint8)
        placed[:, self.inputs] = codes[:, np.newaxis] if np.ndim(self.inputs) == 2 else codes  # type: ignore[arg-type]
        return placed


@dataclass(frozen=True, kw_only=True)
class Capacity(ABC):
    """A core's shape. The RTL, and the images that it loads, follow from this record alone.

    Every field is an unsigned 32-bit integer, so that a device can state it in its handshake.
    """

    core: ClassVar[str]
    number: ClassVar[int]
    """The byte that stands for this kind of core in a handshake."""

    port_bits: int
    """The width of the program and sample streams: 32 or 64."""

    @property
    def port_bytes(self) -> int:
        return self.port_bits // 8

    @classmethod
    @abstractmethod
    def candidates(
        cls, networks: Sequence[Network], chip: Chip, *, lanes: int | None, banks: int | None
    ) -> Iterator[Self]:
        """Each shape worth weighing, just large enough for these networks in whole RAMs.

        They need not fit the chip: the planner sees to that. ``lanes`` and ``banks`` are the
        user's, where set; a value that this core cannot honour is an ``OptionError``.
        """

    @property
    @abstractmethod
    def longest_transfer(self) -> int:
        """The bytes of the largest sample, or of the largest one-row packet if that is more."""

    @abstractmethod
    def shortfalls(self, network: Network) -> list[str]:
        """Each thing that a network for this kind of core needs beyond this capacity."""

    @abstractmethod
    def images(self, network: Network) -> list[Image]:
        """The memory contents for a network that fits."""

    @abstractmethod
    def pack(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Arranged input codes as ``[samples, bytes]``, in whole little-endian beats."""

    @abstractmethod
    def cycle_bound(self, network: Network) -> int:
        """More cycles than any one sample can take when neither stream stalls."""

    @abstractmethod
    def typical_cycles(self, network: Network) -> float:
        """The mean latency to expect, from the activity that the network records."""

    @abstractmethod
    def resources(self, family: Family) -> Resources:
        """An estimate of what the core takes, without the link."""

    @abstractmethod
    def layer_cycles(self, network: Network) -> dict[str, float]:
        """The part of :meth:`typical_cycles` that each layer takes."""

    def check(self, network: Network) -> None:
        """Refuse a network that this core cannot run."""
        if network.core != self.core:
            problems = [f"it needs the {network.core} core, and this is the {self.core} core"]
        else:
            problems = self.shortfalls(network)
        if problems:
            raise CapacityError(
                f"the network does not fit this design: {'; '.join(problems)}. "
                "Make a design that holds it: `spikefold generate` takes several networks."
            )

    def compile(self, network: Network) -> list[Image]:
        self.check(network)
        return self.images(network)

    def arrangement(self, network: Network) -> Arrangement:
        """Unless a core says otherwise, both streams are in the network's own order."""
        return Arrangement(inputs=slice(None), size=network.encoding.size, outputs=slice(None))

    def sample_bytes(self, network: Network) -> int:
        return self.pack(np.zeros((1, self.arrangement(network).size), np.uint8)).shape[1]
