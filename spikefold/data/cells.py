"""The rows of a CSV file as people and spreadsheets write it, and the numbers in its cells."""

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
"""Characters."""

_DELIMITERS = "\t;,| "  # The first wins a tie, as "1,5;2,5" must be two numbers.
_SNIFFED_LINES = 20
_SNIFFED_CHARACTERS = 2000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"false": 0.0, "true": 1.0}


class Row(NamedTuple):
    line: int
    cells: list[str]


def number(cell: str) -> float | None:
    """A cell's value, with a point or a comma as its decimal mark, or None if it is text."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower())


@contextmanager
def open_rows(path: Path) -> Iterator[tuple[Iterator[Row], "Numbers"]]:
    """The rows that hold anything, without the empty cells at their ends, and their reader."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # Text in another code page stands only in names, which need do no more than stay distinct.
    with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        lines = _lines(path, file)
        head = list(islice(lines, _SNIFFED_LINES))
        starts = [line[:_SNIFFED_CHARACTERS] for line in head]
        delimiter = max(_DELIMITERS, key=partial(_count_numbers, starts))
        yield _rows(path, chain(head, lines), delimiter), Numbers(path, delimiter)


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

    def __init__(self, path: Path, delimiter: str) -> None:
        self._path = path
        self._first: dict[str, str] = {}  # Where each mark is first seen.
        # Semicolons part the cells in the countries where a point marks thousands.
        self._decimal = set() if delimiter == ";" else {"."}

    def read(self, line: int, cells: list[str], columns: list[str]) -> NDArray[np.float64]:
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.full(1, np.nan)
        if not np.isfinite(values).all():
            values = np.array([self._cell(line, *at) for at in zip(cells, columns, strict=True)])
        text = "".join(cells)
        for mark in ".,":
            if mark in text and not (mark in self._first and mark in self._decimal):
                marked = [cell.strip() for cell in cells if mark in cell]
                self._first.setdefault(mark, f"{marked[0]!r} on line {line}")
                if not all(map(_THOUSANDS.fullmatch, marked)):
                    self._decimal.add(mark)
        return values

    def check_marks(self) -> None:
        if len(self._first) > 1 or self._first.keys() - self._decimal:
            raise DataError(
                f"{self._path}: in {' and '.join(self._first.values())}, a mark may stand for "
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
