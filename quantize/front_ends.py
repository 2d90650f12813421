"""Choosing a model's front end. That is asked here once, and every later stage is the same.

onnx and nir are slow to import, so each is imported only for its own models.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from torch import nn

from spikefold.network.encoding import Floats
from spikefold.network.errors import DataError, OptionError
from spikefold.quantize.float_graph import FloatGraph
from spikefold.quantize.folded_graph import fold_relu, folded_part, import_folded
from spikefold.quantize.multistep.timing import Timing, is_spiking
from spikefold.quantize.multistep.tracing import import_stepped
from spikefold.quantize.results import ResultChoice
from spikefold.quantize.torch.importing import import_torch
from spikefold.quantize.torch.model import TorchModel

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "nn.Module | ModelProto | str | PathLike[str]"

CORES = ("ttfs", "folded")


@dataclass(frozen=True)
class Source:
    """A model that is ready to run on the user's samples."""

    shape: tuple[int, ...]
    """The shape in which the model takes one sample."""
    result: ResultChoice
    float_graph: Callable[[Floats], FloatGraph]
    """Builds the graph, and checks it against the model's own outputs on the given samples."""


@dataclass(frozen=True)
class FrontEnd:
    """The way in for one model."""

    core: str
    source: Callable[[tuple[int, ...]], Source]
    """Prepares the model for data of the given shape, whose first axis counts the samples."""

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Whether the model runs on a sample that is stored as ``shape``."""
        try:
            self.source((0, *shape))
        except DataError:
            return False
        return True


def choose_front_end(model: Any, core: str | None, timing: Timing, output: int | None) -> FrontEnd:
    """The front end for ``model``. Options that do not suit the model are refused."""
    if core not in (None, *CORES):
        raise OptionError(f"the core must be {' or '.join(CORES)}, not {core!r}.")
    if output is not None and not (isinstance(output, Integral) and output >= 0):
        raise OptionError(f"--output is a result's number, counted from 0, and not {output!r}.")
    timing.check(model)
    if is_spiking(model):
        if core == "folded":
            raise OptionError("a spiking model runs only on the TTFS core. Leave out --core.")
        return FrontEnd("ttfs", partial(_spiking, model, timing, output))
    if folded_part(model) is not None:
        if core == "ttfs":
            raise OptionError("a FoldedNet runs only on the folded core. Leave out --core.")
        core = "folded"
    is_onnx = isinstance(model, str | PathLike) or type(model).__name__ == "ModelProto"
    return FrontEnd(core or "ttfs", partial(_onnx if is_onnx else _torch, model, core, output))


def _spiking(model: Any, timing: Timing, output: int | None, shape: tuple[int, ...]) -> Source:
    stepped = timing.stepped(model, shape, output)
    return Source(stepped.shape, stepped.result, partial(import_stepped, stepped))


def _torch(model: Any, core: str | None, output: int | None, shape: tuple[int, ...]) -> Source:
    module = TorchModel.taking(model, shape[1:], output)

    def float_graph(x: Floats) -> FloatGraph:
        graph = import_folded(module, x) if core == "folded" else import_torch(module, x)
        module.check_batch_free(x)
        return graph

    return Source(module.shape, module.result, float_graph)


def _onnx(model: Any, core: str | None, output: int | None, shape: tuple[int, ...]) -> Source:
    from spikefold.quantize.onnx.importing import check_import, import_onnx
    from spikefold.quantize.onnx.model import OnnxModel

    feed, graph = import_onnx(OnnxModel.of(model, output), shape[1:])

    def float_graph(x: Floats) -> FloatGraph:
        check_import(feed, graph, x)
        return fold_relu(graph, x) if core == "folded" else graph

    return Source(feed.shape, feed.model.result, float_graph)
