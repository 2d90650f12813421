"""What conversion measured, as it is stored with the network and as the user reads it."""

from collections.abc import Mapping
from typing import Any

from spikefold.network import Network
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.judging.comparison import Comparison
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.widths import Widths

_ROWS = {"calibration": "calibration, held out", "test": "test"}
_COLUMNS = {
    "float_accuracy": "float",
    "fixed_accuracy": "fixed",
    "likely_loss": "likely loss",
    "agreement": "agreement",
    "error": "error",
    "float_reconstruction": "float MSE",
    "fixed_reconstruction": "fixed MSE",
    "float_metric": "float score",
    "fixed_metric": "fixed score",
}


def make_report(
    network: Network,
    widths: Widths,
    standard: Standard,
    calibration: Comparison | None,
    test: Comparison | None,
    warning: str | None,
    result: ResultChoice,
) -> dict[str, Any]:
    lone = {"decision_level": standard.reading.level} if network.outputs == network.steps else {}
    return widths._asdict() | {
        "task": standard.task,
        **lone,
        "output": {"index": result.index, "results": list(result.results)}
        if result.several
        else None,
        "aim": standard.wording,
        "warning": warning,
        "calibration": calibration and standard.figures(calibration),
        "test": test and standard.figures(test),
        "spikes_per_sample": {
            name: (1 - shares[0]) * network.spans[name].size * network.steps
            for name, shares in network.activity.items()
        },
    }


def format_report(report: Mapping[str, Any]) -> str:
    """Float and fixed-point results side by side."""
    widths = Widths(report["weight_bits"], report["time_bits"])
    rows = {title: report[key] for key, title in _ROWS.items() if report[key]}
    columns = [key for key in _COLUMNS if any(row.get(key) is not None for row in rows.values())]
    lines = [f"{widths}, for this {report['task']}; the aim is {report['aim']}"]
    if output := report.get("output"):
        index, results = output["index"], output["results"]
        lines.append(
            f"took --output {index} of the model's {len(results)} results: {results[index]}"
        )
    if rows:
        lines.append(f"{'':21}{'samples':>9}" + "".join(f"{_COLUMNS[key]:>12}" for key in columns))
    for title, row in rows.items():
        cells = (_cell(key, row.get(key)) for key in columns)
        lines.append(f"{title:21}{row['samples']:9}" + "".join(f"{cell:>12}" for cell in cells))
    spikes = ", ".join(f"{name} {count:.1f}" for name, count in report["spikes_per_sample"].items())
    if tuning := report.get("tuning"):
        lines += _tuning_lines(tuning)
    return "\n  ".join([*lines, f"spikes a sample: {spikes}"])


def _cell(key: str, value: float | None) -> str:
    share = not key.endswith(("_reconstruction", "_metric"))
    return "-" if value is None else format(value, ".2%" if share else ".4g")


def _tuning_lines(tuning: Mapping[str, Any]) -> list[str]:
    lines = [f"{'training, held out':21}{tuning['measure']:>14}{'spikes a neuron':>17}{'work':>7}"]
    lines.append(f"{'  float':21}{tuning['float']['error']:14.2%}")
    for key, title in (("plain", "plain"), ("tuned", "fine-tuned")):
        if score := tuning[key]:
            work = score["work"] / (tuning["plain"]["work"] or 1)
            kept = "  kept" if key == tuning["kept"] else ""
            lines.append(
                f"  {title:19}{score['error']:14.2%}{score['spikes']:17.3f}{work:7.0%}{kept}"
            )
    return lines
