"""Running the C++ compiler on a model."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from spikefold.network.errors import ToolError
from spikefold.sim.compiled.models import Model


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not shutil.which(command[0]):
        raise ToolError(
            f"a compiled simulation needs a C++ compiler, and there is no {command[0]}. Install "
            "one (`sudo apt install g++`, or `xcode-select --install`), or name yours in CXX."
        )
    return command


def build(files: Mapping[str, bytes], model: Model, arguments: Sequence[str]) -> bytes:
    """Write the model's C++ beside the ``files``, and compile with these ``arguments``."""
    compiler = find_compiler()
    with tempfile.TemporaryDirectory(prefix="spikefold-") as name:
        work = Path(name)
        for file, content in files.items():
            (work / file).write_bytes(content)
        options = ("-std=c++17", "-DNDEBUG", "-w", *model.write(work))
        done = subprocess.run(
            [*compiler, *options, *arguments, "-o", "product"],
            cwd=work,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            cause = errors[0][:300] if errors else f"exit status {done.returncode}"
            raise ToolError(
                f"{compiler[0]} could not compile the simulation: {cause}. "
                "It needs a C++17 compiler: name one in CXX."
            )
        return (work / "product").read_bytes()
