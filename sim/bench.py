"""The drivers, the scoreboard and coverage as one object, for a user's own cocotb tests."""

from types import TracebackType
from typing import Self

import cocotb
import numpy as np
from numpy.typing import ArrayLike

from spikefold.network import Network
from spikefold.network.errors import DataError, OptionError
from spikefold.network.node import Integers
from spikefold.program.capacity import Capacity, core_for
from spikefold.program.image import packets
from spikefold.sim.coverage import Coverage
from spikefold.sim.driver import CoreDriver
from spikefold.sim.ports import Ports
from spikefold.sim.scoreboard import Trial, mismatches
from spikefold.sim.stimulus import Codes


class CoreBench:
    """``async with`` starts the clock and resets the core, and saves ``coverage`` on success.

    ``slack`` is the cycles that the user's own logic may add to a sample before it counts as hung.
    Every failure is an ``AssertionError``.
    """

    def __init__(self, ports: Ports, capacity: Capacity, *, slack: int = 1000) -> None:
        self.driver = CoreDriver(ports, counters=ports.counters)
        self.coverage = Coverage()
        self._ports = ports
        self._capacity = capacity
        self._slack = slack
        self._network: Network | None = None

    async def __aenter__(self) -> Self:
        await self.driver.start()
        self._watching = cocotb.start_soon(self.coverage.watch(self._ports))
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._watching.cancel()
        if error is None:
            self.coverage.save()

    async def load(self, network: Network, *, seed: int | None = None) -> None:
        """Send a network's program. A ``seed`` adds random stalls, here and in :meth:`run`."""
        program = packets(self._capacity.compile(network), self._capacity.port_bytes)
        await self.driver.load(list(program), seed=seed)
        self._network = network

    async def run(self, codes: ArrayLike, *, seed: int | None = None) -> Integers:
        """Send ``[samples, inputs]`` codes back to back, and compare each result with the golden
        model. Returns the output integers, in the network's own order."""
        network, checked = self._checked(codes)
        answers = await self.driver.exchange(
            self._packed(network, checked),
            outputs=network.outputs,
            bound=core_for(self._capacity).cycle_bound(network) + self._slack,
            seed=seed,
        )
        beats = np.array([answer.outputs for answer in answers])
        outputs = beats[:, self._capacity.arrangement(network).outputs]
        trial = Trial("back to back" if seed is None else "with stalls", network, checked)
        if wrong := list(mismatches(trial, outputs.tolist())):
            raise AssertionError(f"{len(wrong)} of {len(outputs)} samples differ; first {wrong[0]}")
        self.coverage.count_samples(network, checked)
        return outputs

    async def interrupt(self, codes: ArrayLike, *, after: int) -> None:
        """Offer samples, take no result, and reset ``after`` so many cycles. The program stays."""
        await self.driver.interrupt(self._packed(*self._checked(codes)), after)

    def _checked(self, codes: ArrayLike) -> tuple[Network, Codes]:
        if self._network is None:
            raise OptionError("the core holds no network. Call load(network) first.")
        array, encoding = np.atleast_2d(codes), self._network.encoding
        shaped = array.dtype.kind in "iu" and len(array) and array.shape[1:] == (encoding.size,)
        if not (shaped and array.min() >= 0 and array.max() <= encoding.window):
            raise DataError(
                f"codes are integers from 0 to {encoding.window}, shaped (samples, "
                f"{encoding.size}). `network.encoding.encode(x)` makes them from data."
            )
        return self._network, array.astype(np.uint8)

    def _packed(self, network: Network, codes: Codes) -> list[bytes]:
        placed = self._capacity.arrangement(network).place(codes)
        return [sample.tobytes() for sample in self._capacity.pack(placed)]
