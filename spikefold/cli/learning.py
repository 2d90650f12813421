"""The command that teaches a network's plastic layer."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from spikefold.cli import options
from spikefold.cli.terminal import filled, progress, show


def learn(
    net: options.Net,
    data: options.Data,
    out: Annotated[Path, Option("--out", "-o", metavar="NET2", help="The .spk file to write.")],
    on: options.DeviceOptions,
    law: Annotated[
        str | None,
        Option(
            "--law",
            metavar="LAW",
            help="hebbian, competitive, differential-hebbian or differential-competitive. Unset, "
            "it is the one that NET last learned by, or else competitive.",
        ),
    ] = None,
    rate: Annotated[
        str | None,
        Option(metavar="C[,C]", help="A power of two such as 1/32, or a first and a last one."),
    ] = None,
    prototypes: Annotated[
        int | None, Option(metavar="N", min=1, help="For a new plastic layer. Unset, it is 100.")
    ] = None,
    over: Annotated[
        str | None,
        Option(metavar="LAYER", help="What a new layer reads. Unset, the last spiking layer."),
    ] = None,
    unsupervised: Annotated[
        bool, Option("--unsupervised", help="Use labels only to name the prototypes afterwards.")
    ] = False,
    shuffle: Annotated[
        bool, Option("--shuffle", help="Mix the samples first, always in the same way.")
    ] = False,
    limit: options.Limit = None,
    label_column: options.LabelColumn = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn in a plastic last layer, on the golden model or a board."""
    from spikefold.data import DataHints, load_data
    from spikefold.network import load
    from spikefold.network.files import check_writable
    from spikefold.network.spk import check_replaceable
    from spikefold.running.learning import learn_from

    with progress():
        check_writable(out.parent)
        check_replaceable(out)
        network = load(net)
        learned, figures = learn_from(
            network,
            load_data(data, limit, DataHints.for_networks(network), label_column=label_column),
            address=on.address,
            baud=on.baud,
            unsupervised=unsupervised,
            shuffle=shuffle,
            law=law,
            rate=None if rate is None else _rates(rate),
            prototypes=prototypes,
            over=over,
        )
        learned.save(out)
    show(
        {"network": out, **figures}, *_lines(figures), f"Wrote {out}: {learned!r}", as_json=as_json
    )


def _rates(text: str) -> tuple[float, float]:
    """Parse ``1/32``, ``0.125`` or ``1/8,1/128`` into a first and a last rate."""
    first, comma, last = text.partition(",")
    return options.number("--rate", first), options.number("--rate", last if comma else first)


def _lines(figures: dict[str, Any]) -> list[str]:
    templates = {
        "samples": "Learned from {samples:,} samples by the {law} law ({prototypes:,} prototypes)",
        "accuracy_before": "Accuracy on them before: {accuracy_before:.2%}",
        "accuracy": "Accuracy on them now: {accuracy:.2%}. Test on other data with `infer`.",
        "step_cycles": "A learning step: {step_cycles:,.1f} cycles",
    }
    return filled(templates, figures)
