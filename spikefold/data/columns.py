"""Finds a table's header, its input columns and its label column."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spikefold.data.cells import Row, is_text, number
from spikefold.data.reading import DataHints
from spikefold.network.columns import are_names, find_names, listed, name_key
from spikefold.network.errors import DataError

logger = logging.getLogger(__name__)

IMAGE_PIXELS = 64
"""A table needs at least this many columns to be read as images."""

_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_INDEX_NAMES = re.compile(r"|id|index|unnamed: 0")
_REMARK_NAMES = re.compile(r"remarks?|comments?|notes")
_SUMMARIES = {"total", "totals", "grand total", "sum"}
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")  # How open_rows gives a byte that is not UTF-8.
_MOST_TITLE_ROWS = 50
_FEW_ROWS = 10  # In this many rows, no class need occur twice.
_JUDGED_CELLS = 16
_MOST_CLASSES = 128
_ASK_FOR_LABEL = "Give its name, or its number from 1, with --label-column."


@dataclass(frozen=True)
class Columns:
    """The layout of a table. Columns and rows are counted from 0."""

    titles: list[str]
    """What messages call each column."""
    inputs: list[int]
    input_names: list[str]
    """The header's name for each input, or an empty list if the file has no header."""
    label: int | None
    named_classes: bool
    """Whether the labels are text."""
    first_row: int
    """The first row of samples. The rows before it are titles and the header."""
    widths: range
    """The numbers of cells that a row may have, since it may leave out remarks at its end."""


def find_columns(
    path: Path, head: list[Row], hints: DataHints, label_column: str | None
) -> Columns:
    """Work out a table's layout from ``head``, which is its first rows."""
    names, first_row, width = _header(path, head, hints.columns or (), label_column)
    if first_row == len(head):
        raise DataError(f"{path} holds no samples. Write one a line, as numbers.")
    keys = [name.lower() for name in names]
    label = None if label_column is None else _chosen_label(path, names, width, label_column)
    inputs = _named_inputs(path, names, hints.columns)
    remarks = [i for i in _named_remarks(keys, head[first_row:]) if i not in (label, *inputs)]
    used = [i for i in range(width) if i not in remarks]
    widths = range(max(used, default=0) + 1, width + 1)
    rows = [row.padded(width) for row in head[first_row:] if len(row.padded(width)) in widths]
    if not rows:
        checked_cells(path, head[first_row], widths)
    titles = [
        f"column {names[i]!r}" if names and names[i] else f"column {i + 1}" for i in range(width)
    ]
    cells = {i: [row[i] for row in rows] for i in used}
    if label in inputs:
        raise DataError(f"{path}: {titles[label]} is an input of the network, and not its label.")
    for i, key in enumerate(keys):
        # A first column with no name is the index that pandas and R write.
        is_index = _INDEX_NAMES.fullmatch(key) and (key or i == 0) and width > 1
        if is_index and i != label and i not in inputs:
            logger.warning("%s: %s is taken to name the rows, and is left out.", path, titles[i])
            del cells[i]
        elif key in _LABEL_NAMES and i not in (label, *inputs) and _is_blank(cells[i]):
            logger.warning("%s: %s is empty, and is left out.", path, titles[i])
            del cells[i]
    if inputs:
        others = {i: cells[i] for i in sorted(cells.keys() - set(inputs))}
        label = _label_among(path, keys, titles, others) if label is None else label
        for i in others.keys() - {label}:
            logger.warning("%s: %s is no input of the network, and is left out.", path, titles[i])
    else:
        label = _named_label(path, keys, cells, hints) if label is None else label
        if label is None and (label := _unnamed_label(path, titles, cells, hints)) is not None:
            logger.warning("%s: %s is taken as the label.", path, titles[label])
        inputs = [i for i in cells if i != label]
        numberless = [i for i in inputs if _is_text(cells[i]) or _is_blank(cells[i])]
        if numberless and hints.accepts_shape((len(inputs) - len(numberless),)):
            remarks += numberless
            inputs = [i for i in inputs if i not in numberless]
    for i in remarks:
        logger.warning("%s: %s holds no numbers, and is left out.", path, titles[i])
    if not inputs:
        raise DataError(f"{path} has no columns of numbers to use as inputs. Save it as CSV.")
    named_classes = label is not None and _is_text(cells[label])
    input_names = [names[i] for i in inputs] if names else []
    return Columns(titles, inputs, input_names, label, named_classes, first_row, widths)


