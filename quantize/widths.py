"""The bit widths that the user asks for, and the search for the cheapest good enough widths."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spikefold.network.errors import OptionError
from spikefold.network.widths import TIME_BITS, WEIGHT_BITS


class Widths(NamedTuple):
    weight_bits: int
    time_bits: int

    def __str__(self) -> str:
        return f"{self.weight_bits}-bit weights and {self.time_bits}-bit times"


EachLayer = int | Mapping[str, int] | None
"""One value for all layers, or a mapping from the names of some layers to their values."""


@dataclass(frozen=True)
class LayerWidths:
    """Narrower windows and weights for chosen layers. The input's window is named "input"."""

    windows: EachLayer = None
    weight_bits: EachLayer = None

    def check(self, widths: Widths, spiking: Sequence[str], weighted: Sequence[str]) -> None:
        """Refuse unknown layer names, and values that ``widths`` does not allow."""
        for option, given, names, least, most, limit in (
            ("--windows", self.windows, spiking, 1, 2**widths.time_bits - 1, "--time-bits"),
            ("--layer-bits", self.weight_bits, weighted, 2, widths.weight_bits, "--weight-bits"),
        ):
            chosen = given if isinstance(given, Mapping) else {names[0]: given}
            for name, value in chosen.items():
                if name not in names:
                    raise OptionError(f"{option} takes {', '.join(names)}, and not {name!r}.")
                if value not in (None, *range(least, most + 1)):
                    raise OptionError(
                        f"{option} must be from {least} to {most}, not {value!r}. "
                        f"{limit} sets the upper limit."
                    )

    def chosen_window(self, name: str) -> int | None:
        """Return the window that the user set for a layer, or None."""
        return _value_for(self.windows, name)

    def window(self, name: str, widths: Widths) -> int:
        return self.chosen_window(name) or (1 << widths.time_bits) - 1

    def bits(self, name: str, widths: Widths) -> int:
        return _value_for(self.weight_bits, name) or widths.weight_bits


def _value_for(given: EachLayer, name: str) -> int | None:
    value = given.get(name) if isinstance(given, Mapping) else given
    return None if value is None else int(value)


UNIFORM = LayerWidths()
WIDEST = Widths(WEIGHT_BITS[-1], TIME_BITS[-1])

_NEAR_BEST = 1.1
"""If no widths meet the aim, accept a shortfall of up to this multiple of the least one."""


def allowed_widths(
    weight_bits: int | None, time_bits: int | None, default: Widths
) -> tuple[Widths, Widths]:
    """Return the narrowest and the widest widths to try. A width that the user set is fixed."""
    for name, bits, legal in (("weight", weight_bits, WEIGHT_BITS), ("time", time_bits, TIME_BITS)):
        if bits is not None and bits not in legal:
            raise OptionError(f"{name} bits must be from {legal[0]} to {legal[-1]}, not {bits!r}.")
    narrowest, widest = (
        Widths(int(weight_bits or unset.weight_bits), int(time_bits or unset.time_bits))
        for unset in (default, WIDEST)
    )
    return narrowest, widest


def cheapest_widths(
    shortfall: Callable[[Widths], float], narrowest: Widths, widest: Widths
) -> Widths:
    """Return the cheapest widths that meet the aim or, if none do, that come near the best.

    ``shortfall`` is at most 1 for widths that meet the aim. It is called repeatedly with the same
    widths, so it should cache its answers.

    Each time bit doubles a window's ticks, while a weight bit only adds memory. Time bits are
    therefore added only when even the widest weights are not enough.
    """
    if shortfall(narrowest) <= 1:
        return narrowest
    weight_range = range(narrowest.weight_bits, widest.weight_bits + 1)
    time_range = range(narrowest.time_bits, widest.time_bits + 1)

    def with_widest_weights(time_bits: int) -> float:
        return shortfall(Widths(widest.weight_bits, time_bits))

    reachable = any(with_widest_weights(bits) <= 1 for bits in time_range)
    enough = 1 if reachable else _NEAR_BEST * min(map(with_widest_weights, time_range))
    time_bits = next(bits for bits in time_range if with_widest_weights(bits) <= enough)
    candidates = (Widths(weight_bits, time_bits) for weight_bits in weight_range)
    return next(widths for widths in candidates if shortfall(widths) <= enough)
