"""Reading a FoldedNet. It describes itself, so it is not traced."""

import numpy as np
from torch import nn

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.network.preprocessing import Floats
from spikefold.nn.folded import FoldedNet
from spikefold.quantize.frontends.probing import CHECKED_SAMPLES, differs_by
from spikefold.quantize.frontends.torch.model import TorchModel
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer
from spikefold.quantize.graph.folded import LoopNeuron


def folded_part(model: object) -> FoldedNet | None:
    """The model if it is a FoldedNet, or the FoldedNet that it wraps."""
    parts = model.modules() if isinstance(model, nn.Module) else ()
    return next((part for part in parts if isinstance(part, FoldedNet)), None)


def folded_graph(model: TorchModel, x: Floats) -> FloatGraph:
    """The graph of the model's FoldedNet, checked against the whole model's outputs on ``x``."""
    net = folded_part(model.module)
    assert net is not None
    parts = net.describe()
    if parts.neuron.solver not in ("coupled", "limit"):
        raise ModelError(
            f"the model's solver is {parts.neuron.solver!r}, and the folded core runs the coupled "
            'map. Set model.solver = "coupled", fine-tune it for an epoch, and convert that.'
        )
    affines = [parts.input, *parts.hidden, parts.output]
    names = [*(f"layer{depth}" for depth in range(1, len(affines))), "output"]
    later = [LoopNeuron(parts.neuron, continues=True)] * len(parts.hidden)
    neurons = [LoopNeuron(parts.neuron, squash=parts.squash), *later, None]
    layers = []
    for name, source, affine, neuron in zip(names, [INPUT, *names], affines, neurons, strict=False):
        if not (np.isfinite(affine.weight).all() and np.isfinite(affine.bias).all()):
            raise ModelError(f"layer {name!r} has NaN or infinite weights. Train the model again.")
        layers.append(FloatLayer.of_matrix(name, source, affine.weight, affine.bias, neuron))
    outputs, inputs = len(parts.output.bias), parts.input.weight.shape[1]
    graph = FloatGraph(
        input_shape=model.shape,
        layers=tuple(layers),
        output_shape=(outputs,),
        function="unit_clip" if parts.clip_outputs else "identity",
    )
    same_sizes = x[0].size == inputs and model.run(x[:1]).size == outputs
    if not same_sizes or differs_by(graph, model, x[:CHECKED_SAMPLES]):
        raise ModelError(
            "the model does more than flatten its samples and run its FoldedNet. Pass the "
            "FoldedNet itself, and describe any scaling of its inputs with --scale, --mean, --std."
        )
    return graph
