"""Checking where a result will go before the work starts, and writing it without loss."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from spikefold.network.errors import OutputError
from spikefold.network.files import write_atomically


def check_writable(folder: Path) -> None:
    """Refuse a folder that files cannot be put in. It need not exist yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise OutputError(f"cannot write in {folder}: {nearest} is not a folder. Choose another.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write in {nearest}: it is read-only. Choose another folder.")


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
