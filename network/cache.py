"""The one cache of results that can be made again, such as syntheses and compiled simulations.

An entry is a single file whose name holds two digests: one of the inputs that it was made from,
and one of its own content. A file that does not match its name is damaged, and counts as missing.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from spikefold.network.errors import ToolError
from spikefold.network.files import write_atomically

MOST_BYTES = 2 * 10**9
"""Beyond this size, the entries that were used longest ago are removed."""

_DIGITS = 32
_ENTRY_NAME = re.compile(rf"([0-9a-f]{{{_DIGITS}}})-([0-9a-f]{{{_DIGITS}}})(\.\w+)?")


def cache_folder() -> Path:
    """The user's cache folder, unless ``SPIKEFOLD_CACHE`` names another."""
    folder = os.environ.get("SPIKEFOLD_CACHE") or platformdirs.user_cache_dir("spikefold", False)
    return Path(folder).expanduser().absolute()


class CacheEntry:
    """The result of some ``inputs``, kept in the cache's subfolder ``kind``.

    The ``repr`` of ``inputs`` must show everything that decides the result.
    """

    def __init__(self, kind: str, inputs: object, suffix: str = "") -> None:
        self.folder = cache_folder() / kind
        self._key = _digest(repr(inputs).encode())
        self._suffix = suffix

    def find_or_make(self, make: Callable[[], bytes]) -> Path:
        """The entry's file. Of several processes that miss it at once, only one calls ``make``."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / f"{self._key}.lock").acquire()
        except OSError as error:
            raise ToolError(
                f"cannot write in the cache folder {self.folder}: {error.strerror}. "
                "Set SPIKEFOLD_CACHE to a folder that you can write."
            ) from error
        with lock:
            return self.find() or self.store(make())

    def find(self) -> Path | None:
        """The entry's file, or None if it is missing or damaged."""
        for path in self._files():
            with suppress(OSError):
                if path == self._path_for(path.read_bytes()):
                    # Many systems do not record reads, and the last use decides what is removed.
                    with suppress(PermissionError):  # It may be another user's, in a shared cache.
                        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
                    return path
        return None

    def store(self, content: bytes) -> Path:
        """Replace the entry's content, and bring the cache back within its size limit."""
        path = self._path_for(content)
        write_atomically(path, content)
        for earlier in set(self._files()) - {path}:
            earlier.unlink(missing_ok=True)
        _shrink(self.folder.parent, sparing=path)
        return path

    def remove(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return list(self.folder.glob(f"{self._key}-*"))

    def _path_for(self, content: bytes) -> Path:
        return self.folder / f"{self._key}-{_digest(content)}{self._suffix}"


def _shrink(cache: Path, *, sparing: Path) -> None:
    """Only files that are named like entries are counted or removed: others may be the user's."""
    entries = []
    for path in cache.glob("*/*-*"):
        if name := _ENTRY_NAME.fullmatch(path.name):
            with suppress(OSError):  # Another process may be shrinking the cache too.
                status = path.stat()
                entries.append((status.st_atime_ns, status.st_size, path, name[1]))
    total = 0
    for _, size, path, key in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES and path != sparing:
            with suppress(OSError):
                path.unlink()
                path.with_name(f"{key}.lock").unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
