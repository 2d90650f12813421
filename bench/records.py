"""The latest figures of each row, and the page that shows them."""

import inspect
import json
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType

from bench import rows
from bench.figure import Figure
from spikefold.network.files import write_atomically

Row = Callable[[], Iterator[Figure]]

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "figures.md"
_MARK = "<!-- `make bench` writes all that follows. -->\n"
_FIRST = ("headline", "records", "dense", "conv", "folded")


def topics() -> list[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    ordered = dict.fromkeys([name for name in _FIRST if name in names] + names)
    return [import_module(f"{rows.__name__}.{name}") for name in ordered]


def record(name: str, figures: list[Figure]) -> None:
    text = json.dumps([asdict(figure) for figure in figures], indent=1, default=float)
    write_atomically(RESULTS / f"{name}.json", f"{text}\n".encode())


def page() -> str:
    """The page's own introduction, then a section for each topic and a table for each row."""
    parts = [PAGE.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK.strip()]
    for topic in topics():
        title, _, about = (inspect.getdoc(topic) or "").partition("\n")
        parts += [f"## {title.rstrip('.')}", about.strip()]
        for name, row in topic.ROWS.items():
            method = inspect.getdoc(getattr(row, "func", row)) or ""
            parts += [f"### `{name}`", method, _table(RESULTS / f"{name}.json")]
    return "\n\n".join(part for part in parts if part) + "\n"


def _table(path: Path) -> str:
    if not path.exists():
        return "No figures are recorded for this row."
    figures = [Figure(**entry) for entry in json.loads(path.read_bytes())]
    rows = [f"| {' | '.join(figure.cells())} |" for figure in figures]
    return "\n".join(["| Figure | Measured | Goal | Note |", "|---|--:|---|---|", *rows])
