"""Dense layers from plain matrices, for networks that are written by hand."""

import numpy as np
from numpy.typing import ArrayLike

from spikefold.network.conv import Branch
from spikefold.network.errors import ModelError
from spikefold.network.layer import Layer
from spikefold.network.neurons import Integrator, Neuron, Ramp


def dense_layer(
    *,
    name: str,
    inputs: tuple[str, ...],
    weight_bits: int,
    weights: ArrayLike,
    biases: ArrayLike,
    neuron: Neuron,
) -> Layer:
    """Make a dense layer with any kind of neuron. ``weights`` has one row for each neuron."""
    matrix = np.asarray(weights)
    if matrix.ndim != 2 or np.ndim(biases) != 1 or len(inputs) != 1:
        raise ModelError(
            f"layer {name!r} needs exactly one input, its weights as a 2-dimensional array, and "
            "its biases as a 1-dimensional one."
        )
    return Layer(
        name=name,
        inputs=inputs,
        weight_bits=weight_bits,
        biases=np.asarray(biases),
        branches=(Branch.from_matrix(matrix),),
        neuron=neuron,
    )


def Dense(
    *,
    name: str,
    inputs: tuple[str, ...],
    weight_bits: int,
    weights: ArrayLike,
    biases: ArrayLike,
    slopes: ArrayLike,
    window: int,
) -> Layer:
    """Make a dense layer of time-to-first-spike neurons."""
    neuron = Ramp(slopes=np.asarray(slopes), window=window)
    return dense_layer(
        name=name,
        inputs=inputs,
        weight_bits=weight_bits,
        weights=weights,
        biases=biases,
        neuron=neuron,
    )


def Readout(
    *, name: str, inputs: tuple[str, ...], weight_bits: int, weights: ArrayLike, biases: ArrayLike
) -> Layer:
    """Make a dense layer that never fires. Each result is a neuron's potential plus its bias."""
    return dense_layer(
        name=name,
        inputs=inputs,
        weight_bits=weight_bits,
        weights=weights,
        biases=biases,
        neuron=Integrator(),
    )
