"""The TTFS layers that are not plain neurons: pools, residual blocks and the readout."""

import copy
from typing import Any

from torch import Tensor, nn

from spikefold.network.errors import ModelError
from spikefold.nn.ttfs_neurons import Spikes, Synapses, TTFSLayer, TTFSNeurons


class TTFSRouting(TTFSLayer):
    """Applies to spikes a module that has no weights and keeps values within their window.

    The greatest value is the earliest spike, and the mean value is the mean time, which the next
    layer's potential forms by summing. So neither needs neurons of its own.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, spikes: Spikes) -> Spikes:
        return Spikes(spikes.end - self.module(spikes.values), spikes.end)

    def to_relu(self, *, clip: bool) -> nn.Module:
        return copy.deepcopy(self.module)


class TTFSMaxPool2d(TTFSRouting):
    """Keeps the earliest spike. Takes the arguments of ``nn.MaxPool2d``."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(nn.MaxPool2d(*args, **kwargs))


class TTFSAvgPool2d(TTFSRouting):
    """Takes the arguments of ``nn.AvgPool2d``."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(nn.AvgPool2d(*args, **kwargs))


class TTFSFlatten(TTFSRouting):
    def __init__(self) -> None:
        super().__init__(nn.Flatten())


class Residual(nn.Module):
    """``fire(last(body(x)) + shortcut(x))``: a residual block of an ordinary network."""

    def __init__(
        self, body: nn.Sequential, last: Synapses, shortcut: nn.Module, fire: nn.Module
    ) -> None:
        super().__init__()
        self.body, self.last, self.shortcut, self.fire = body, last, shortcut, fire

    def forward(self, x: Tensor) -> Tensor:
        return self.fire(self.last(self.body(x)) + self.shortcut(x))


class TTFSResidual(TTFSLayer):
    """Layers in a row, of which the last also receives the block's own input spikes.

    The input spikes are replayed in the window before the last layer's. A block that changes the
    shape passes them through ``shortcut``, which is a Linear layer or a convolution.
    """

    def __init__(self, *layers: TTFSLayer, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        if not layers or not isinstance(last := layers[-1], TTFSNeurons):
            raise ModelError("a TTFSResidual must end in a layer of neurons, such as TTFSConv2d.")
        self.body, self.last = nn.Sequential(*layers[:-1]), last
        self.shortcut = shortcut or nn.Identity()

    def forward(self, spikes: Spikes) -> Spikes:
        return self.last(self.body(spikes), self.shortcut(spikes.values))

    def to_relu(self, *, clip: bool) -> nn.Module:
        fire, shortcut = self.last.activation(clip=clip), copy.deepcopy(self.shortcut)
        return Residual(relu_layers(self.body, clip=clip), self.last.affine(), shortcut, fire)


class TTFSReadout(TTFSLayer):
    """Neurons that never fire. Their potentials when the last window closes are the outputs.

    The bias is what a steady rate A adds over that window, so it stays put when the window grows.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.synapses = nn.Linear(inputs, outputs)

    def forward(self, spikes: Spikes) -> Tensor:
        return self.synapses(spikes.values)

    def to_relu(self, *, clip: bool) -> nn.Module:
        return copy.deepcopy(self.synapses)


def relu_layers(layers: nn.Sequential, *, clip: bool) -> nn.Sequential:
    """The layers as ordinary ones. Each layer of neurons becomes its weights and an activation."""
    row: list[nn.Module] = []
    for layer in layers:
        assert isinstance(layer, TTFSLayer)
        twin = layer.to_relu(clip=clip)
        row += twin if isinstance(twin, nn.Sequential) else [twin]
    return nn.Sequential(*row)
