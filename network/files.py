"""Where the cache is, and writing a file so that a failure leaves the earlier one intact."""

import os
import uuid
from pathlib import Path

import platformdirs

from spikefold.network.errors import OutputError


def cache_path() -> Path:
    """Where results that can be made again are kept. ``SPIKEFOLD_CACHE`` overrides it."""
    folder = os.environ.get("SPIKEFOLD_CACHE") or platformdirs.user_cache_dir("spikefold", False)
    return Path(folder).expanduser().absolute()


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
