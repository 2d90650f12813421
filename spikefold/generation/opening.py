"""Opening a design folder, which is first brought up to date if other code generated it."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from spikefold.generation.version import generator_digest
from spikefold.program.manifest import Origin


@dataclass(frozen=True)
class OpenedDesign:
    folder: Path
    """The folder that was named or, if that is out of date and read-only, a temporary copy."""
    set_aside: dict[str, Path] = field(default_factory=dict)
    """Each file whose edits were just taken out of use, and where the user's version is kept."""


def open_design(folder: str | PathLike[str]) -> OpenedDesign:
    """Check a design folder, and migrate it if this release would generate other files."""
    origin = Origin.read(folder)
    if origin.generator in (None, generator_digest()):
        return OpenedDesign(Path(folder))
    from spikefold.generation.migration import migrate  # It needs Amaranth, which is slow to load.

    return OpenedDesign(*migrate(Path(folder), origin))
