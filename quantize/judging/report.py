"""What conversion measured, as it is stored with the network and as the user reads it."""

from collections.abc import Mapping
from typing import Any

from spikefold.network import INPUT, Network
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.judging.comparison import Comparison
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.widths import Widths, bit_range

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
    return {
        "weight_bits": widths.weight_bits,
        "time_bits": widths.time_bits,
        "layer_widths": _layer_widths(network),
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


def _layer_widths(network: Network) -> dict[str, dict[str, int]]:
    """Return the weight bits of each layer, and the time bits of the input and of spiking ones."""
    widths = {INPUT: {"time_bits": network.encoding.window.bit_length()}}
    for node in network.nodes:
        facts = node.describe()
        times = {"time_bits": facts["window"].bit_length()} if "window" in facts else {}
        widths[node.name] = {"weight_bits": facts["weight_bits"], **times}
    return widths


def format_report(report: Mapping[str, Any]) -> str:
    """Float and fixed-point results side by side."""
    layers = report["layer_widths"]
    weights, times = (
        bit_range([layer[key] for layer in layers.values() if key in layer])
        for key in ("weight_bits", "time_bits")
    )
    widths = f"{weights} weights and {times} times"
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
    each = (
        f"{name} {layer.get('weight_bits', '-')}/{layer.get('time_bits', '-')}"
        for name, layer in layers.items()
    )
    lines.append(f"weight bits/time bits: {', '.join(each)}")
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
