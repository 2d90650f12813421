"""Samples whose columns have names, and matching those names to a network's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import DataError

_NAMES_SHOWN = 8


class Table(np.ndarray[Any, np.dtype[Any]]):
    """A ``[samples, columns]`` array that knows its columns' names.

    Selecting rows keeps the names. Any other operation may move the columns, and drops them.
    """

    columns: tuple[str, ...] | None = None

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, Table) and not isinstance(key, tuple):
            part.columns = self.columns
        return part


def with_names(values: NDArray[Any], names: Iterable[object]) -> NDArray[Any]:
    """The values as a :class:`Table`, unless the names cannot tell the columns apart."""
    texts = tuple(str(name).strip() for name in names)
    keys = {name_key(text) for text in texts}
    # pandas numbers the columns that have no names, and those numbers only repeat the order.
    if all(map(str.isdigit, keys)) or "" in keys or (len(keys),) != values.shape[1:]:
        return np.asarray(values)
    table = values.view(Table)
    table.columns = texts
    return table


def column_names(values: object) -> tuple[str, ...] | None:
    return values.columns if isinstance(values, Table) else None


def name_key(name: str) -> str:
    """A name without what varies when people retype it: letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_names(wanted: Sequence[str], given: Sequence[str], source: object) -> list[int]:
    """The place of each wanted name among the given ones. ``source`` names the data in errors."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(given):
        places.setdefault(name_key(name), []).append(place)
    if missing := [name for name in wanted if name_key(name) not in places]:
        raise DataError(
            f"{source} has no column {listed(missing)}. The network was calibrated on the columns "
            f"{listed(wanted)}, and finds them by name. Rename the columns, or remove all of "
            "their names to have them read in that order."
        )
    if repeated := [name for name in wanted if len(places[name_key(name)]) > 1]:
        raise DataError(f"{source} has more than one column {listed(repeated)}. Keep just one.")
    return [places[name_key(name)][0] for name in wanted]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