def checked_cells(path: Path, row: Row, widths: range) -> list[str]:
    """Return a row's cells. Refuse the wrong number of them, and a row of totals."""
    cells = row.padded(widths[-1])
    if len(cells) not in widths:
        raise DataError(
            f"{path}, line {row.line}: the table has {widths[-1]} columns, and this row fills "
            f"{len(row.cells)}. Complete the row, or remove it."
        )
    if row.cells[0].strip().lower() in _SUMMARIES:
        raise DataError(f"{path}, line {row.line}: this row sums up the others. Remove it.")
    return cells


def _named_inputs(path: Path, names: list[str], inputs: Sequence[str] | None) -> list[int]:
    """Find the network's inputs in the header. The list is empty if either has no names."""
    if not inputs or not are_names(names):
        return []
    garbled = [name for name in names if _ESCAPED_BYTE.search(name)]
    if garbled and not set(map(name_key, inputs)) <= set(map(name_key, names)):
        raise DataError(
            f"{path} is not UTF-8 text, so the names {listed(garbled)} cannot be matched to the "
            f"network's columns, which are {listed(inputs)}. Save it as CSV in UTF-8."
        )
    return find_names(inputs, names, path)


def _header(
    path: Path, head: list[Row], inputs: Sequence[str], label_column: str | None
) -> tuple[list[str], int, int]:
    """Return the columns' names if there are any, the first row of samples, and the width.

    A row that names all of the network's ``inputs`` is the header, whatever stands above it.
    Otherwise only the first row below the titles can be.
    """
    widths = Counter(len(row.cells) for row in head)
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    start = 0
    while start < len(head) and _is_title(head[start].cells, width):
        start += 1
    if inputs:
        # A sample could match names that are all numbers, so those are not sought among samples.
        searched = _MOST_TITLE_ROWS if any(map(is_text, inputs)) else start + 1
        top = [_names(row, width) for row in head[:searched]]
        keys = set(map(name_key, inputs))
        if headers := [names for names in top if keys <= set(map(name_key, names))]:
            names = max(headers, key=len)  # A title may repeat the name of the only input.
            return names, top.index(names) + 1, len(names)
    if start == len(head) or len(names := _names(head[start], width)) < width:
        return [], start, width
    below = [row.cells for row in head[start + 1 :] if len(row.cells) == width]
    numbers = [name for name in names if number(name) is not None]
    over_numbers = [
        name for i, name in enumerate(names[:width]) if not _is_text([row[i] for row in below])
    ]
    worded = [name for name in over_numbers if name and number(name) is None]
    expected = (*_LABEL_NAMES, *inputs, label_column)
    known = {name_key(name) for name in expected if name and number(name) is None}
    if len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]:
        logger.warning("%s: line %d counts from 0, so it is the header.", path, head[start].line)
    elif 2 * len(worded) <= len(over_numbers) and known.isdisjoint(map(name_key, names)):
        # A few words among numbers are errors in a sample, and not a header.
        return [], start, width
    return names, start + 1, len(names)


def _names(row: Row, width: int) -> list[str]:
    """Read a row as a header. ``numpy.savetxt`` starts a header with "# ", which is dropped."""
    first, *others = (cell.strip() for cell in row.padded(width))
    return [first.lstrip("# "), *others]


def _is_title(cells: list[str], width: int) -> bool:
    if cells[0].startswith("#"):
        return len(cells) != width
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) <= max(1, width // 2) < width and number(filled[0]) is None


def _is_text(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:_JUDGED_CELLS] if cell.strip()]
    return 2 * sum(map(is_text, filled)) > len(filled)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _named_remarks(keys: list[str], rows: list[Row]) -> list[int]:
    """Find the columns that have a name such as "remarks" and hold no numbers."""

    def holds_numbers(column: int) -> bool:
        cells = (row.cells[column] for row in rows if column < len(row.cells))
        return any(number(cell) is not None for cell in cells)

    named = [i for i, key in enumerate(keys) if _REMARK_NAMES.fullmatch(key)]
    return [i for i in named if not holds_numbers(i)]


def _chosen_label(path: Path, names: list[str], width: int, chosen: str) -> int:
    """Find the column that ``--label-column`` gives, by its name or else by its number."""
    found = [i for i, name in enumerate(names) if name_key(name) == name_key(chosen)]
    if not found and chosen.strip().isdecimal() and 1 <= int(chosen) <= width:
        return int(chosen) - 1
    if len(found) != 1:
        held = f"the columns {listed(names)}" if names else f"{width} columns and no header"
        raise DataError(
            f"--label-column {chosen!r} names {len(found) or 'none'} of the columns of {path}, "
            f"which has {held}. Give one column's name, or its number from 1."
        )
    return found[0]


