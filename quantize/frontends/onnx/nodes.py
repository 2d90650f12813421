"""An ONNX graph's nodes in running order, with their attributes and names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from spikefold.network.errors import ModelError

_TORCH_WEIGHT = re.compile(r"([\w.]+)\.weight(_\w+)?")  # A quantizing tool adds a suffix.


def damaged(problem: str) -> ModelError:
    return ModelError(f"the ONNX model is damaged: {problem}. Copy or export it again.")


def widened(value: Any) -> Any:
    """A value of any floating-point type as float64. Other values are left as they are."""
    is_float = isinstance(value, np.ndarray | np.generic) and "float" in value.dtype.name
    return np.asarray(value, np.float64) if is_float else value


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    values = {}
    for tensor in graph.initializer:
        try:
            with np.errstate(invalid="ignore"):
                values[tensor.name] = widened(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(f"the tensor {tensor.name!r} does not hold what it should") from error
    return values


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto
    place: int
    """The node's number in its graph, from 0, as viewers show it."""
    opsets: Mapping[str, int]
    origin: "Node | None" = None
    """The model's own node, if this one only does a part of its work."""

    def standing_for(self, kind: str, inputs: int, attributes: dict[str, Any]) -> "Node":
        """Make a standard node that does a part of this node's work, under its name."""
        proto = helper.make_node(kind, [f"x{i}" for i in range(inputs)], ["y"], **attributes)
        return Node(proto, self.place, self.opsets, self)

    @property
    def domain(self) -> str:
        return plain_domain(self.proto.domain)

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.proto.op_type}" if self.domain else self.proto.op_type

    @property
    def opset(self) -> int:
        return self.opsets.get(self.domain, 1)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The attributes that are set, with any text decoded."""
        values = {a.name: helper.get_attribute_value(a) for a in self.proto.attribute}
        return {k: v.decode() if isinstance(v, bytes) else v for k, v in values.items()}

    @property
    def reads(self) -> list[str]:
        """The names of its inputs, and of whatever its subgraphs take from outside."""
        return list(_reads(self.proto))

    @property
    def layer(self) -> str:
        """The layer's name in the framework, as far as the exporter has kept it."""
        if self.origin:
            return self.origin.layer
        for name in self.proto.input:
            if weight := _TORCH_WEIGHT.fullmatch(name):
                return weight[1]
        # As in "/layer1/layer1.0/conv1/Conv" from torch, or "model/dense/MatMul" from Keras.
        scopes = [re.sub(r"[^\w.]+", "_", part) for part in self.proto.name.split("/") if part]
        scopes = scopes[:-1] or scopes
        kept = [a for a, b in zip(scopes, [*scopes[1:], ""], strict=False) if f"{a}." not in b]
        return ".".join(kept)[-100:] or f"{self.proto.op_type.lower()}{self.place}"

    def __str__(self) -> str:
        if self.origin:
            return str(self.origin)
        if self.proto.name:
            return f"{self.kind} in node {self.proto.name!r}"
        return f"{self.kind} in node {self.place}, which gives {self.proto.output[0]!r},"


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def ordered(graph: onnx.GraphProto, outputs: list[str], opsets: Mapping[str, int]) -> list[Node]:
    """The nodes that ``outputs`` depend on, each after the nodes that it reads."""
    nodes = [Node(proto, place, opsets) for place, proto in enumerate(graph.node)]
    makers = {name: node for node in nodes for name in node.proto.output if name}
    sources: dict[Node, list[Node]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (node := pending.pop()) not in sources:
            sources[node] = [makers[name] for name in node.reads if name in makers]
            pending += sources[node]
    if all(source.place < node.place for node in sources for source in sources[node]):
        return [node for node in nodes if node in sources]
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise damaged(f"{error.args[1][0]} depends on itself") from error


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, proto.input)
    for graph in (a.g for a in proto.attribute if a.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for node in graph.node for name in node.output)
        inner = [name for node in graph.node for name in _reads(node)]
        yield from (name for name in (*inner, *(o.name for o in graph.output)) if name not in own)
