"""Samples whose columns have names, and matching those names to a network's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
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
    """The values as a :class:`Table`, if there is a name for each column."""
    texts = tuple(str(name).strip() for name in names)
    named = (len(texts),) == values.shape[1:] and are_names(texts)
    if not named:
        return np.asarray(values)
    table = values.view(Table)
    table.columns = texts
    return table


def are_names(texts: Sequence[str]) -> bool:
    """False for blanks, and for the consecutive numbers that pandas gives to unnamed columns."""
    filled = [text for text in texts if text]
    numbers = [int(text) for text in filled if text.isdecimal()]
    counted = len(numbers) == len(filled) and all(b == a + 1 for a, b in pairwise(numbers))
    return not counted


def column_names(values: object) -> tuple[str, ...] | None:
    return values.columns if isinstance(values, Table) else None


def name_key(name: str) -> str:
    """A name without what varies when people retype it: letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_names(wanted: Sequence[str], given: Sequence[str], source: object) -> list[int]:
    """The place of each wanted name among the given ones. ``source`` names the data in errors."""
    # Names such as "T" and "t" can be told apart only if they are spelt exactly.
    exact = len(set(map(name_key, wanted))) < len(set(wanted))
    key = str.strip if exact else name_key
    places: dict[str, list[int]] = {}
    for place, name in enumerate(given):
        places.setdefault(key(name), []).append(place)
    if missing := [name for name in wanted if key(name) not in places]:
        raise DataError(
            f"{source} has no column {listed(missing)}. The network was calibrated on the columns "
            f"{listed(wanted)}, and finds them by name. Rename the columns, or remove all of "
            "their names to have them read in that order."
        )
    counts = Counter(map(key, wanted))
    if uneven := [name for name in wanted if len(places[key(name)]) != counts[key(name)]]:
        raise DataError(
            f"{source} has {len(places[key(uneven[0])])} columns called {uneven[0]!r}, and the "
            f"calibration data had {counts[key(uneven[0])]}. Give each column a name of its own."
        )
    return [places[key(name)].pop(0) for name in wanted]


def selected(frame: Any, wanted: Sequence[str]) -> Any:
    """The wanted columns of a pandas data frame, or of one of its rows. Other data is unchanged."""
    if not hasattr(frame, "iloc"):
        return frame
    names = [str(name) for name in frame.axes[-1]]
    one_row = frame.ndim == 1 and all(isinstance(name, str) for name in frame.index)
    if not (are_names(names) and (frame.ndim == 2 or one_row)):
        return frame
    return frame.take(find_names(wanted, names, "the data"), axis=frame.ndim - 1)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
