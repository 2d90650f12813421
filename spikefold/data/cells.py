"""The rows of a CSV file as people and spreadsheets write it, and the numbers in its cells."""

import csv
import gzip
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import DataError

MAX_LINE = 1 << 24
"""Characters."""

_DELIMITERS = "\t;,| "  # The first wins a tie, as "1,5;2,5" must be two numbers.
_SNIFFED_LINES = 20
_SNIFFED_CHARACTERS = 2000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TRUTH = {"false": 0.0, "true": 1.0}


class Row(NamedTuple):
    line: int
    cells: list[str]


def number(cell: str) -> float | None:
    """A cell's value, with a point or a comma as its decimal mark, or None if it is text."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower())


@contextmanager
def open_rows(path: Path) -> Iterator[Iterator[Row]]:
    """The rows that hold anything, each without the empty cells at its end."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # Text in another code page stands only in names, which need do no more than stay distinct.
    with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        yield _rows(path, _lines(path, file))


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


def _rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    head = list(islice(lines, _SNIFFED_LINES))
    starts = [line[:_SNIFFED_CHARACTERS] for line in head]
    delimiter = max(_DELIMITERS, key=partial(_count_numbers, starts))
    reader = csv.reader(chain(head, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise DataError(
            f"{path}, line {reader.line_num}: {error}. Look for a stray quotation mark above it."
        ) from error


def _count_numbers(lines: Iterable[str], delimiter: str) -> int:
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    split = [cells for cells in rows if len(cells) > 1]
    if 2 * len(split) < sum(map(bool, rows)):  # Not a delimiter, but a mark in a title.
        return 0
    return sum(number(cell) is not None for cells in split for cell in cells)


class Numbers:
    """Reads the cells of one file, and sees to it that their decimal mark is not in doubt."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point = self._comma = ""
        self._comma_is_decimal = False

    def read(self, line: int, cells: list[str], columns: list[str]) -> NDArray[np.float64]:
        with suppress(ValueError):
            values = np.array(cells, np.float64)
            if np.isfinite(values).all():
                if not self._point and "." in "".join(cells):
                    self._point = f"{next(c for c in cells if '.' in c)!r} on line {line}"
                return values
        return np.array([self._cell(line, *pair) for pair in zip(cells, columns, strict=True)])

    def check_marks(self) -> None:
        if self._comma and (self._point or not self._comma_is_decimal):
            other = f", beside {self._point}," if self._point else ""
            raise DataError(
                f"{self._path}: {self._comma}{other} may have a mark for thousands or for "
                "decimals. Save the numbers with a decimal point and no other mark."
            )

    def _cell(self, line: int, cell: str, column: str) -> float:
        value = number(cell)
        if value is None or not math.isfinite(value):
            problem = f"holds {cell[:40]!r}" if cell.strip() else "is empty"
            raise DataError(
                f"{self._path}, line {line}: {column} {problem}, and a plain number is needed. "
                "Put one there, or remove the row or the column."
            )
        if "," in cell:
            self._comma = self._comma or f"{cell!r} on line {line}"
            self._comma_is_decimal |= not _THOUSANDS.fullmatch(cell.strip())
        elif "." in cell:
            self._point = self._point or f"{cell!r} on line {line}"
        return value
