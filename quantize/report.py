"""What conversion measured, as it is stored with the network and as the user reads it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from spikefold.network import INPUT, Network
from spikefold.network.encoding import Floats
from spikefold.quantize.quality import Quality, Standard
from spikefold.quantize.widths import Widths

_ROWS = {"calibration": "calibration, held out", "test": "test"}
_COLUMNS = {
    "float_accuracy": "float",
    "fixed_accuracy": "fixed",
    "likely_loss": "likely loss",
    "agreement": "agreement",
    "error": "error",
}


def measure_activity(network: Network, x: Floats) -> dict[str, tuple[float, ...]]:
    """For the input and each spiking layer, the share of its values at each code."""
    names = (INPUT, *(node.name for node in network.nodes if node.spiking))
    counts = {name: np.zeros(network.spans[name].high + 1, np.int64) for name in names}
    for values in map(network.evaluate, network.chunks(x)):
        for name, count in counts.items():
            count += np.bincount(values[name].ravel(), minlength=len(count))
    return {name: tuple((count / count.sum()).tolist()) for name, count in counts.items()}


def make_report(
    network: Network,
    widths: Widths,
    standard: Standard,
    calibration: Quality,
    test: Quality | None,
    warning: str | None,
) -> dict[str, Any]:
    return widths._asdict() | {
        "task": standard.task,
        "aim": standard.limits(calibration),
        "warning": warning,
        "calibration": asdict(calibration),
        "test": asdict(test) if test else None,
        "spikes_per_sample": {
            name: (1 - shares[0]) * network.spans[name].size
            for name, shares in network.activity.items()
        },
    }


def format_report(report: Mapping[str, Any]) -> str:
    """Float and fixed-point results side by side."""
    widths = Widths(report["weight_bits"], report["time_bits"])
    rows = {title: report[key] for key, title in _ROWS.items() if report[key]}
    columns = [key for key in _COLUMNS if any(row[key] is not None for row in rows.values())]
    lines = [
        f"{widths}, for a {report['task']}; the aim is {report['aim']}",
        f"{'':21}{'samples':>9}" + "".join(f"{_COLUMNS[key]:>12}" for key in columns),
    ]
    for title, row in rows.items():
        cells = ("-" if row[key] is None else f"{row[key]:.2%}" for key in columns)
        lines.append(f"{title:21}{row['samples']:9}" + "".join(f"{cell:>12}" for cell in cells))
    spikes = ", ".join(f"{name} {count:.1f}" for name, count in report["spikes_per_sample"].items())
    return "\n  ".join([*lines, f"spikes a sample: {spikes}"])