def _label_among(
    path: Path, keys: list[str], titles: list[str], others: dict[int, list[str]]
) -> int | None:
    """Choose the label from ``others``, the columns that are not inputs of the network."""
    named = [i for i in others if keys[i] in _LABEL_NAMES]
    likely = named or [i for i in others if _may_be_classes(others[i])]
    if len(likely) > 1:
        raise DataError(
            f"{path}: {titles[likely[0]]} or {titles[likely[1]]} may be the label. {_ASK_FOR_LABEL}"
        )
    numeric = [i for i, cells in others.items() if not (_is_text(cells) or _is_blank(cells))]
    if not likely and len(others) == 1:
        likely = numeric  # The only other column may hold a regression's targets.
    if likely and not named:
        logger.warning("%s: %s is taken as the label.", path, titles[likely[0]])
    return likely[0] if likely else None


def _may_be_classes(cells: list[str]) -> bool:
    """Whether a column may hold classes, unlike time stamps, which never repeat, and rare notes."""
    filled = [cell for cell in cells if cell.strip()]
    if 2 * len(filled) <= len(cells):
        return False
    if _is_text(cells):
        return len(set(filled)) < len(filled) or len(filled) <= _FEW_ROWS
    return _look_like_classes(cells)


def _named_label(
    path: Path, keys: list[str], cells: dict[int, list[str]], hints: DataHints
) -> int | None:
    """Find the column with a name that labels usually have, such as "label" or "y"."""
    named = [i for i, key in enumerate(keys) if key in _LABEL_NAMES and i in cells]
    if "y" in keys and keys.index("y") in named:
        needed_with_x = "x" in keys and not hints.accepts_shape((len(cells) - 1,))
        if len(named) > 1 or "z" in keys or needed_with_x:
            named.remove(keys.index("y"))  # Here "y" is a coordinate.
    if len(named) > 1:
        found = " and ".join(repr(keys[i]) for i in named)
        raise DataError(
            f"{path} has the columns {found}, and either may be the label. {_ASK_FOR_LABEL}"
        )
    return named[0] if named else None


def _unnamed_label(
    path: Path, titles: list[str], cells: dict[int, list[str]], hints: DataHints
) -> int | None:
    """Guess the label column from its contents and from the size that the network accepts."""
    texts = [i for i in cells if _is_text(cells[i])]
    if len(texts) > 1:
        raise DataError(
            f"{path}: {titles[texts[0]]} and {titles[texts[1]]} both hold text, and only the label "
            f"may. {_ASK_FOR_LABEL} Save any input as plain numbers."
        )
    count = len(cells)
    if texts or count < 2:
        return texts[0] if texts else None
    fits_all, fits_without_label = hints.accepts_shape((count,)), hints.accepts_shape((count - 1,))
    if not fits_without_label or (fits_all and _is_image_size(count)):
        return None
    first, last = min(cells), max(cells)
    likely = [i for i in (first, last) if _look_like_classes(cells[i])]
    if not fits_all or _is_image_size(count - 1):
        if len(likely) == 1:
            return likely[0]
        if not likely and _is_image_size(count - 1) and _are_class_numbers(cells[first]):
            return first  # The rows cannot decide, so assume MNIST's usual layout.
        raise DataError(
            f"{path} has {count} columns for {count - 1} inputs, and it is not clear which one "
            f"is the label. {_ASK_FOR_LABEL}"
        )
    if likely:
        raise DataError(
            f"{path}: {titles[likely[-1]]} may be an input or the label. {_ASK_FOR_LABEL} "
            "If there is no label, save an .npy file."
        )
    return None


def _is_image_size(count: int) -> bool:
    squares = (math.isqrt(count) ** 2, 3 * math.isqrt(count // 3) ** 2)
    return count >= IMAGE_PIXELS and count in squares


def _are_class_numbers(cells: list[str]) -> bool:
    numbers = set(map(number, set(cells))) - {None}  # A stray word is reported when it is read.
    return numbers <= set(range(_MOST_CLASSES))


def _look_like_classes(cells: list[str]) -> bool:
    """Whether the cells are small whole numbers that both repeat and vary.

    An image's corner pixel hardly varies, and a row number never repeats.
    """
    commonest = max(Counter(cells).values(), default=0)
    repeats = commonest > 1 or len(cells) <= _FEW_ROWS
    return _are_class_numbers(cells) and repeats and commonest <= 0.8 * len(cells)
