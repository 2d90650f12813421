"""How a front end says that a model cannot be represented."""

from collections.abc import Iterable

from spikefold.network.errors import ModelError

MIXES_SAMPLES = "treats the samples of a batch unequally, or mixes them"
MULTIPLIES_BRANCHES = "multiplies two branches of the network, which is not supported"

_SUPPORTED = (
    "Supported: Linear layers, 1-D and 2-D convolution and pooling, ReLU, batch norm, dropout, "
    "adding, joining, padding, reshaping, arithmetic with constants, and one final softmax, "
    "log_softmax, sigmoid or tanh."
)
_SUPPORTED_WITH_STEPS = (
    "Supported: IF, LIF and PLIF neurons, and a leaky integrator as the last layer; between them, "
    "Linear layers, convolution, pooling, batch norm, sums, and products of spikes; and a mean or "
    "a sum over the steps."
)


class Unsupported(Exception):
    """Refuses one operation. The message continues a sentence that names the operation.

    The builder notes the refusal and goes on, so that one error can list every problem.
    """

    def said_of(self, what: str) -> str:
        return f"{what} {str(self) or 'is not supported'}"


class AlreadyRefused(Unsupported):
    """Skips an operation whose input was refused. The cause has been noted before."""


def refusal(problems: Iterable[str], *, stepped: bool) -> ModelError:
    """One error for all of a model's problems. ``stepped`` says whether it has time steps."""
    supported = _SUPPORTED_WITH_STEPS if stepped else _SUPPORTED
    listed = "".join(f"\n  - {problem}" for problem in dict.fromkeys(problems))
    return ModelError(f"the model cannot be converted:{listed}\n{supported}")
