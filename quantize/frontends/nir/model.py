"""A feed-forward NIR graph as a torch module that runs one step, to be traced like any other."""

import math
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from typing import Any

import h5py
import nir
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikefold.network.encoding import same_layout
from spikefold.network.errors import ModelError, summarise
from spikefold.quantize.frontends.nir.neurons import READERS
from spikefold.quantize.frontends.torch.neurons import DescribedNeurons
from spikefold.quantize.graph.limits import check_model_weights
from spikefold.quantize.graph.refusals import refusal


def _tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values, np.float64))


def _sizes(values: Any) -> Any:
    return values if isinstance(values, str) else np.asarray(values).astype(int).tolist()


def _affine(node: Any, x: Tensor) -> Tensor:
    weights = _tensor(node.weight)
    flat = math.prod(x.shape[1:]) == weights.shape[-1]
    return (x.flatten(1) if flat else x) @ weights.T + _tensor(getattr(node, "bias", 0))


def _conv(node: Any, x: Tensor) -> Tensor:
    weights = _tensor(node.weight)
    options = map(_sizes, (node.stride, node.padding, node.dilation, node.groups))
    convolve: Callable[..., Tensor] = functional.conv1d if weights.ndim == 3 else functional.conv2d
    return convolve(x, weights, None if node.bias is None else _tensor(node.bias), *options)


def _pool(node: Any, x: Tensor) -> Tensor:
    kernel, stride, padding = map(_sizes, (node.kernel_size, node.stride, node.padding))
    divisor = 1 if isinstance(node, nir.SumPool2d) else None
    return functional.avg_pool2d(x, kernel, stride, padding, divisor_override=divisor)


def _flatten(node: Any, x: Tensor) -> Tensor:
    # NIR does not count the axis of the samples.
    first, last = (int(axis if axis < 0 else axis + 1) for axis in (node.start_dim, node.end_dim))
    return x.flatten(first, last)


_STATELESS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    **dict.fromkeys(("Input", "Output"), lambda _, x: x),
    **dict.fromkeys(("Affine", "Linear"), _affine),
    **dict.fromkeys(("Conv1d", "Conv2d"), _conv),
    **dict.fromkeys(("SumPool2d", "AvgPool2d"), _pool),
    "Scale": lambda node, x: x * _tensor(node.scale),
    "Flatten": _flatten,
}


class NirNode(nn.Module):
    """A node that keeps no state."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return _STATELESS[type(self.node).__name__](self.node, x)


class NirModel(nn.Module):
    """One step of a NIR graph. A node's input is the sum over its incoming edges."""

    def __init__(self, source: Any, dt: float) -> None:
        super().__init__()
        graph = _read(source) if isinstance(source, str | PathLike) else source
        nodes, edges = _flattened(graph, "")
        inputs, self._outputs = _named(graph, nir.Input), sorted(_named(graph, nir.Output))
        if len(inputs) != 1 or not self._outputs:
            raise ModelError("a NIR graph needs exactly one Input node, and an Output node.")
        (self._input,) = inputs
        self._frame = tuple(_sizes(nodes[self._input].input_type["input"]))
        self._sources = {name: [a for a, b in edges if b == name] for name in nodes}
        problems = [
            f"node {name!r} ({type(node).__name__}) is not supported"
            for name, node in nodes.items()
            if type(node).__name__ not in (*READERS, *_STATELESS)
        ]
        problems += [
            f"an edge names {name!r}, which is no node"
            for edge in edges
            for name in edge
            if name not in nodes
        ]
        problems += [
            f"node {name!r} has no incoming edge"
            for name, sources in self._sources.items()
            if not sources and name != self._input
        ]
        try:
            order = list(TopologicalSorter(self._sources).static_order())
        except CycleError as cycle:
            problems.append(f"the nodes {' → '.join(map(repr, cycle.args[1]))} are recurrent")
        if problems:
            raise refusal(problems, stepped=True)
        for name in order:
            node = nodes[name]
            read = READERS.get(type(node).__name__)
            # add_module() would refuse a name that has a dot, or that an attribute has.
            self._modules[name] = DescribedNeurons(read(node, dt)) if read else NirNode(node)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if not same_layout(x.shape[1:], self._frame):
            raise ValueError(f"the NIR graph takes frames shaped {self._frame}")
        values = {self._input: x.reshape(len(x), *self._frame)}
        for name, module in self.named_children():
            if name != self._input:
                first, *others = (values[source] for source in self._sources[name])
                values[name] = module(sum(others, first))
        return {name: values[name] for name in self._outputs}


def _read(path: str | PathLike[str]) -> Any:
    sizes: list[int] = []
    try:
        with h5py.File(path, "r") as file:  # A small file can unpack to any size.
            file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0) or 0))
        check_model_weights(sum(sizes))
        graph = nir.read(path, type_check=False)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{path} cannot be read as a NIR file: {summarise(error)} Export it again."
        ) from error
    if not isinstance(graph, nir.NIRGraph):
        raise ModelError(f"{path} holds a lone {type(graph).__name__} node. Export a whole graph.")
    return graph


def _named(graph: Any, kind: type) -> list[str]:
    return [name for name, node in graph.nodes.items() if isinstance(node, kind)]


def _flattened(graph: Any, prefix: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The nodes and edges of a graph and of the graphs inside it, with dotted names."""
    nodes: dict[str, Any] = {}
    edges: list[tuple[str, str]] = []
    for name, node in graph.nodes.items():
        if isinstance(node, nir.NIRGraph):
            inner_nodes, inner_edges = _flattened(node, f"{prefix}{name}.")
            nodes |= inner_nodes
            edges += inner_edges
        else:
            nodes[prefix + name] = node

    def port(name: str, kind: type) -> str:
        """An edge to or from an inner graph ends at that graph's Input or Output node."""
        inner = graph.nodes.get(name)
        ports = _named(inner, kind) if isinstance(inner, nir.NIRGraph) else []
        return prefix + (f"{name}.{ports[0]}" if len(ports) == 1 else name)

    return nodes, edges + [(port(a, nir.Output), port(b, nir.Input)) for a, b in graph.edges]
