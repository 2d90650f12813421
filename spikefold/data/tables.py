"""Reads CSV files that have one sample in each row, with or without a header and labels."""

import logging
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.data.cells import NumberReader, Row, number, open_rows
from spikefold.data.columns import IMAGE_PIXELS, checked_cells, find_columns
from spikefold.data.reading import Data, DataHints, number_classes
from spikefold.network.batches import check_size
from spikefold.network.columns import with_names
from spikefold.network.errors import DataError

logger = logging.getLogger(__name__)

_HEAD_ROWS = 200  # The layout is worked out from this many rows, whatever the limit.
_HEAD_CELLS = 1 << 21
_NO_CLASS = {"", "na", "n/a", "nan", "null", "#n/a", "?", "-"}


def read_table(path: Path, limit: int | None, hints: DataHints, label_column: str | None) -> Data:
    if limit is None:
        check_size(str(path), path.stat().st_size)
    with open_rows(path) as (rows, numbers):
        head = list(_head(rows))
        columns = find_columns(path, head, hints, label_column)
        body = chain(head[columns.first_row :], rows)
        samples = ((row.line, checked_cells(path, row, columns.widths)) for row in body)
        values = array("f")
        titles = [columns.titles[i] for i in columns.inputs]
        labels: list[tuple[int, str]] = []
        for line, cells in islice(samples, limit):
            with np.errstate(over="ignore"):  # The encoding refuses what is infinite.
                sample = numbers.read(line, [cells[i] for i in columns.inputs], titles)
                values.frombytes(sample.astype(np.float32).tobytes())
            check_size(str(path), len(values) * values.itemsize)
            if columns.label is not None:
                labels.append((line, cells[columns.label].strip()))
        y: NDArray[Any] | None
        if (label := columns.label) is None:
            y = None
        elif columns.named_classes:
            # A class's number depends on all the class names, so read them past the limit.
            rest = ((line, cells[label].strip()) for line, cells in samples)
            classes = _class_names(path, chain(labels, rest))
            names = [classes[name] for _, name in labels]
            remedy = "Write the classes' numbers in place of their names."
            y = number_classes(path, names, list(set(classes.values())), hints, remedy)
        else:
            y = _numeric_labels(numbers, labels, columns.titles[label])
    numbers.check_marks()
    x = np.frombuffer(values, np.float32).reshape(-1, len(titles))
    typed = x.astype(np.uint8) if _are_pixels(path, x, hints) else x
    return Data(with_names(typed, columns.input_names), y)


def _head(rows: Iterator[Row]) -> Iterator[Row]:
    cells = 0
    for count, row in enumerate(islice(rows, _HEAD_ROWS)):
        yield row
        cells += len(row.cells)
        if cells > _HEAD_CELLS and count > 3:
            return


def _numeric_labels(
    numbers: NumberReader, labels: list[tuple[int, str]], title: str
) -> NDArray[Any]:
    """Read the labels as integers if they are all whole, and otherwise as floats."""
    y = np.concatenate([numbers.read(line, [cell], [title]) for line, cell in labels])
    whole = (y == y.round()).all() and abs(y).max() < 2**53
    return y.astype(np.int64) if whole else y


def _class_names(path: Path, labels: Iterable[tuple[int, str]]) -> dict[str, str]:
    """Map each label to its class's name. Refuse a missing label, and a class spelt in two ways.

    Labels that look alike, and differ only in their spaces or the coding of accents, are one class.
    """
    spellings: dict[str, str] = {}
    classes: dict[str, str] = {}
    for line, name in labels:
        if name in classes:
            continue
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if key in _NO_CLASS or number(name) is not None:
            raise DataError(
                f"{path}, line {line}: the label is {name!r}, which is not the name of a class. "
                "Label every row with a name, or every row with a plain number."
            )
        classes[name] = spellings.setdefault(key, name)
        if _appearance(classes[name]) != _appearance(name):
            raise DataError(
                f"{path}, line {line}: the label {name!r} is spelt {spellings[key]!r} above. "
                "Spell each class one way."
            )
    return classes


def _appearance(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).split()


def _are_pixels(path: Path, x: NDArray[Any], hints: DataHints) -> bool:
    """Decide whether whole numbers up to 255 are 8-bit pixels, since CSV does not give a type."""
    greatest = x.max()
    if not 1 < greatest <= 255 or x.min() < 0 or (x != x.astype(np.uint8)).any():
        return False
    wide = x.shape[1] >= IMAGE_PIXELS
    if wide and (greatest > 127 if hints.divides_by_255 is None else hints.divides_by_255):
        logger.warning("%s holds whole numbers to 255, which are read as uint8 pixels.", path)
        return True
    if hints.divides_by_255 is None:
        logger.warning(
            "%s holds whole numbers to %d, which are read as they stand. "
            "If they are 8-bit pixels, convert with --scale 1/255.",
            path,
            greatest,
        )
    return False
