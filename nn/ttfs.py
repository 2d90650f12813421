"""A time-to-first-spike network that trains in torch, and its exact map to and from ReLU."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from spikefold.network.errors import DataError, ModelError, OptionError
from spikefold.nn.ttfs_layers import Residual, TTFSReadout, TTFSResidual, TTFSRouting, relu_layers
from spikefold.nn.ttfs_neurons import Clip, Slope, Spikes, Synapses, TTFSLayer, TTFSNeurons

_ROUTING = (
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d),
    *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.Flatten, nn.Identity),
)
_MOST_JACOBIAN_VALUES = 1 << 26


class TTFSNet(nn.Module):
    """TTFS layers in a row, ending in a :class:`TTFSReadout`. It takes inputs from 0 to 1.

    The first samples that it sees size its windows, at ``1 + zeta`` times each layer's largest
    value. In training, a window then grows to ``gamma`` times the largest value of each batch.
    """

    sized: Tensor

    def __init__(self, *layers: TTFSLayer, zeta: float = 0.5, gamma: float = 10.0) -> None:
        super().__init__()
        spiking = all(isinstance(x, TTFSLayer) and type(x) is not TTFSReadout for x in layers[:-1])
        if not (layers and spiking and isinstance(layers[-1], TTFSReadout)):
            raise ModelError(
                "a TTFSNet takes TTFS layers, with one TTFSReadout at the end. "
                "TTFSNet.from_relu takes an ordinary nn.Sequential."
            )
        if not (zeta >= 0 and gamma >= 0):
            raise OptionError(f"zeta and gamma must be at least 0, not {zeta} and {gamma}.")
        self.layers, self.zeta, self.gamma = nn.Sequential(*layers), zeta, gamma
        self.register_buffer("sized", torch.tensor(False))

    @classmethod
    def from_relu(
        cls, model: nn.Sequential, *, slope: Slope = 1.0, zeta: float = 0.5, gamma: float = 10.0
    ) -> "TTFSNet":
        """The network that computes what ``model`` does, with this slope in every layer.

        Windows come from the model's clips, if it has them throughout.
        """
        modules = list(_flattened(model))
        if not modules or not isinstance(last := modules.pop(), nn.Linear):
            raise ModelError("from_relu takes an nn.Sequential that ends in a Linear layer.")
        readout = TTFSReadout(last.in_features, last.out_features)
        readout.synapses = copy.deepcopy(last)
        net = cls(*_spiking(modules, slope), readout, zeta=zeta, gamma=gamma)
        net.sized.fill_(not any(isinstance(module, nn.ReLU) for module in model.modules()))
        return net

    def to_relu(self, *, clip: bool = True) -> nn.Sequential:
        """The same function as an ordinary network, whose activations stop at the windows.

        Without ``clip`` they are plain ReLUs, which differ only for a spike before its window.
        """
        return relu_layers(self.layers, clip=clip and bool(self.sized)).train(self.training)

    @property
    def neurons(self) -> list[TTFSNeurons]:
        """Each layer of spiking neurons, in the order in which they fire."""
        return [module for module in self.modules() if isinstance(module, TTFSNeurons)]

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> None:
        """Size the windows anew for these samples."""
        spikes = self.encode(x)
        try:
            for layer in self.neurons:
                layer.sizing = self.zeta
            self.layers(spikes)
        finally:
            for layer in self.neurons:
                layer.sizing = None
        self.sized.fill_(True)

    def encode(self, x: Tensor) -> Spikes:
        """An input of 1 fires as the first window opens, and one of 0 stays silent."""
        if x.numel() and not (x.min() >= 0 and x.max() <= 1):
            raise DataError(
                f"a TTFSNet takes inputs from 0 to 1, and these run from {x.min():.4g} to "
                f"{x.max():.4g}. Rescale them."
            )
        return Spikes(1 - x, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.sized:
            self.calibrate(x)
        outputs = self.layers(self.encode(x))
        if self.training:
            for layer in self.neurons:
                # A spike that was due before its window opened counts as one at the opening.
                earliest = torch.minimum(layer.largest, layer.window)
                layer.window.clamp_(min=self.gamma * earliest)
        return outputs

    def trace(self, x: Tensor) -> list[Spikes]:
        """The input's spikes, and those after each layer but the readout."""
        if not self.sized:
            self.calibrate(x)
        spikes = [self.encode(x)]
        for layer in list(self.layers)[:-1]:
            spikes.append(layer(spikes[-1]))
        return spikes

    def jacobian_spectra(self, sample: Tensor, *, eigenvalues: bool = False) -> list[Tensor]:
        """Return the singular values of ∂t(n)/∂t(n−1) for each layer or block with neurons.

        That is diag(fired / B)·W for this one sample. Gradients keep their size with depth if the
        values' mean square is near 1. Layers that keep their size can give ``eigenvalues`` instead.
        """
        spectra = []
        with torch.no_grad():
            trace = self.trace(sample.unsqueeze(0))
        for layer, before, after in zip(self.layers, trace, trace[1:], strict=False):
            if isinstance(layer, TTFSRouting):
                continue
            shape = after.times.numel(), before.times.numel()
            if shape[0] * shape[1] > _MOST_JACOBIAN_VALUES or (
                eigenvalues and shape[0] != shape[1]
            ):
                raise OptionError(
                    f"a layer's Jacobian is {shape[0]:,} × {shape[1]:,}. It may hold up to "
                    f"{_MOST_JACOBIAN_VALUES:,} values, and only a square one has eigenvalues."
                )
            matrix = _jacobian(layer, before).reshape(shape)
            spectra.append((torch.linalg.eigvals if eigenvalues else torch.linalg.svdvals)(matrix))
        return spectra


def in_relu_form(module: nn.Module) -> nn.Module:
    """Replace each :class:`TTFSNet` in ``module`` with its ReLU network, in place."""
    if isinstance(module, TTFSNet):
        return module.to_relu()
    for name, child in module.named_children():
        if (mapped := in_relu_form(child)) is not child:
            module.add_module(name, mapped)
    return module


def _jacobian(layer: nn.Module, spikes: Spikes) -> Tensor:
    return torch.autograd.functional.jacobian(
        lambda times: layer(Spikes(times, spikes.end)).times, spikes.times
    )


def _flattened(model: nn.Module) -> Iterator[nn.Module]:
    if isinstance(model, nn.Sequential):
        for module in model:
            yield from _flattened(module)
    else:
        yield model


def _spiking(modules: list[nn.Module], slope: Slope) -> Iterator[TTFSLayer]:
    remaining = iter(modules)
    for module in remaining:
        if isinstance(module, _ROUTING):
            yield TTFSRouting(copy.deepcopy(module))
        elif isinstance(module, Residual):
            body = _spiking(list(module.body), slope)
            last = _neurons(module.last, module.fire, slope)
            yield TTFSResidual(*body, last, shortcut=copy.deepcopy(module.shortcut))
        else:
            yield _neurons(module, next(remaining, None), slope)


def _neurons(layer: nn.Module, activation: nn.Module | None, slope: Slope) -> TTFSNeurons:
    if not (isinstance(layer, Synapses) and isinstance(activation, nn.ReLU | Clip)):
        raise ModelError(
            f"from_relu met {type(layer).__name__} and then {type(activation).__name__}. It takes "
            "Linear layers and convolutions, each with a ReLU straight after it, and pools. "
            "Fuse any batch norm first, or pass the model to convert, which takes it as it is."
        )
    neurons = TTFSNeurons.matching(layer, slope)
    if isinstance(activation, Clip):
        neurons.window.fill_(activation.ceiling)
    return neurons
