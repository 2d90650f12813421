"""The corner cases that a bench really hit, counted from its samples and its streams."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from cocotb.triggers import RisingEdge

from spikefold.network import Network
from spikefold.sim.clock import read
from spikefold.sim.stimulus import Codes

FILE_NAME = "coverage.jsonl"

SAMPLE_CASES = (
    "all inputs silent",
    "all inputs firing",
    "one input firing alone",
    "all inputs on the first tick",
    "all inputs on the last tick",
    "a hidden neuron silent",
    "a hidden neuron saturated",
    "a negative output",
)
"""These cases count samples, and only those whose outputs were right."""

STREAM_CASES = (
    "a gap inside a program packet",
    "a program after a sample",
    "a gap inside a sample",
    "a sample held off",
    "a sample offered behind another",
    "a result stalled",
    "a result stalled on its last beat",
    "a sample held off behind a stalled result",
    "a reset inside a sample",
    "a reset while computing",
    "a reset with a result waiting",
)
"""These cases count clock cycles."""


class Coverage:
    """``hits`` counts each corner case. ``+`` merges two coverages, and ``str`` gives a table."""

    def __init__(self, hits: Mapping[str, int] | None = None) -> None:
        self.hits = Counter(dict.fromkeys(SAMPLE_CASES + STREAM_CASES, 0))
        self.hits.update(hits)

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.hits + other.hits)

    def __str__(self) -> str:
        width = max(map(len, self.hits))
        lines = [f"{case:<{width}}  {count or 'MISSED':>6}" for case, count in self.hits.items()]
        hit = len(self.hits) - len(self.missed)
        return "\n".join([*lines, f"{hit} of {len(self.hits)} corner cases were hit"])

    @property
    def missed(self) -> list[str]:
        return [case for case, count in self.hits.items() if not count]

    def save(self) -> None:
        """Add these counts to the run's coverage file. Call it inside the simulator."""
        with Path(FILE_NAME).open("a") as file:
            file.write(json.dumps(self.hits) + "\n")

    @classmethod
    def read(cls, workdir: Path) -> Self:
        """The sum of the counts that the benches of the latest run saved."""
        total, path = cls(), workdir / FILE_NAME
        for line in path.read_text().splitlines() if path.exists() else ():
            total.hits.update(json.loads(line))
        return total

    def count_samples(self, network: Network, codes: Codes) -> None:
        """Count the cases in samples that the core got right.

        The ports do not show hidden layers, so their values come from the golden model.
        """
        layers, window = network.evaluate(codes), network.encoding.window
        silent, saturated = np.zeros((2, len(codes)), bool)
        for node in network.nodes[:-1]:
            silent |= (layers[node.name] == 0).any(axis=1)
            saturated |= (layers[node.name] == network.spans[node.name].high).any(axis=1)
        found = (  # In the order of SAMPLE_CASES.
            ~codes.any(axis=1),
            codes.all(axis=1),
            np.count_nonzero(codes, axis=1) == 1,
            (codes == window).all(axis=1),
            (codes == 1).all(axis=1),
            silent,
            saturated,
            (layers[network.nodes[-1].name] < 0).any(axis=1),
        )
        for case, hits in zip(SAMPLE_CASES, found, strict=True):
            self.hits[case] += int(hits.sum())

    async def watch(self, dut: Any) -> None:
        """Count what crosses the ports from now on. It drives nothing, and never returns."""
        program, sample, result = (_Watched(dut, n) for n in ("program", "sample", "result"))
        has_run = False  # Whether a sample has entered since the last program packet.
        inside = 0  # How many samples have wholly entered, and not yet given their results.
        while True:
            await RisingEdge(dut.clk)
            for stream in (program, sample, result):
                stream.look()
            reset = read(dut.rst)
            found = (  # In the order of STREAM_CASES.
                program.gap,
                program.crossing and has_run,
                sample.gap and not reset,
                sample.stalled,
                sample.valid and not sample.begun and inside,
                result.stalled,
                result.stalled and result.last,
                sample.stalled and result.stalled,
                reset and sample.begun,
                reset and inside and not result.valid,
                reset and result.valid,
            )
            self.hits.update(case for case, hit in zip(STREAM_CASES, found, strict=True) if hit)
            has_run = sample.crossing or (has_run and not program.crossing)
            inside += sample.ending - result.ending
            for stream in (program, sample, result):
                stream.begun = not (reset or stream.ending) and (stream.begun or stream.crossing)
            if reset or program.crossing:
                inside = 0


class _Watched:
    """A stream's state at a clock edge. ``begun`` is whether a packet is partly through."""

    def __init__(self, dut: Any, name: str) -> None:
        self._valid, self._ready, self._last = (
            getattr(dut, f"{name}_{signal}") for signal in ("tvalid", "tready", "tlast")
        )
        self.begun = False

    def look(self) -> None:
        self.valid = bool(read(self._valid))
        self.last = self.valid and bool(read(self._last))
        self.crossing = self.valid and bool(read(self._ready))
        self.stalled = self.valid and not self.crossing
        self.ending = self.crossing and self.last
        self.gap = self.begun and not self.valid
