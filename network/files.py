"""Checking a folder before the work starts, and writing a file without risk to the earlier one."""

import os
import uuid
from pathlib import Path

from spikefold.network.errors import OutputError


def check_writable(folder: Path) -> None:
    """Refuse a folder that files cannot be put in. It need not exist yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise OutputError(f"cannot write in {folder}: {nearest} is not a folder. Choose another.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write in {nearest}: it is read-only. Choose another folder.")


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` in one step, making its folder if need be."""
    target = path.resolve()  # A link stays a link.
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}. Choose another path.") from error
