"""Saving a network's outputs as a ``.npy`` file, and never in the place of another kind of file."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from spikefold.network.errors import OutputError
from spikefold.network.files import check_writable, write_atomically


def check_array_path(path: Path, *, reading: Path) -> None:
    """Refuse a path that is the data itself, or that holds or is named as another kind of file."""
    check_writable(path.parent)
    if path.exists() and reading.exists() and path.samefile(reading):
        raise OutputError(f"{path} is the input data. Choose another name for the outputs.")
    if path.exists() and not _is_npy_or_empty(path):
        raise OutputError(
            f"{path} exists and is not a .npy file. Choose another name, or remove it."
        )
    if path.suffix.lower() not in (".npy", ""):
        raise OutputError(
            f"the outputs are saved as a .npy file. Name it {path.with_suffix('.npy')}, not {path}."
        )


def _is_npy_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC_PREFIX)) in (b"", MAGIC_PREFIX)


def save_array(path: Path, array: NDArray[Any]) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(path, content.getvalue())
