"""Which delay loops a folded network has, and which connections each loop carries."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Real

import torch
from torch import Tensor

from spikefold.network.errors import OptionError
from spikefold.nn.checks import check_count

DEFAULT_LOOPS = 100


def most_loops(hidden: Sequence[int]) -> int:
    """The number of loops that connect these layers fully. It is also the longest delay."""
    return max((sources + targets - 1 for sources, targets in pairwise(hidden)), default=0)


def delay_grid(sources: int, targets: int) -> Tensor:
    """The delay that carries each connection, as [target, source]: one loop is one diagonal."""
    return sources + torch.arange(targets)[:, None] - torch.arange(sources)


def connection_masks(
    hidden: Sequence[int],
    *,
    loops: int | None,
    delays: Iterable[int] | None,
    density: float,
    seed: int,
) -> list[Tensor]:
    """A [target, source] mask for each hidden layer after the first."""
    if not (isinstance(density, Real) and 0 < density <= 1):
        raise OptionError(f"density is {density!r}; it must be above 0 and at most 1.")
    given = None if delays is None else _listed(delays)
    if len(hidden) == 1:
        if loops or given or density != 1:
            raise OptionError(
                "a single hidden layer allows 0 loops, because loops join one layer to the next. "
                "Add a layer, or leave out loops, delays and density."
            )
        return []
    generator = torch.Generator().manual_seed(seed)
    grids = [delay_grid(*pair) for pair in pairwise(hidden)]
    most, why = most_loops(hidden), f" for hidden={list(hidden)}"
    common = min(int(grid.max()) for grid in grids)  # Delays up to this one reach every layer.
    if given is None:
        loops = min(DEFAULT_LOOPS, most) if loops is None else loops
        check_count("loops", loops, most=most, why=why)
        # The shortest and longest loops carry only one weight, so favour those that carry many.
        carried = torch.cat([grid.flatten() for grid in grids]).bincount()
        chosen = torch.multinomial(carried.double(), loops, generator=generator)
        if chosen.min() > common:
            chosen[-1] = torch.multinomial(carried[: common + 1].double(), 1, generator=generator)
    else:
        _check_delays(given, loops, most, why)
        if min(given) > common:
            raise OptionError(
                f"these delays leave a layer unconnected{why}. Add one from 1 to {common}."
            )
        chosen = torch.tensor(given)
    return [_thin(torch.isin(grid, chosen), density, generator) for grid in grids]


def _listed(delays: Iterable[int]) -> list[int]:
    if not isinstance(delays, Iterable):
        raise OptionError(f"delays is {delays!r}; it must be a list, such as [{delays!r}].")
    return delays.tolist() if isinstance(delays, Tensor) else list(delays)


def _check_delays(delays: list[int], loops: int | None, most: int, why: str) -> None:
    for delay in delays:
        check_count("a delay", delay, most=most, why=why)
    for delay, count in Counter(delays).items():
        if count > 1:
            raise OptionError(
                f"delay {delay} is given {count} times; "
                f"each loop needs its own delay, from 1 to {most}{why}."
            )
    check_count("the number of delays", len(delays), most=most, why=why)
    if loops not in (None, len(delays)):
        raise OptionError(f"loops is {loops}, but there are {len(delays)} delays. Leave out loops.")


def _thin(offered: Tensor, density: float, generator: torch.Generator) -> Tensor:
    """Let each node keep its own random share, at least one, of the loops that reach it."""
    kept = (offered.sum(1, keepdim=True) * density).round().clamp(min=1)
    lots = torch.rand(offered.shape, generator=generator).masked_fill(~offered, 2)
    return offered & (lots.argsort(1).argsort(1) < kept)
