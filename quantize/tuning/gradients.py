"""Integer operations for training: exact in the forward pass, with surrogate gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function


class _StraightThrough(Function):
    @staticmethod
    def forward(ctx: Any, smooth: Tensor, exact: Tensor) -> Tensor:
        return exact

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def straight_through(smooth: Tensor, exact: Tensor) -> Tensor:
    """Return the value of ``exact``, with the gradient of ``smooth``."""
    return _StraightThrough.apply(smooth, exact)


def round_through(values: Tensor, low: int, high: int) -> Tensor:
    """Round and clamp, and pass the gradient straight through."""
    return straight_through(values, values.detach().round().clamp_(low, high))


class _Fire(Function):
    @staticmethod
    def forward(
        ctx: Any, charges: Tensor, slopes: Tensor, window: int, nearest: bool
    ) -> tuple[Tensor, Tensor]:
        ticks = charges / slopes
        times = (ticks.round() if nearest else ticks.floor()).clamp_(0, window)
        ctx.save_for_backward(ticks, slopes)
        ctx.set_materialize_grads(False)
        # A ramp rounds down, so its bias includes half a tick. The ReLU's corner lies there.
        ctx.window, ctx.corner = window, 0.0 if nearest else 0.5
        return times, times.sign().sum() / len(times)

    @staticmethod
    def backward(
        ctx: Any, times_grad: Tensor | None, count_grad: Tensor | None
    ) -> tuple[Tensor, Tensor | None, None, None]:
        (ticks, slopes), corner = ctx.saved_tensors, ctx.corner
        ticks_grad = slopes_grad = None
        if times_grad is not None:
            ticks_grad = torch.ops.aten.hardtanh_backward(
                times_grad, ticks, corner, corner + ctx.window
            )
            slopes_grad = (ticks_grad * ticks).sum_to_size(slopes.shape) / -slopes
        if count_grad is not None:
            # A spike time q counts as q / (q + soft) of a spike, so the latest spikes are pushed
            # hardest towards silence. The slopes get none of this gradient, because coarser ticks
            # would lower that smooth count without silencing any neuron.
            soft = max(ctx.window / 4, 1)
            push = (ticks + (soft - corner)).pow_(-2).mul_(count_grad * (soft / len(ticks)))
            push = torch.ops.aten.threshold_backward(push, ticks, corner)
            ticks_grad = push if ticks_grad is None else push.add_(ticks_grad)
        assert ticks_grad is not None
        return ticks_grad.div_(slopes), slopes_grad, None, None


def fire(
    charges: Tensor, slopes: Tensor, window: int, *, nearest: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the spike times ``⌊charges / slopes⌋`` in the window, and the mean spikes per row.

    With ``nearest``, round to the nearest tick as the input's encoding does.
    """
    return _Fire.apply(charges, slopes, window, nearest)


def jittered(times: Tensor, deviation: float, window: int) -> Tensor:
    """Move each spike by Gaussian noise, to a whole tick. A spike that leaves the window's end is
    lost."""
    exact = times.detach()
    noise = torch.randn_like(exact).mul_(exact.sign()).mul_(deviation)
    return straight_through(times, noise.add_(exact).round_().clamp_(0, window))
