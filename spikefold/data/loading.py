"""Choosing the reader for a path, and turning its failures into one clear error."""

import gzip
import struct
import tokenize
import zipfile
import zlib
from os import PathLike
from pathlib import Path

from spikefold.data.arrays import read_idx, read_npy, read_npz
from spikefold.data.reading import Data, Wanted
from spikefold.data.tables import read_table
from spikefold.network.errors import DataError, OptionError, SpikefoldError

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_DAMAGE = (
    EOFError,
    ValueError,
    RuntimeError,
    struct.error,
    tokenize.TokenError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
)


def load_data(
    path: str | PathLike[str], limit: int | None = None, wanted: Wanted | None = None
) -> Data:
    """Read a file or a folder of images, with the labels if there are any.

    ``limit`` takes a file's first samples, and spreads a folder's evenly over its classes.
    """
    path = Path(path)
    if limit is not None and limit < 1:
        raise OptionError(f"the limit must be at least 1 sample, not {limit}.")
    try:
        return _read(path, limit, wanted or Wanted())
    except _DAMAGE as error:
        if isinstance(error, SpikefoldError):
            raise
        raise DataError(
            f"{path} is truncated, damaged or not what its name says ({str(error).rstrip('.')}). "
            "Copy or save it again."
        ) from error
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}.") from error


def _read(path: Path, limit: int | None, wanted: Wanted) -> Data:
    if path.is_dir():
        from spikefold.data.images import read_images  # Only folders need Pillow.

        return read_images(path, limit, wanted)
    if not path.is_file():
        raise DataError(
            f"there is no file {path}. Name an .npz, .npy, IDX or CSV file, or a folder of images."
        )
    if path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        return read_table(path, limit, wanted)
    return {".npz": read_npz, ".npy": read_npy}.get(path.suffix.lower(), read_idx)(path, limit)
