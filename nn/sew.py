"""Spike-element-wise residual networks (Fang et al. 2021).

Blocks take and give ``[steps, samples, channels, rows, columns]``.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from spikefold.network.errors import OptionError
from spikefold.nn.neurons import IF

MakeNeurons = Callable[[], IF]

FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": lambda residual, shortcut: residual + shortcut,
    "and": lambda residual, shortcut: residual * shortcut,
    "iand": lambda residual, shortcut: (1 - residual) * shortcut,
}


class EachStep(nn.Sequential):
    """Layers with no state, applied to every step of ``[steps, samples, ...]``."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def _conv_and_norm(inputs: int, channels: int, kernel: int, stride: int = 1) -> EachStep:
    convolution = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2, bias=False)
    return EachStep(convolution, nn.BatchNorm2d(channels))


class _Block(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int, neuron: MakeNeurons) -> None:
        super().__init__()
        self.conv1, self.neurons1 = _conv_and_norm(inputs, channels, 3, stride), neuron()
        self.conv2, self.neurons2 = _conv_and_norm(channels, channels, 3), neuron()
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != channels:
            self.shortcut.append(_conv_and_norm(inputs, channels, 1, stride))
        nn.init.zeros_(self.conv2[1].get_parameter("weight"))

    def currents(self, spikes: Tensor) -> Tensor:
        return self.conv2(self.neurons1(self.conv1(spikes)))


class PlainBlock(_Block):
    """The baseline block, which adds its shortcut before its last neurons, and not after them."""

    def __init__(
        self, inputs: int, channels: int, *, stride: int = 1, neuron: MakeNeurons = IF
    ) -> None:
        super().__init__(inputs, channels, stride, neuron)

    def forward(self, spikes: Tensor) -> Tensor:
        return self.neurons2(self.currents(spikes) + self.shortcut(spikes))


class SEWBlock(_Block):
    """Joins the residual branch's spikes to the input spikes, by ``add``, ``and`` or ``iand``.

    A fresh block is the identity. One that changes the shape has a spiking 1×1 shortcut.
    """

    def __init__(
        self,
        inputs: int,
        channels: int,
        *,
        stride: int = 1,
        function: str = "add",
        neuron: MakeNeurons = IF,
    ) -> None:
        super().__init__(inputs, channels, stride, neuron)
        if function not in FUNCTIONS:
            raise OptionError(f"the function must be add, and or iand, not {function!r}.")
        self.function = function
        if self.shortcut:
            self.shortcut.append(neuron())
        if function == "and":
            # AND is the identity if the residual always fires. The bias only just reaches the
            # threshold, since the surrogate gradient is greatest there.
            with torch.no_grad():
                _, gain = self.neurons2.coefficients()
                enough = 1.001 * (self.neurons2.threshold - self.neurons2.rest) / float(gain)
                self.conv2[1].get_parameter("bias").fill_(enough)

    def forward(self, spikes: Tensor) -> Tensor:
        return FUNCTIONS[self.function](self.neurons2(self.currents(spikes)), self.shortcut(spikes))


class SEWResNet(nn.Module):
    """A spiking 3×3 stem, stages of blocks, and a linear readout of the mean over time and space.

    It takes images, ``[samples, inputs, rows, columns]``, and shows each for ``steps`` steps; or
    frames, with the steps as one more axis in front.

    Args:
        widths: Each stage's channels. The stem has the first stage's. Later stages halve the maps.
        blocks: The blocks in each stage. The first may have none.
        function: ``add``, ``and`` or ``iand``; or ``plain``, for the baseline's blocks.
        neuron: Makes each layer of neurons.
        stride: The stride of the stem's convolution.
    """

    def __init__(
        self,
        inputs: int,
        classes: int,
        *,
        widths: Sequence[int] = (16, 32, 64),
        blocks: Sequence[int] = (1, 1, 1),
        steps: int = 4,
        function: str = "add",
        neuron: MakeNeurons = IF,
        stride: int = 2,
    ) -> None:
        super().__init__()
        if not 0 < len(widths) == len(blocks) or blocks[0] < 0 or min((steps, *blocks[1:])) < 1:
            raise OptionError(
                "a SEWResNet needs at least one step, a width and a count of blocks for each "
                "stage, and a block in every stage after the first."
            )
        self.steps = steps
        self.stem, self.neurons = _conv_and_norm(inputs, widths[0], 3, stride), neuron()
        self.blocks, channels = nn.Sequential(), widths[0]
        for stage, (width, count) in enumerate(zip(widths, blocks, strict=True)):
            for index in range(count):
                halving = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(
                    PlainBlock(channels, width, stride=halving, neuron=neuron)
                    if function == "plain"
                    else SEWBlock(channels, width, stride=halving, function=function, neuron=neuron)
                )
                channels = width
        self.readout = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 4:  # Still images give the same currents at every step.
            currents = self.stem(x[None]).expand(self.steps, -1, -1, -1, -1)
        else:
            currents = self.stem(x)
        return self.readout(self.blocks(self.neurons(currents)).mean(dim=(0, 3, 4)))
