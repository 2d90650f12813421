"""Check that another checkout generates the same hardware as this one, byte for byte.

    python -m bench.same_hardware OTHER_CHECKOUT

It compares ``core.v`` and each network's memory images, for designs that between them hold every
core, every kind of layer and every chip family. A change that only moves Python must pass. Both
checkouts read this one's ``.spk`` files, so conversion plays no part.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_TRAINED, _SMALL = ROOT / "bench/networks", ROOT / "tests/release/0.1.0/networks"

DESIGNS: dict[str, tuple[Path, dict[str, Any]]] = {
    "dense": (_TRAINED / "tuned-dense-mnist.spk", {"board": "ulx3s-25f"}),
    "dense-ice40": (_TRAINED / "record-mnist.spk", {"board": "icebreaker"}),
    "dense-gowin": (_TRAINED / "record-small-mnist.spk", {"board": "tang-nano-9k"}),
    "dense-latency": (_TRAINED / "record-mnist.spk", {"board": "ulx3s-85f", "goal": "latency"}),
    "lenet": (_TRAINED / "tuned-lenet5-mnist.spk", {"board": "ulx3s-25f"}),
    "lenet-ice40": (_TRAINED / "tuned-lenet5-mnist.spk", {"board": "icebreaker"}),
    "vgg": (_TRAINED / "tuned-vgg-fashion-mnist.spk", {"board": "ulx3s-85f"}),
    "rate-coded": (_TRAINED / "rate-coded.spk", {"board": "ulx3s-25f"}),
    "sew-resnet": (_TRAINED / "sew-resnet.spk", {"board": "ulx3s-85f"}),
    "learning": (_TRAINED / "tuned-dense-mnist.spk", {"board": "ulx3s-25f", "learning": True}),
    "plastic": (_SMALL / "plastic.spk", {"board": "tang-nano-9k"}),
    "branches": (_SMALL / "conv.spk", {"board": "generic"}),
    "folded": (_SMALL / "folded.spk", {"board": "ulx3s-45f"}),
    "folded-ice40": (_SMALL / "folded.spk", {"board": "icebreaker"}),
}


def write_hardware(out: Path) -> None:
    """Runs once in each checkout, so it uses only names that the first release documents."""
    import spikefold as sf
    from spikefold.program.image import packets

    assert Path(sf.__file__).is_relative_to(os.environ["PYTHONPATH"]), sf.__file__
    for name, (path, options) in DESIGNS.items():
        capacity = sf.generate(path, out=out / name, **options).manifest.capacity
        program = packets(capacity.compile(sf.load(path)), capacity.port_bytes)
        (out / name / "images").write_bytes(b"".join(program))


def compare(other: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        for checkout, out in ((ROOT, ours), (other.resolve(), theirs)):
            # With -P, Python does not look for modules beside this file.
            command = [sys.executable, "-P", __file__, "--write", str(out)]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
        all_same = True
        for name in DESIGNS:
            differing = [
                file
                for file in ("rtl/core.v", "images")
                if (ours / name / file).read_bytes() != (theirs / name / file).read_bytes()
            ]
            print(f"{name}: {'differs in ' + ' and '.join(differing) if differing else 'the same'}")
            all_same &= not differing
    return all_same


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", folder]:
            write_hardware(Path(folder))
        case [checkout] if Path(checkout, "spikefold").is_dir():
            sys.exit(0 if compare(Path(checkout)) else 1)
        case _:
            sys.exit(__doc__)
