"""Replacing several files of a folder at once, so that no failure or kill loses any of them.

While the files are being replaced, a hidden folder holds a copy of each new file under ``new/``
and each replaced file under ``old/``. That is all it takes to undo the change, so the next process
can undo it if this one is killed.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from spikefold.network.errors import OutputError

logger = logging.getLogger(__name__)

_LOCK = ".spikefold-lock"
_UNDO = ".spikefold-undo"
_SCRATCH = ".spikefold-scratch"  # The undo folder's name while it is filled, and once it is spent.


def check_empty(folder: Path, kind: str) -> None:
    """Refuse a folder that holds visible files. The caller knows that it is no earlier ``kind``."""
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir() or any(path.iterdir()):
            raise OutputError(
                f"{folder} is not a {kind}, and holds other files such as {path.name}. "
                "Choose a new or empty folder."
            )


def undo_interrupted_change(folder: Path) -> None:
    """Put the folder back as it was, if a process was killed while it replaced files there."""
    if (folder / _UNDO).is_dir():
        with changing(folder):
            pass


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out of it. Call :func:`replace_files` inside."""
    from filelock import FileLock  # A host that only drives a board is installed without it.

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            try:
                _check_undo_stays_inside(folder)
                _undo(folder)
                yield
            finally:
                (folder / _LOCK).unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(
            f"cannot write in {folder}: {error.strerror}. Its files are as they were."
        ) from error


def replace_files(
    folder: Path,
    files: Mapping[str, bytes],
    *,
    remove: Collection[str] = (),
    edited: Collection[str] = (),
) -> dict[str, Path]:
    """Write ``files`` and delete those in ``remove``: all of them, or none.

    Names are relative to ``folder``. Two kinds of file are never lost, but kept under another name:
    those that the user ``edited``, and networks, since a folder may hold their only copy.
    Returns where each of those was kept.
    """
    names = [*remove, *files]
    before = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    kept = {
        name: _kept_name(name, content)
        for name, content in before.items()
        if (name in edited or name.endswith(".spk")) and content not in files.values()
    }
    wanted = {copy: before[name] for name, copy in kept.items()} | dict(files)
    removed = {name.casefold() for name in remove}  # Some file systems ignore case.
    changed = {
        name: content
        for name, content in wanted.items()
        if name.casefold() in removed or not _holds(folder / name, content)
    }
    _apply(folder, changed, remove)
    for name, copy in kept.items():
        whose = "your edited file" if name in edited else "the earlier network"
        logger.warning("%s %s is kept as %s", whose, name, folder / copy)
    return {name: folder / copy for name, copy in kept.items()}


def _apply(folder: Path, files: Mapping[str, bytes], remove: Collection[str]) -> None:
    undo = folder / _UNDO
    try:
        (folder / _SCRATCH).mkdir()
        for name, content in files.items():
            _write(folder / _SCRATCH / "new" / name, content)
        (folder / _SCRATCH).replace(undo)
        for name in [*remove, *files]:
            if (folder / name).is_file():
                _move(folder / name, undo / "old" / name)
            if name in files:
                _write(undo / "draft", files[name])
                _move(undo / "draft", folder / name)
        undo.replace(folder / _SCRATCH)  # From here on, the change stands.
    finally:
        _undo(folder)


def _undo(folder: Path) -> None:
    """Undo an unfinished change, if there is one. This may itself be killed, and run again."""
    undo = folder / _UNDO
    if undo.is_dir():
        for name, written in _files_under(undo / "new"):
            if _holds(folder / name, written.read_bytes()):
                (folder / name).unlink()
        for name, old in _files_under(undo / "old"):
            if os.path.lexists(folder / name):  # The user has put a file there since.
                name = _kept_name(name, old.read_bytes() if old.is_file() else b"")
            _move(old, folder / name)
        undo.replace(folder / _SCRATCH)
    if (folder / _SCRATCH).is_dir():
        shutil.rmtree(folder / _SCRATCH)


def _check_undo_stays_inside(folder: Path) -> None:
    """A folder may come from somebody else, and merely opening it must touch nothing outside."""
    undo = folder / _UNDO
    for top in (undo / "new", undo / "old"):
        parents = {top, *((folder / name).parent for name, _ in _files_under(top))}
        if not all(path.resolve().is_relative_to(folder.resolve()) for path in parents):
            raise OutputError(
                f"{undo} is left from an interrupted change, and leads out of {folder} by a link. "
                "Move any files that you need out of it, and delete it."
            )


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _files_under(top: Path) -> list[tuple[str, Path]]:
    paths = (path for path in top.rglob("*") if path.is_symlink() or path.is_file())
    return [(path.relative_to(top).as_posix(), path) for path in paths]


def _kept_name(name: str, content: bytes) -> str:
    return f"{name}.{hashlib.sha256(content).hexdigest()[:8]}.kept"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
