import os
import shlex


def mock_loader(folder, monkeypatch, output="Done", status=0):
    """Put a stand-in for openFPGALoader on PATH. Returns a function that gives its arguments."""
    program, record = folder / "bin" / "openFPGALoader", folder / "arguments"
    program.parent.mkdir()
    program.write_text(
        f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {shlex.quote(str(record))}\n"
        f"echo {shlex.quote(output)} >&2\nexit {status}\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return lambda: record.read_text().splitlines() if record.exists() else None
