"""The design folders of release 0.1.0 open, and are migrated with nothing lost."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import spikefold as sf
from spikefold.generation import migration
from spikefold.generation.version import generator_digest
from spikefold.program.manifest import Manifest
from tests.release.stored import RESULTS, unpack_designs
from tests.spikefold.user import contents, shell

X = RESULTS["converted/x"]


@pytest.fixture(autouse=True)
def among_the_designs(tmp_path, monkeypatch):
    unpack_designs(tmp_path)
    monkeypatch.chdir(tmp_path)


def entries(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def change_manifest(folder, **changes):
    Path(folder, "manifest.json").write_text(json.dumps(entries(folder) | changes))


def as_if_generated_otherwise(folder, name):
    change_manifest(folder, digests=entries(folder)["digests"] | {name: "another digest"})


@pytest.mark.parametrize("name", ["ttfs", "folded", "learning", "generic"])
def test_a_design_keeps_its_settings_and_networks_and_gives_the_same_answers(name, caplog):
    before, networks = entries(name), {p: p.read_bytes() for p in Path(name).glob("*/*.spk")}
    with sf.connect(f"sim:{name}") as device:
        for path in networks:
            device.load(sf.load(path))
            outputs = device.run(RESULTS[f"{path.stem}/x"])
            np.testing.assert_allclose(outputs, RESULTS[f"{path.stem}/outputs"], rtol=1e-6)
    assert f"{name} was from another release" in caplog.text and "rtl/link.v" in caplog.text

    after = entries(name)
    for key in ("core", "board", "clock_hz", "baud", "prefix", "networks"):
        assert after[key] == before[key]
    for key in ("lanes", "banks", "prototypes"):
        assert after["capacity"].get(key) == before["capacity"].get(key)
    assert {path: path.read_bytes() for path in networks} == networks
    assert not list(Path(name).rglob("*.kept"))

    caplog.clear()
    migrated = contents(Path(name))
    sf.Design(name)
    assert contents(Path(name)) == migrated and not caplog.text


def test_a_command_keeps_the_old_bitstream_and_removes_the_stored_samples(capsys):
    bitstream = Path("ttfs/build/spikefold.bin").read_bytes()
    reply = shell(capsys)("flash ttfs")
    assert "generated again" in reply.err and "spikefold.bin.previous" in reply.err
    assert "Run `spikefold build` first" in reply.error
    assert Path("ttfs/build/spikefold.bin.previous").read_bytes() == bitstream
    left = {path.name for path in Path("ttfs").glob("[vb]*/**/*") if path.is_file()}
    assert left == {"lock", "spikefold.bin.previous"}


def test_an_edit_stays_in_use_if_its_file_is_generated_as_before():
    pins = Path("ttfs/rtl/pins.pcf")
    pins.write_text(edited := pins.read_text() + "# mine\n")
    Path("ttfs/notes.txt").write_text("mine")
    sf.Design("ttfs")
    assert pins.read_text() == edited and Path("ttfs/notes.txt").read_text() == "mine"
    sf.generate("ttfs/networks/dense.spk", board="icebreaker", out="ttfs", lanes=1, banks=1)
    assert next(pins.parent.glob("pins.pcf.*.kept")).read_text() == edited


def test_an_edit_that_cannot_stay_is_kept_and_is_not_reported_as_verified_or_built():
    for name in ("rtl/core.v", "rtl/top.v"):
        Path("ttfs", name).write_text(f"// my {name}")
        as_if_generated_otherwise("ttfs", name)
    design = sf.Design("ttfs")
    with pytest.raises(sf.FormatError, match=r"without your edits to rtl/core\.v") as refusal:
        design.verify(X[:1])
    assert Path(re.search(r"\S+\.kept", str(refusal.value))[0]).read_text() == "// my rtl/core.v"
    with pytest.raises(sf.FormatError, match=r"without your edits to rtl/top\.v"):
        design.build()
    assert design.verify(X[:1])["converted"].mismatches == 0


def test_sizes_that_this_release_does_not_know_and_a_clock_that_it_refuses(caplog):
    capacity = {"lanes": entries("folded")["capacity"]["lanes"], "sprockets": 3}
    change_manifest("folded", capacity=capacity, link="gone", estimate=None, clock_hz=400_000_000)
    manifest = sf.Design("folded").manifest
    assert (manifest.capacity.lanes, manifest.clock_hz) == (capacity["lanes"], 130_000_000)
    assert "gets the default clock" in caplog.text


def test_a_design_that_cannot_be_generated_again_is_left_alone():
    Path("ttfs/networks/dense.spk").unlink()
    before = contents(Path("ttfs"))
    with pytest.raises(sf.FormatError, match=r"no file .*dense\.spk"):
        sf.Design("ttfs")
    with pytest.raises(sf.FormatError, match="earlier release"):
        Manifest.read("ttfs")
    assert contents(Path("ttfs")) == before


def test_a_read_only_design_is_used_through_a_copy(monkeypatch, caplog):
    def refuse(source, target):  # File permissions would not stop a test that runs as root.
        if Path(source).parts[0] == "ttfs":
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    before, replace = contents(Path("ttfs")), Path.replace
    monkeypatch.setattr(Path, "replace", refuse)
    design = sf.Design("ttfs")
    assert design.verify(X[:1])["converted"].mismatches == 0
    with pytest.raises(sf.OutputError, match="Copy it to a folder that you can write"):
        design.build()
    assert contents(Path("ttfs")) == before and str(design.folder) in caplog.text


@pytest.mark.parametrize("source", ["hdl/ttfs/core.py", "hdl/verilog.py", "program/planner.py"])
def test_any_change_to_the_generating_source_is_noticed(source, monkeypatch):
    before, read = generator_digest(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * path.match(source))
    assert generator_digest.__wrapped__() != before


def test_a_design_of_this_format_is_migrated_from_its_recorded_settings(caplog):
    options = {"board": "ulx3s-25f", "goal": "area", "clock": 75, "baud": 115200}
    sf.generate("ttfs/networks/dense.spk", out="new", **options)
    generated = contents(Path("new"))
    change_manifest("new", generator="other code, which gives the same files")
    sf.Design("new")
    assert contents(Path("new")) == generated and not caplog.text

    change_manifest("new", generator="other code", capacity={})
    Path("new/rtl/core.v").write_text("// an earlier core")
    change_manifest(
        "new",
        digests=entries("new")["digests"] | {"rtl/core.v": migration.sha256(b"// an earlier core")},
    )
    sf.Design("new")
    assert contents(Path("new")) == generated and "changed rtl/core.v" in caplog.text
