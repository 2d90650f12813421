"""Data files: ``.npz``, ``.npy`` and IDX. Nothing is unpickled, and no more is read than asked."""

import gzip
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from spikefold.network.errors import DataError, OptionError
from spikefold.network.labels import accuracy

__all__ = ["MAX_BYTES", "Data", "accuracy", "load_data"]

MAX_BYTES = 4 << 30
"""The most that one array may take in memory."""

_PIECE_BYTES = 1 << 22
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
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
_SAVE = 'Save it with numpy.savez("data.npz", x=samples, y=labels); y is optional.'

Stream = IO[bytes] | BufferedIOBase


class Data(NamedTuple):
    x: NDArray[Any]
    """``[samples, ...]``, in the file's own type."""
    y: NDArray[Any] | None


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


class _Part(NamedTuple):
    """The leading samples of an array that holds ``total`` of them."""

    values: NDArray[Any]
    total: int


def load_data(path: str | PathLike[str], limit: int | None = None) -> Data:
    """Read the first ``limit`` samples of a file, or all of them, with their labels if any."""
    path = Path(path)
    if limit is not None and limit < 1:
        raise OptionError(f"the limit must be at least 1 sample, not {limit}.")
    if not path.is_file():
        problem = f"{path} is a folder" if path.is_dir() else f"there is no file {path}"
        raise DataError(f"{problem}. Name an .npz, .npy or IDX file of samples.")
    try:
        x, y = _READERS.get(path.suffix.lower(), _read_idx_pair)(path, limit)
    except DataError:
        raise
    except _DAMAGE as error:
        raise DataError(
            f"{path} is truncated, damaged or not what its name says ({str(error).rstrip('.')}). "
            "Copy or save it again."
        ) from error
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}.") from error
    if y is not None and y.total != x.total:
        raise DataError(f"{path} has {x.total} samples and {y.total} labels. Give one for each.")
    return Data(x.values, None if y is None else y.values)


def _read_npz(path: Path, limit: int | None) -> tuple[_Part, _Part | None]:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}

        def read(name: str) -> _Part:
            with archive.open(members[name]) as stream:
                return _read_array(f"{name!r} in {path}", stream, _npy_header(stream), limit)

        if len(members) == 1:
            return read(*members), None
        # Any other array may be the labels under another name, which must not go unused quietly.
        names = {name.lower(): name for name in members}
        if "x" not in names or "y" not in names:
            held = ", ".join(map(repr, list(members)[:8])) or "no arrays"
            raise DataError(f"{path} holds {held}, and not 'x' and 'y'. {_SAVE}")
        return read(names["x"]), read(names["y"])


def _read_npy(path: Path, limit: int | None) -> tuple[_Part, None]:
    with path.open("rb") as stream:
        return _read_array(str(path), stream, _npy_header(stream), limit), None


def _read_idx_pair(path: Path, limit: int | None) -> tuple[_Part, _Part | None]:
    samples = _read_idx(path, limit)
    stem = re.sub(r"images([-._])idx\d", r"labels\1idx1", path.name.removesuffix(".gz"))
    if stem != path.name.removesuffix(".gz"):
        for labels in (path.with_name(stem), path.with_name(f"{stem}.gz")):
            if labels.is_file():
                return samples, _read_idx(labels, limit)
    return samples, None


def _read_idx(path: Path, limit: int | None) -> _Part:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        zeros, kind, dimensions = struct.unpack(">HBB", stream.read(4).ljust(4))
        if zeros or kind not in _IDX_TYPES:
            raise DataError(f"{path} is not an .npz, .npy or IDX file. {_SAVE}")
        shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
        header = _Header(shape, False, np.dtype(_IDX_TYPES[kind]))
        return _read_array(str(path), stream, header, limit)


def _npy_header(stream: Any) -> _Header:
    first_version = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    return _Header(*read(stream))


def _read_array(what: str, stream: Stream, header: _Header, limit: int | None) -> _Part:
    shape, fortran_order, dtype = header
    if dtype.kind not in "biuf":
        held = "pickled objects" if dtype.hasobject else f"{dtype} values"
        raise DataError(f"{what} holds {held}. Save one rectangular array of real numbers.")
    if not shape or min(shape) < 1:
        raise DataError(f"{what} is shaped {shape}, so it holds no samples.")
    count = min(shape[0], limit or shape[0])
    stored = shape if fortran_order else (count, *shape[1:])
    size = math.prod(stored) * dtype.itemsize
    if size > MAX_BYTES:
        raise DataError(
            f"{what} takes {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB. "
            "Save fewer samples, or read fewer with --limit."
        )
    content = bytearray()  # Grown piece by piece, so that a damaged header cannot claim memory.
    while len(content) < size:
        if not (piece := stream.read(min(_PIECE_BYTES, size - len(content)))):
            raise EOFError(f"{what} ends early")
        content += piece
    stream.read(1)  # Reaching the end is what makes gzip compare its checksum.
    values = np.frombuffer(content, dtype).reshape(stored, order="F" if fortran_order else "C")
    return _Part(values[:count].astype(dtype.newbyteorder("="), copy=False), shape[0])


_READERS: dict[str, Callable[[Path, int | None], tuple[_Part, _Part | None]]] = {
    ".npz": _read_npz,
    ".npy": _read_npy,
}
