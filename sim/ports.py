"""A core's ports under the names that a user's own top level gives them."""

from typing import Any

from spikefold.sim.clock import SignalError, read
from spikefold.sim.streams import SIGNALS

_COUNTERS = ("latency_cycles", "interval_cycles", "clear_counters")


class Ports:
    """Maps the core's port names to a top level's own. The drivers take it in place of ``dut``.

    ``program``, ``sample`` and ``result`` are the streams' prefixes. Set ``active_low`` for an
    inverted reset. Set ``counters`` to have the cycle counters checked too: the top level must then
    have the core's three counter ports, and add no delay to its streams.
    """

    def __init__(
        self,
        dut: Any,
        *,
        clk: str = "clk",
        rst: str = "rst",
        active_low: bool = False,
        program: str = "program",
        sample: str = "sample",
        result: str = "result",
        counters: bool = False,
    ) -> None:
        self.counters = counters
        streams = {"program": program, "sample": sample, "result": result}
        names = {"clk": clk, "rst": rst}
        if counters:
            names |= {name: name for name in _COUNTERS}
        for ours, theirs in streams.items():
            names |= {f"{ours}_{signal}": f"{theirs}_{signal}" for signal in SIGNALS}
        if missing := [name for name in names.values() if not hasattr(dut, name)]:
            raise SignalError(
                f"{dut._name} has no {', '.join(missing)}. Give Ports the names that it uses."
            )
        self._signals = {ours: getattr(dut, theirs) for ours, theirs in names.items()}
        if active_low:
            self._signals["rst"] = _Inverted(self._signals["rst"])

    def __getattr__(self, name: str) -> Any:
        try:
            return self._signals[name]
        except KeyError:
            raise AttributeError(f"{name} is not one of a core's ports") from None


class _Inverted:
    def __init__(self, signal: Any) -> None:
        self._signal = signal

    @property
    def value(self) -> int:
        return 1 - read(self._signal)

    @value.setter
    def value(self, level: int) -> None:
        self._signal.value = 1 - level
