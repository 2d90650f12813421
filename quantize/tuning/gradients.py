"""The integer network's steps, exact going forward, with gradients that stand in for theirs."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function


class _Through(Function):
    @staticmethod
    def forward(ctx: Any, smooth: Tensor, exact: Tensor) -> Tensor:
        return exact

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def through(smooth: Tensor, exact: Tensor) -> Tensor:
    """The value of ``exact``, with the gradient of ``smooth``."""
    return _Through.apply(smooth, exact)


def whole(values: Tensor, low: int, high: int) -> Tensor:
    """Rounded and clamped, with the gradient passed straight through."""
    return through(values, values.detach().round().clamp_(low, high))


class _Fire(Function):
    @staticmethod
    def forward(
        ctx: Any, charges: Tensor, slopes: Tensor, window: int, nearest: bool
    ) -> tuple[Tensor, Tensor]:
        ticks = charges / slopes
        times = (ticks.round() if nearest else ticks.floor()).clamp_(0, window)
        ctx.save_for_backward(ticks, slopes)
        ctx.set_materialize_grads(False)
        # A ramp floors, so its bias holds half a tick: there lies the corner of the ReLU.
        ctx.window, ctx.corner = window, 0.0 if nearest else 0.5
        return times, times.sign().sum() / len(times)

    @staticmethod
    def backward(
        ctx: Any, of_times: Tensor | None, of_count: Tensor | None
    ) -> tuple[Tensor, Tensor | None, None, None]:
        (ticks, slopes), corner = ctx.saved_tensors, ctx.corner
        of_ticks = of_slopes = None
        if of_times is not None:
            of_ticks = torch.ops.aten.hardtanh_backward(
                of_times, ticks, corner, corner + ctx.window
            )
            of_slopes = (of_ticks * ticks).sum_to_size(slopes.shape) / -slopes
        if of_count is not None:
            # A spike counts as q / (q + soft), so the latest are pushed hardest. The slopes get
            # none of this: coarser ticks would please it without silencing anything.
            soft = max(ctx.window / 4, 1)
            push = (ticks + (soft - corner)).pow_(-2).mul_(of_count * (soft / len(ticks)))
            push = torch.ops.aten.threshold_backward(push, ticks, corner)
            of_ticks = push if of_ticks is None else push.add_(of_ticks)
        assert of_ticks is not None
        return of_ticks.div_(slopes), of_slopes, None, None


def fire(
    charges: Tensor, slopes: Tensor, window: int, *, nearest: bool = False
) -> tuple[Tensor, Tensor]:
    """The spike times ``⌊charges / slopes⌋`` within the window, and a sample's mean spike count.

    With ``nearest`` it rounds, as the input's encoding does.
    """
    return _Fire.apply(charges, slopes, window, nearest)


def jittered(times: Tensor, deviation: float, window: int) -> Tensor:
    """Each spike moved by Gaussian noise, to a whole tick. One moved past the window is lost."""
    exact = times.detach()
    noise = torch.randn_like(exact).mul_(exact.sign()).mul_(deviation)
    return through(times, noise.add_(exact).round_().clamp_(0, window))
