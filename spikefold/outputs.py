"""Checking where a result will go before the work starts, and writing it without loss."""

import io
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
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
    """Refuse a path that holds anything but an earlier ``.npy`` file, or is the data itself."""
    check_writable(path.parent)
    if not path.exists():
        return
    if reading.exists() and path.samefile(reading):
        raise OutputError(f"{path} is the input data. Choose another name for the outputs.")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) in (b"", np.lib.format.MAGIC_PREFIX):
                return
    raise OutputError(f"{path} exists and is not a .npy file. Choose another name, or remove it.")


def save_array(path: Path, array: NDArray[Any]) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(path, content.getvalue())


def replace_files(folder: Path, files: Mapping[str, bytes], *, remove: Iterable[str]) -> None:
    """Write and remove these files, named relative to ``folder``: all of them, or none.

    The folder itself stays, since it may hold the user's own files or be a shell's directory.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".spikefold-", dir=folder) as scratch:
            names = [*remove, *files]
            moves = [
                (folder / name, Path(scratch, f"old-{index}"))
                for index, name in enumerate(names)
                if (folder / name).is_file()
            ]
            for index, (name, content) in enumerate(files.items()):
                draft = Path(scratch, f"new-{index}")
                draft.write_bytes(content)
                (folder / name).parent.mkdir(exist_ok=True)
                moves.append((draft, folder / name))
            _move_all(moves)
    except OSError as error:
        raise OutputError(
            f"cannot write in {folder}: {error.strerror}. Its files are as they were."
        ) from error


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    started: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            started.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                target.replace(source)
        raise
