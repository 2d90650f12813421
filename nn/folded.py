"""A deep network folded in time onto one neuron with delay loops (Stelzer et al. 2021)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.network.errors import DataError, OptionError
from spikefold.nn.checks import check_count
from spikefold.nn.folded_loops import connection_masks, delay_grid
from spikefold.nn.folded_neuron import Neuron


def squash_input(weighted: Tensor) -> Tensor:
    """Keep the first layer's drive within the rising half-wave of the sine."""
    return math.pi / 2 * torch.tanh(weighted)


@dataclass(frozen=True)
class Affine:
    """``weight @ x + bias``, in float64, with the weight as [target, source]."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, kw_only=True)
class FoldedDescription:
    """A folded network as plain arrays.

    ``hidden`` has the layers after the first, with zeros where there is no connection, and
    ``delays`` the rising delays that each of them uses. Source j reaches target n on the delay
    ``sources + n - j``. With ``squash``, the first layer's drive goes through `squash_input`.
    """

    input: Affine
    squash: bool
    hidden: tuple[Affine, ...]
    delays: tuple[tuple[int, ...], ...]
    output: Affine
    clip_outputs: bool
    neuron: Neuron


class LoopLayer(nn.Module):
    """The loops' weights during one layer, as a [target, source] matrix with a mask."""

    mask: Tensor

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.register_buffer("mask", mask)
        bound = (3 / mask.sum(1, keepdim=True).clamp(min=1)).sqrt()
        self.weight = nn.Parameter(torch.empty(mask.shape).uniform_(-1, 1) * bound * mask)
        self.bias = nn.Parameter(torch.zeros(len(mask)))

    @property
    def masked_weight(self) -> Tensor:
        return self.weight * self.mask

    @property
    def delays(self) -> tuple[int, ...]:
        targets, sources = self.mask.shape
        return tuple(delay_grid(sources, targets)[self.mask.cpu()].unique().tolist())

    def forward(self, path: Tensor) -> Tensor:
        return nn.functional.linear(path, self.masked_weight, self.bias)


class FoldedNet(nn.Module):
    """One leaky nonlinear neuron whose delay loops stand in for a deep network.

    Flat samples go in and logits come out. Each hidden node is the neuron's state at the end of
    one time slot. The connection pattern is part of the state_dict. ``theta``, ``alpha``,
    ``nonlinearity``, ``solver`` and ``substeps`` are attributes that may be changed at any time.

    Args:
        inputs: Values in a sample.
        hidden: Nodes in each layer.
        outputs: Values in an answer.
        loops: Delay loops, shared by all layers. Unset: 100, or all that the shape allows if fewer.
        theta: The length of a slot.
        alpha: The neuron's rate of decay.
        delays: The loops' delays in slots, in place of a seeded draw.
        density: Below 1, connections are dynamic: each node of each layer keeps its own random
            share of the loops that reach it.
        nonlinearity: ``sin``, ``tanh``, ``sigmoid`` or ``relu``.
        solver: ``coupled`` (the coupled map, which the hardware runs), ``limit`` (the map limit,
            an ordinary network), ``heun`` or ``parts`` (integration by parts).
        substeps: Steps in a slot, for ``heun`` and ``parts``.
        squash: Whether the first layer's drive goes through (pi/2)·tanh.
        clip_outputs: Clip the outputs to [0, 1], as an autoencoder of images wants.
        seed: Fixes the connection pattern. Weights come from torch's own generator.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int] = (100, 100),
        outputs: int = 10,
        loops: int | None = None,
        theta: float = 0.5,
        alpha: float = 1.0,
        *,
        delays: Iterable[int] | None = None,
        density: float = 1.0,
        nonlinearity: str = "sin",
        solver: str = "coupled",
        substeps: int = 32,
        squash: bool = True,
        clip_outputs: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_count("inputs", inputs)
        check_count("outputs", outputs)
        self.hidden = _checked_widths(hidden)
        self.theta, self.alpha = theta, alpha
        self.nonlinearity, self.solver, self.substeps = nonlinearity, solver, substeps
        self.squash, self.clip_outputs = squash, clip_outputs
        self.neuron()  # Refuses bad settings now, rather than at the first call.
        masks = connection_masks(
            self.hidden, loops=loops, delays=delays, density=density, seed=seed
        )
        self.input = nn.Linear(inputs, self.hidden[0])
        self.layers = nn.ModuleList(LoopLayer(mask) for mask in masks)
        self.output = nn.Linear(self.hidden[-1], outputs)
        if clip_outputs:
            # An output that starts outside the range would get no gradient.
            nn.init.constant_(self.output.bias, 0.5)

    def neuron(self) -> Neuron:
        """The neuron with the present settings, which are checked."""
        return Neuron(
            theta=self.theta,
            alpha=self.alpha,
            nonlinearity=self.nonlinearity,
            solver=self.solver,
            substeps=self.substeps,
        )

    @property
    def delays(self) -> tuple[int, ...]:
        """The delay of every loop that some layer uses, in rising order."""
        return tuple(sorted({delay for layer in self._loop_layers() for delay in layer.delays}))

    @property
    def loops(self) -> int:
        return len(self.delays)

    def states(self, x: Tensor) -> list[Tensor]:
        """Every hidden layer's nodes, each as [..., node]."""
        if x.shape[-1:] != (self.input.in_features,):
            raise DataError(
                f"the samples have shape {tuple(x.shape)}, and this network takes flat samples "
                f"of {self.input.in_features} values. For images, pass x.flatten(1)."
            )
        neuron = self.neuron()
        drive = squash_input(self.input(x)) if self.squash else self.input(x)
        paths = [neuron.solve(neuron.hold(drive), None)]
        for layer in self.layers:
            paths.append(neuron.solve(layer(paths[-1]), paths[-1]))
        return [neuron.states(path) for path in paths]

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.output(self.states(x)[-1])
        return outputs.clamp(0, 1) if self.clip_outputs else outputs

    def describe(self) -> FoldedDescription:
        """A copy of all the weights and settings that decide the network's answers."""
        layers = list(self._loop_layers())
        return FoldedDescription(
            input=_affine(self.input.weight, self.input.bias),
            squash=self.squash,
            hidden=tuple(_affine(layer.masked_weight, layer.bias) for layer in layers),
            delays=tuple(layer.delays for layer in layers),
            output=_affine(self.output.weight, self.output.bias),
            clip_outputs=self.clip_outputs,
            neuron=self.neuron(),
        )

    def extra_repr(self) -> str:
        return f"hidden={list(self.hidden)}, loops={self.loops}, {self.neuron()}"

    def _loop_layers(self) -> Iterator[LoopLayer]:
        return (layer for layer in self.layers if isinstance(layer, LoopLayer))


def _checked_widths(hidden: Sequence[int]) -> tuple[int, ...]:
    if not (isinstance(hidden, Iterable) and (widths := tuple(hidden))):
        raise OptionError(f"hidden is {hidden!r}; it must list 1 or more widths, as in [100, 100].")
    for width in widths:
        check_count("a hidden width", width)
    return tuple(int(width) for width in widths)


def _affine(weight: Tensor, bias: Tensor) -> Affine:
    return Affine(*(part.detach().cpu().double().numpy().copy() for part in (weight, bias)))
