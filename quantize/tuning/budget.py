"""A penalty that adjusts its own weight in the loss until a count meets its target."""

import math

import torch
from torch import Tensor, nn

_MARGIN = 0.97  # Aim below the target, because new samples may spike a little more.
_RAMP = 0.4  # The limit falls from the starting count to the target over this share of the run.
_PROPORTIONAL_GAIN = 10
_MIN_PRICE = 0.05  # From a lower one, the price would take most of a run to become felt.


class Budget(nn.Module):
    """Brings a count, such as the number of spikes, from ``start`` to below ``target``.

    The *price* is the penalty's weight, as a multiple of ``unit``, which is a typical loss. It
    never exceeds ``max_price``. A proportional-integral controller sets the logarithm of the price
    from the count's excess over the limit, so the count settles at the limit.
    """

    log_price: Tensor

    def __init__(
        self, *, start: float, target: float, steps: int, unit: float, max_price: float = 1e3
    ) -> None:
        super().__init__()
        self._target = max(_MARGIN * target, 1e-9)
        self._start, self._unit = max(start, self._target), unit
        self._bounds = math.log(_MIN_PRICE), math.log(max_price)
        self._integral_gain = min(200 / steps, 0.5)
        self.register_buffer("log_price", torch.tensor(math.log(_MIN_PRICE)))

    def forward(self, count: Tensor, progress: float) -> Tensor:
        """Return the penalty for one batch. ``progress`` is the share of the run that is done."""
        limit = self._target * (self._start / self._target) ** max(1 - progress / _RAMP, 0)
        excess = (count.detach() / limit).log_().clamp_(-0.3, 0.3)
        self.log_price.add_(excess, alpha=self._integral_gain).clamp_(*self._bounds)
        price = (
            self.log_price.add(excess, alpha=_PROPORTIONAL_GAIN).clamp_(max=self._bounds[1]).exp_()
        )
        return price.mul_(self._unit / limit) * count
