"""``manifest.json``: what a design folder's hardware is, for whatever must talk to it."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, Self

from spikefold.network.errors import FormatError
from spikefold.network.folders import undo_interrupted_change
from spikefold.program.capacity import Capacity
from spikefold.program.chip import Resources
from spikefold.program.core import CORES
from spikefold.program.link import LinkCapacity

VERSION = 1
FILE_NAME = "manifest.json"
GENERIC = "generic"
DEFAULT_LINK = "uart"
PREFIX, PREFIX_PATTERN = "spikefold", re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")

_KEY = "spikefold_design"  # It holds the version, and tells this manifest from other tools'.
_UPGRADE = "Upgrade spikefold to open it."


@dataclass(frozen=True, kw_only=True)
class Manifest:
    board: dict[str, Any]
    """The board's ``name`` and the entries of its file, so that the folder stands alone."""
    capacity: Capacity
    link: LinkCapacity
    clock_hz: int
    """What the PLL really gives, to the nearest hertz."""
    host_link: str = DEFAULT_LINK
    """The name of a module in ``boards/links``."""
    link_settings: dict[str, Any]
    """That link's own settings, such as ``baud``. In the file they stand among the other keys."""
    networks: tuple[str, ...]
    """The ``.spk`` files that the core was planned for, relative to the folder."""
    estimate: Resources
    prefix: str = PREFIX
    """The modules are ``<prefix>_core`` and ``<prefix>_link``."""
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file as it was generated, to tell it from the user's own work."""

    def __post_init__(self) -> None:
        numbers = [self.clock_hz, *self.capacity.sizes.values()]
        for record in (self.link, self.estimate):
            numbers += asdict(record).values()
        if not all(isinstance(number, int) and 0 <= number < 2**32 for number in numbers):
            raise ValueError("a size is not an unsigned 32-bit integer")
        if not (self.clock_hz and self.networks):
            raise ValueError("it needs a clock and a network")
        if not PREFIX_PATTERN.fullmatch(self.prefix):
            raise ValueError("its prefix is not an identifier")
        for path in map(PurePosixPath, [*self.networks, *self.digests]):
            if str(path.parent) not in (".", "networks", "rtl") or not path.suffix:
                raise ValueError(f"{path} is not a file in the folder, networks/ or rtl/")

    @property
    def is_generic(self) -> bool:
        """Whether the design is exported Verilog, which has no top level and no bitstream."""
        return self.board == {"name": GENERIC}

    def to_json(self) -> str:
        entries = asdict(self) | {"capacity": self.capacity.sizes}
        settings = entries.pop("link_settings")
        return json.dumps(
            {_KEY: VERSION, "core": self.capacity.core} | entries | settings, indent=2
        )

    @classmethod
    def read(cls, folder: str | PathLike[str]) -> Self:
        undo_interrupted_change(Path(folder))
        path = Path(folder, FILE_NAME)
        if not path.is_file():
            raise FormatError(
                f"{folder} is not a design: it has no {FILE_NAME}. `spikefold generate` makes one."
            )
        try:
            return cls._parse(path, json.loads(path.read_bytes()))
        except FormatError:
            raise
        except OSError as error:
            raise FormatError(f"cannot read {path}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise FormatError(
                f"{path} is damaged or not a design's manifest ({cause[:200]}). "
                "Make the design anew with `spikefold generate`, in a new folder."
            ) from error

    @classmethod
    def _parse(cls, path: Path, entries: dict[str, Any]) -> Self:
        if (version := entries[_KEY]) > VERSION:
            raise FormatError(
                f"{path} is in design format {version}, and this release reads up to {VERSION}. "
                f"{_UPGRADE}"
            )
        if (core := entries["core"]) not in CORES:
            raise FormatError(f"{path} describes the unknown core {core!r}. {_UPGRADE}")
        known = {_KEY, "core", *(entry.name for entry in fields(cls))}
        return cls(
            board=dict(entries["board"]),
            capacity=CORES[core].capacity_type.from_sizes(entries["capacity"]),
            link=LinkCapacity(**entries["link"]),
            clock_hz=entries["clock_hz"],
            host_link=entries.get("host_link", DEFAULT_LINK),
            link_settings={key: value for key, value in entries.items() if key not in known},
            networks=tuple(entries["networks"]),
            estimate=Resources(**entries["estimate"]),
            prefix=entries.get("prefix", PREFIX),
            digests=dict(entries["digests"]),
        )
