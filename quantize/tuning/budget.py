"""A penalty whose price adjusts itself until a count meets its target."""

import math

import torch
from torch import Tensor, nn

_MARGIN = 0.97  # Other samples spike a little more or less than those of training.
_RAMP = 0.4  # The share of the run over which the limit comes down to the target.
_STIFFNESS = 10
_CHEAPEST = 1e-3


class Budget(nn.Module):
    """Brings a count from ``start`` to under ``target``, at a price of at most ``dearest``.

    Prices are multiples of ``unit``, a typical loss. The logarithm of the price follows the excess
    in proportion and in sum, so it settles where the count is at its limit.
    """

    log_price: Tensor

    def __init__(
        self, *, start: float, target: float, steps: int, unit: float, dearest: float = 1e3
    ) -> None:
        super().__init__()
        self._target = max(_MARGIN * target, 1e-9)
        self._start, self._unit = max(start, self._target), unit
        self._bounds = math.log(_CHEAPEST), math.log(dearest)
        self._gain = min(200 / steps, 0.5)
        self.register_buffer("log_price", torch.tensor(math.log(10 * _CHEAPEST)))

    def forward(self, count: Tensor, progress: float) -> Tensor:
        """The penalty for one step, when ``progress`` of the run is done."""
        limit = self._target * (self._start / self._target) ** max(1 - progress / _RAMP, 0)
        excess = (count.detach() / limit).log_().clamp_(-0.3, 0.3)
        self.log_price.add_(excess, alpha=self._gain).clamp_(*self._bounds)
        price = self.log_price.add(excess, alpha=_STIFFNESS).clamp_(max=self._bounds[1]).exp_()
        return price.mul_(self._unit / limit) * count
