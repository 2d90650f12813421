"""NIR's neurons in steps of ``dt``, by forward Euler. NIR states no start: here it is v_reset."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.quantize.membranes import Dynamics


class NirNeurons(nn.Module):
    """τ·dv/dt = v_leak − v + R·I for LIF and LI nodes, and dv/dt = R·I for IF and I nodes."""

    def __init__(self, node: Any, dt: float) -> None:
        super().__init__()

        def parameter(name: str, unset: float) -> Any:
            return np.asarray(getattr(node, name, unset), np.float64)

        self.fires = hasattr(node, "v_threshold")
        self.rate, self.leaks = dt / parameter("tau", 1), hasattr(node, "tau")
        self.r, self.v_leak = parameter("r", 1), parameter("v_leak", 0)
        self.v_threshold, self.v_reset = parameter("v_threshold", 0), parameter("v_reset", 0)
        self.reset_mem()

    def reset_mem(self) -> None:
        self.voltage = torch.tensor(self.v_reset)

    def forward(self, current: Tensor) -> Tensor:
        rate, r, v_leak = map(torch.tensor, (self.rate, self.r, self.v_leak))
        voltage = self.voltage + rate * (r * current + (v_leak - self.voltage) * self.leaks)
        if not self.fires:
            self.voltage = voltage
            return voltage
        spikes = voltage > torch.tensor(self.v_threshold)
        self.voltage = torch.where(spikes, torch.tensor(self.v_reset), voltage)
        return spikes.to(current.dtype)

    def dynamics(self) -> Dynamics:
        leak = self.rate * self.leaks
        return Dynamics(
            decay=1 - leak,
            gain=self.rate * self.r,
            drift=leak * (self.v_leak - self.v_reset),
            threshold=self.v_threshold - self.v_reset if self.fires else None,
            reset="hard" if self.fires else "none",
            strict=True,
        )
