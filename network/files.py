"""Writing a file so that a failure leaves the earlier one intact."""

import os
import uuid
from pathlib import Path

from spikefold.network.errors import OutputError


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
