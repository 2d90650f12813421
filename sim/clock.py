"""Clock, reset and the reading of signals, for cocotb benches."""

from typing import Any

from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, First, RisingEdge, Timer

PERIOD_NS = 10

_SHORTEST_SLEEP = 13  # In cycles. To wake on each edge of a shorter wait is quicker.


class SignalError(AssertionError):
    """The design drove an undefined value (X), or broke the rules of a port."""


async def start(dut: Any, *inputs: Any) -> None:
    """Drive ``inputs`` low, start the clock and reset. Returns on a rising edge.

    The simulator toggles the clock by itself, so Python runs only in cycles that it waits for.
    """
    for signal in inputs:
        signal.value = 0
    dut.rst.value = 1
    dut.clk.value = 0
    await Timer(PERIOD_NS - int(get_sim_time("ns")) % PERIOD_NS, "ns")
    Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await reset(dut, cycles=4)


async def reset(dut: Any, cycles: int = 1) -> None:
    dut.rst.value = 1
    await ClockCycles(dut.clk, cycles)
    dut.rst.value = 0


def cycle() -> int:
    """The number of the present clock cycle."""
    return int(get_sim_time("ns")) // PERIOD_NS


async def doze(clk: Any, cycles: int, *signals: Any) -> None:
    """Sleep for ``cycles``. Call it on a rising edge.

    With ``signals``, it wakes on the edge after one of them changes, and may wake sooner.
    """
    edge = RisingEdge(clk)
    if cycles >= _SHORTEST_SLEEP:
        nearly = Timer(cycles * PERIOD_NS - 1, "ns")
        await First(nearly, *(signal.value_change for signal in signals))
    elif not signals:
        for _ in range(cycles - 1):
            await edge
    await edge


def read(signal: Any) -> int:
    """A signal's unsigned value. X and Z are failures."""
    bits = str(signal.value)
    try:
        return int(bits, 2)
    except ValueError:
        raise SignalError(f"{signal._name} is undefined (X)") from None
