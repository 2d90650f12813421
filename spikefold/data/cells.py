"""Splits a CSV file, as people and spreadsheets write it, into rows, cells and numbers."""

import csv
import gzip
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import DataError

MAX_LINE = 1 << 24
"""The limit on the length of a line, in characters."""

# In a tie the earlier delimiter wins, because "1,5;2,5" must be two numbers.
_DELIMITERS = "\t;|, "
_SNIFFED_LINES = 20
_SNIFFED_CHARACTERS = 2000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?\s?[-)%$€£]?")
_TRUTH = {"false": 0.0, "true": 1.0}


class Row(NamedTuple):
    line: int
    cells: list[str]
    """The cells up to the last one that is not empty."""
    written: int
    """The number of cells in the file, with the empty ones at the end."""

    def padded(self, width: int) -> list[str]:
        """Return the cells, with the file's own empty cells restored up to ``width``."""
        return self.cells + [""] * (min(width, self.written) - len(self.cells))


def number(cell: str) -> float | None:
    """Return a cell's value, or None if it is text. The decimal mark may be a point or a comma."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower())


def is_text(cell: str) -> bool:
    """Whether a cell is neither a plain number nor a formatted one, such as 1,234.5 or 12%."""
    return number(cell) is None and not _FORMATTED_NUMBER.fullmatch(cell.strip())


@contextmanager
def open_rows(path: Path) -> Iterator[tuple[Iterator[Row], "NumberReader"]]:
    """Open a CSV file, and give the rows that are not empty, with a reader for their numbers."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # Only names can hold bytes of another code page, and escaping them keeps the names distinct.
    with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        lines = _lines(path, file)
        head = list(islice(lines, _SNIFFED_LINES))
        starts = [line[:_SNIFFED_CHARACTERS] for line in head]
        delimiter = max(_DELIMITERS, key=partial(_count_numbers, starts))
        yield _rows(path, chain(head, lines), delimiter), NumberReader(path, delimiter)


def _lines(path: Path, file: IO[str]) -> Iterator[str]:
    for line in iter(partial(file.readline, MAX_LINE + 1), ""):
        if "\0" in line:
            raise DataError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
        if len(line) > MAX_LINE:
            raise DataError(
                f"{path} has a line of over {MAX_LINE:,} characters, which is the limit. "
                "Write one sample a line, or save an .npz file."
            )
        yield line


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            written = len(cells)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells, written)
    except csv.Error as error:
        raise DataError(
            f"{path}, line {reader.line_num}: {error}. Look for a stray quotation mark above it."
        ) from error


def _count_numbers(lines: Iterable[str], delimiter: str) -> int:
    """Score a delimiter by the numbers that it gives.

    ``csv.Sniffer`` and CleverCSV score by the rows' shapes, and do worse on titles and decimal
    commas.
    """
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    split = [cells for cells in rows if len(cells) > 1]
    # The character is in few rows, so it belongs to a title.
    if 2 * len(split) < sum(map(bool, rows)):
        return 0
    return sum(number(cell) is not None for cells in split for cell in cells)


class NumberReader:
    """Reads one file's numbers, and tracks whether a point or comma might mark thousands."""

    def __init__(self, path: Path, delimiter: str) -> None:
        self._path = path
        self._first_seen: dict[str, str] = {}  # The first cell with each mark, for messages.
        # These marks are known to be decimal. A point is not if the delimiter is a semicolon,
        # because the countries that use semicolons mark thousands with points.
        self._decimal_marks = set() if delimiter == ";" else {"."}

    def read(self, line: int, cells: list[str], columns: list[str]) -> NDArray[np.float64]:
        """Convert one row's cells to numbers. ``columns`` names the cells in errors."""
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.full(1, np.nan)
        if not np.isfinite(values).all():
            values = np.array([self._cell(line, *at) for at in zip(cells, columns, strict=True)])
        text = "".join(cells)
        for mark in ".,":
            if mark in text and not (mark in self._first_seen and mark in self._decimal_marks):
                marked = [cell.strip() for cell in cells if mark in cell]
                self._first_seen.setdefault(mark, f"{marked[0]!r} on line {line}")
                if not all(map(_THOUSANDS.fullmatch, marked)):
                    self._decimal_marks.add(mark)
        return values

    def check_marks(self) -> None:
        """After the last row, refuse a file that has both marks, or one that may mean thousands."""
        if len(self._first_seen) > 1 or self._first_seen.keys() - self._decimal_marks:
            raise DataError(
                f"{self._path}: in {' and '.join(self._first_seen.values())}, a mark may stand for "
                "thousands or for decimals. Save the file with commas between the cells, decimal "
                "points, and no mark for thousands."
            )

    def _cell(self, line: int, cell: str, column: str) -> float:
        value = number(cell)
        if value is None or not math.isfinite(value):
            problem = f"holds {cell[:40]!r}" if cell.strip() else "is empty"
            raise DataError(
                f"{self._path}, line {line}: {column} {problem}, and a plain number is needed. "
                "Put one there, or remove the row or the column."
            )
        return value
