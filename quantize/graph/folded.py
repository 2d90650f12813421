"""Float graphs for the folded core: a chain of dense layers, all on one delay-loop neuron."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.network.preprocessing import Floats
from spikefold.nn.folded import squash_input
from spikefold.nn.folded_neuron import NONLINEARITIES, Neuron
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer
from spikefold.quantize.graph.kernels import Reals
from spikefold.quantize.graph.neurons import Relu
from spikefold.quantize.rounding.grids import activation_range


@dataclass(frozen=True, eq=False)
class LoopNeuron:
    """The delay-loop neuron during one layer. The layer's potentials are its drives."""

    never_negative = False

    neuron: Neuron
    squash: bool = False
    """Whether the drives go through `squash_input` first."""
    continues: bool = False
    """Whether the neuron starts where the layer before left it, and not from rest."""

    @property
    def decay(self) -> float:
        """The share of the state that outlasts a slot."""
        neuron = self.neuron
        return 0.0 if neuron.solver == "limit" else math.exp(-neuron.alpha * neuron.theta)

    def added(self, drives: Reals) -> Reals:
        """What a slot with each of these drives adds to the state."""
        neuron = self.neuron
        forces = NONLINEARITIES[neuron.nonlinearity](self._squashed(drives)).numpy()
        return forces if neuron.solver == "limit" else forces * (1 - self.decay) / neuron.alpha

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        before = torch.from_numpy(inputs[0]) if self.continues else None
        return self.neuron.solve(self._squashed(potentials), before).numpy()

    def _squashed(self, drives: Reals) -> torch.Tensor:
        return squash_input(torch.from_numpy(drives)) if self.squash else torch.from_numpy(drives)


_RELU = LoopNeuron(Neuron(theta=1.0, alpha=1.0, nonlinearity="relu", solver="limit", substeps=1))


def fold_relu(graph: FloatGraph, x: Floats) -> FloatGraph:
    """A dense ReLU network as a folded one, whose neuron keeps nothing from slot to slot.

    All nodes share one table of the nonlinearity, so each is rescaled to the same range on ``x``.
    """
    sources = [INPUT, *(layer.name for layer in graph.layers)]
    in_a_row = [layer.inputs for layer in graph.layers] == [(name,) for name in sources[:-1]]
    rectified = all(isinstance(layer.neuron, Relu) for layer in graph.layers[:-1])
    if not (in_a_row and rectified and all(layer.dense for layer in graph.layers)):
        raise ModelError("the folded core runs a plain chain of dense layers. Use --core ttfs.")
    if any(layer.ceilings is not None for layer in graph.layers):
        raise ModelError("the folded core runs a ReLU with no upper bound. Use --core ttfs.")
    values, layers = graph.evaluate(x), []
    matrix, biases = graph.layers[0].matrix, graph.layers[0].biases.ravel()
    for layer, reader in pairwise(graph.layers):
        (source,) = layer.inputs
        drives = layer.potentials(values[source])
        low, width = activation_range(drives, np.linalg.norm(reader.matrix, axis=0))
        matrix, biases = matrix / width[:, None], (biases - low) / width
        layers.append(FloatLayer.of_matrix(layer.name, source, matrix, biases, _RELU))
        # The reader undoes the rescaling.
        matrix, biases = reader.matrix * width, reader.potentials(low)
    last = FloatLayer.of_matrix(sources[-1], sources[-2], matrix, biases)
    return replace(graph, layers=(*layers, last))
