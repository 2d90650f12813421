"""How a neuron's membrane moves from one time step to the next.

The step is written once, for NumPy arrays and torch tensors alike. The float graph, the NIR reader,
the layers of ``spikefold.nn`` and the fine-tuning twin all run it, each with its own `Arithmetic`.
Only the golden model and the RTL have steps of their own, so that they can be checked against it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

Values = Any
"""An array, a tensor or a plain number."""


class Arithmetic:
    """Plain floating point. Training and fixed point each replace some of these operations."""

    def fire(self, membrane: Values, threshold: Values, strict: bool) -> Values:
        return membrane > threshold if strict else membrane >= threshold

    def detach(self, spikes: Values) -> Values:
        """The spikes as a reset sees them. In training, no gradient passes through a reset."""
        return spikes

    def leak(self, membrane: Values, decay: Values) -> Values:
        return membrane * decay

    def saturate(self, membrane: Values) -> Values:
        return membrane


@dataclass(frozen=True, eq=False, kw_only=True)
class Lif:
    """Leaky integrate-and-fire neurons: H = decay·U + X, where U is the last H after its reset.

    The membrane starts at 0. Each parameter must broadcast against one step's currents X.
    """

    parameters: ClassVar[tuple[str, ...]] = ("decay", "threshold")
    """The fields that may differ from neuron to neuron."""

    decay: Values
    threshold: Values | None = None
    """With no threshold the neurons never fire, and their result is the membrane H."""
    reset: str = "none"
    """What a spike does to the membrane. ``hard`` sets it to 0, ``soft`` subtracts the threshold,
    and ``late`` subtracts the threshold after the leak."""
    strict: bool = False
    """Whether H must pass the threshold to fire. Otherwise it is enough to reach it."""

    @property
    def fires(self) -> bool:
        return self.threshold is not None

    def map_parameters(self, change: Callable[[str, Values], Values]) -> Self:
        """A copy in which each parameter that is set has become ``change(name, values)``."""
        given = {name: getattr(self, name) for name in self.parameters}
        return replace(self, **{n: change(n, v) for n, v in given.items() if v is not None})

    def run(self, currents: Iterable[Values], arithmetic: Arithmetic) -> Iterator[Values]:
        """The neurons' result for each step's currents in turn."""
        state = None
        for current in currents:
            result, state = self.step(current, state, arithmetic)
            yield result

    def step(self, current: Values, state: Any, arithmetic: Arithmetic) -> tuple[Values, Any]:
        """One step's result, and the state for the next step. A state of None is rest."""
        membrane = current if state is None else self._kept(state, arithmetic) + current
        membrane = arithmetic.saturate(membrane)
        if not self.fires:
            return membrane, (membrane, None)
        spikes = arithmetic.fire(membrane, self.threshold, self.strict)
        return spikes, (membrane, arithmetic.detach(spikes))

    def _kept(self, state: tuple[Values, Values], arithmetic: Arithmetic) -> Values:
        """What is left of the last step's membrane after the reset and the leak."""
        membrane, spikes = state
        if spikes is None or self.reset == "none":
            return arithmetic.leak(membrane, self.decay)
        drop = spikes * (membrane if self.reset == "hard" else self.threshold)
        if self.reset == "late":
            return arithmetic.leak(membrane, self.decay) - drop
        return arithmetic.leak(membrane - drop, self.decay)
