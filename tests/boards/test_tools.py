import os
import subprocess
import sys

import pytest

from spikefold.boards.toolchain.tools import _compile_once, run_tool
from spikefold.network.errors import ToolError


def test_a_failure_gives_the_cause_and_keeps_the_log(tmp_path):
    (tmp_path / "bad.v").write_text("module bad(;\n")
    with pytest.raises(ToolError, match=r"yosys failed: bad.v:1: syntax error.*yosys\.log"):
        run_tool("yosys", ["bad.v"], cwd=tmp_path, log=tmp_path / "yosys.log")
    assert "syntax error" in (tmp_path / "yosys.log").read_text()


def test_a_missing_tool_is_named(tmp_path):
    with pytest.raises(ToolError, match="yowasp-nextpnr-absent is not installed"):
        run_tool("nextpnr-absent", [], cwd=tmp_path)


def test_of_two_first_runs_at_once_one_compiles_and_says_so(tmp_path):
    script = (
        "import logging; logging.basicConfig(level='INFO')\n"
        "from spikefold.boards.toolchain.tools import run_tool\n"
        "print(run_tool('icepll', ['-i', '12', '-o', '48'], cwd='.'))"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    env = os.environ | {"YOWASP_CACHE_DIR": str(tmp_path / "cold")}
    runs = [
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=env, **options)
        for _ in range(2)
    ]
    said = "".join(run.communicate()[0] for run in runs)
    assert said.count("DIVF: 63") == 2
    assert said.count("Compiling yowasp-icepll") == 1
    assert "Preparing to run" not in said


def test_a_compiled_tool_with_a_flipped_bit_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path))

    def as_a_new_process():
        _compile_once.cache_clear()
        assert "DIVF: 63" in run_tool("icepll", ["-i", "12", "-o", "48"], cwd=tmp_path)

    as_a_new_process()
    (compiled,) = tmp_path.glob("*/*.wasm/*")
    damaged = bytearray(compiled.read_bytes())
    damaged[len(damaged) // 4] ^= 1
    compiled.write_bytes(damaged)
    as_a_new_process()
    assert compiled.read_bytes() != damaged
