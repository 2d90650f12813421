"""The delay-loop neuron, dx/dt = -alpha·x + f(a), solved a whole layer at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from spikefold.network.errors import OptionError
from spikefold.nn.checks import check_count, check_positive

NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "sin": torch.sin,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
}
SOLVERS = ("limit", "coupled", "heun", "parts")
MAX_SUBSTEPS = 65_536


@dataclass(frozen=True, kw_only=True)
class Neuron:
    """The one neuron, and the solver that follows it through a layer's slots.

    A *slot* is the stretch of time that stands for one node. A *path* is the neuron's state over
    one layer. The solvers ``limit`` and ``coupled`` keep only the end of each slot, as [..., node].
    ``heun`` and ``parts`` keep ``substeps + 1`` points of each slot, as [..., point, node].
    """

    theta: float
    alpha: float
    nonlinearity: str
    solver: str
    substeps: int

    def __post_init__(self) -> None:
        check_positive("theta", self.theta)
        check_positive("alpha", self.alpha)
        check_count("substeps", self.substeps, most=MAX_SUBSTEPS)
        for name, value, choices in (
            ("nonlinearity", self.nonlinearity, tuple(NONLINEARITIES)),
            ("solver", self.solver, SOLVERS),
        ):
            if value not in choices:
                raise OptionError(f"{name} is {value!r}; it must be one of {', '.join(choices)}.")

    @property
    def _has_substeps(self) -> bool:
        return self.solver in ("heun", "parts")

    def hold(self, drive: Tensor) -> Tensor:
        """Repeat a drive that is constant in each slot, so that it has a path's shape."""
        if not self._has_substeps:
            return drive
        return drive.unsqueeze(-2).expand(*drive.shape[:-1], self.substeps + 1, -1)

    def states(self, path: Tensor) -> Tensor:
        """The nodes' values: the state at the end of each slot."""
        return path[..., -1, :] if self._has_substeps else path

    def solve(self, drive: Tensor, before: Tensor | None) -> Tensor:
        """The path of a layer under ``drive``, going on from the path ``before`` or from rest."""
        force = NONLINEARITIES[self.nonlinearity](drive)
        if self.solver == "limit":
            return force
        if self.solver == "coupled":
            return self._couple(force, before)
        return self._integrate(force, before)

    def _couple(self, force: Tensor, before: Tensor | None) -> Tensor:
        # torch.compile and torch.export run on stand-in tensors, which must not be cached.
        make = _coupling if torch.compiler.is_compiling() else _cached_coupling
        coupling, fading = make(force.shape[-1], self.theta, self.alpha, force.dtype, force.device)
        path = force @ coupling
        return path if before is None else torch.addcmul(path, before[..., -1:], fading)

    def _integrate(self, force: Tensor, before: Tensor | None) -> Tensor:
        step = self.theta / self.substeps
        rate = self.alpha * step
        decay = math.exp(-rate)
        # The first layer's drive is constant in each slot, where integration by parts is exact.
        if self.solver == "heun" and before is not None:
            early, late = step / 2 * decay, step / 2
        else:
            mean_decay = -math.expm1(-rate) / rate
            early, late = (mean_decay - decay) / self.alpha, (1 - mean_decay) / self.alpha
        gained = (early * force[..., :-1, :] + late * force[..., 1:, :]).mT.flatten(-2)
        start = torch.zeros_like(gained[..., :1]) if before is None else before[..., -1, -1:]
        timeline = _leaky_sums(torch.cat([start, gained], -1), rate)
        # Neighbouring slots share a point: one's end is the next one's start.
        return timeline.unfold(-1, self.substeps + 1, self.substeps).mT


def _coupling(
    width: int, theta: float, alpha: float, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The share of each node's f(a) that reaches each later node, and that of the first state."""
    slots = torch.arange(width + 1, device="cpu")
    fading = torch.exp(-alpha * theta * slots.double())
    # Terms this small change no sum, and as subnormals they would slow the product manyfold.
    fading = fading.masked_fill(fading < torch.finfo(dtype).eps ** 2, 0)
    lag = slots[:-1] - slots[:-1, None]
    coupling = fading[lag.abs()].triu() * (-math.expm1(-alpha * theta) / alpha)
    return coupling.to(device, dtype), fading[1:].to(device, dtype)


# Tensors made in inference mode could not be used for training afterwards.
_cached_coupling = lru_cache(maxsize=16)(torch.inference_mode(False)(_coupling))


def _leaky_sums(terms: Tensor, rate: float) -> Tensor:
    """y[k] = exp(-rate)·y[k - 1] + terms[k] along the last axis, doubling the reach each pass."""
    reach = 1
    while reach < terms.shape[-1]:
        earlier = torch.nn.functional.pad(terms[..., :-reach], (reach, 0))
        terms = terms.add(earlier, alpha=math.exp(-rate * reach))
        reach *= 2
    return terms
