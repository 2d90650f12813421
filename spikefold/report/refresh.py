"""When a build's report is written anew, and which samples it shows."""

import hashlib
import logging
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from spikefold.boards.toolchain.bitstream import Build
from spikefold.network.files import write_atomically
from spikefold.program.manifest import FILE_NAME

if TYPE_CHECKING:
    from spikefold.design import Design

logger = logging.getLogger(__name__)

MOST_SAMPLES = 100


def refresh_report(design: "Design", build: Build, x: NDArray[Any] | None) -> None:
    """With no samples ``x``, a report that is up to date stays, whatever samples it shows."""
    sources = [design.folder / name for name in (FILE_NAME, *design.manifest.networks)]
    sources += [build.bitstream.with_name("build.json")]
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in sources if path.is_file()]
    stamp = hashlib.sha256(repr((digests, version("spikefold"))).encode()).hexdigest()
    ending = f"<!-- {stamp} -->\n".encode()
    if x is None and build.report.is_file() and build.report.read_bytes().endswith(ending):
        return
    logger.info("Writing the report")
    from spikefold.report.build import build_page

    page = build_page(design, build, x)
    write_atomically(build.report, page.encode(errors="replace") + ending)
