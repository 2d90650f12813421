"""What every front end hands to conversion."""

from collections.abc import Callable
from dataclasses import dataclass

from spikefold.network.errors import DataError
from spikefold.network.preprocessing import Floats, InputGrid
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.graph.float_graph import FloatGraph


@dataclass(frozen=True)
class Source:
    """A model that is ready to run on the user's samples."""

    shape: tuple[int, ...]
    """The shape in which the model takes one sample."""
    result: ResultChoice
    float_graph: Callable[[Floats], FloatGraph]
    """Builds the graph, and checks it against the model's own outputs on the given samples."""
    input_grid: InputGrid | None = None
    """The grid to which a quantized model rounds its input, which shows the input's range."""
    takes_integers: bool = False
    """Whether the model's own runtime is given the integers of that grid, and not real values."""


@dataclass(frozen=True)
class FrontEnd:
    """One model, opened by the front end that reads its kind."""

    source: Callable[[tuple[int, ...]], Source]
    """Prepares the model for data of the given shape, whose first axis counts the samples."""
    core: str = "ttfs"
    special_kind: str | None = None
    """What the model is, such as "a FoldedNet", if that rules out every other core."""
    check_shape: Callable[[tuple[int, ...]], object] | None = None
    """Refuses data of a wrong shape, where that can be done faster than ``source`` does it."""
    untrained: bool = False
    """Whether the model has plainly seen no data, as when a design is sized before training."""

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Whether the model runs on a sample that is stored as ``shape``."""
        try:
            (self.check_shape or self.source)((0, *shape))
        except DataError:
            return False
        return True
