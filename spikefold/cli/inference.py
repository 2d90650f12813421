"""The command that runs a network."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from spikefold.cli import options
from spikefold.cli.terminal import progress, show

_GOLDEN = "golden"


def infer(
    net: options.Net,
    data: options.Data,
    device: Annotated[
        str, Option(metavar="golden|sim:DIR|PORT", help="A model, a virtual or a real board.")
    ] = _GOLDEN,
    baud: options.PortBaud = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help=options.LIMIT)] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="OUT.npy", help="Save the outputs.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Run data through a network."""
    from spikefold.data import Wanted, load_data
    from spikefold.inference import on_device, on_golden
    from spikefold.network import load
    from spikefold.network.errors import OptionError
    from spikefold.outputs import check_array_path, save_array

    if baud and device == _GOLDEN:
        raise OptionError("--baud is for a serial port. Name the port with --device.")
    with progress():
        if out:
            check_array_path(out, reading=data)
        network = load(net)
        samples = load_data(data, limit, Wanted.by(network))
        if device == _GOLDEN:
            inference = on_golden(network, samples)
        else:
            inference = on_device(network, samples, device, baud)
        if out:
            save_array(out, inference.outputs)
    lines = inference_lines(inference.figures) + ([f"Wrote {out}"] if out else [])
    show(inference.figures, *lines, as_json=as_json)


def inference_lines(figures: dict[str, Any]) -> list[str]:
    templates = {
        "samples": "Samples: {samples:,}",
        "accuracy": "Accuracy: {accuracy:.2%}",
        "spikes_per_neuron": "Spikes a hidden neuron: {spikes_per_neuron:.3f}",
        "input_spikes": "Input spikes a sample: {input_spikes:,.1f}",
        "latency_us": "Latency: {latency_cycles:,.1f} cycles, {latency_us:,.2f} µs at "
        "{clock_mhz:g} MHz",
        "interval_us": "Interval: {interval_cycles:,.1f} cycles, {interval_us:,.2f} µs",
        "link_us": "The serial link's own time: {link_us:,.0f} µs a sample",
    }
    return [
        line.format(**figures) for key, line in templates.items() if figures.get(key) is not None
    ]
