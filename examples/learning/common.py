"""What the learning examples share: their options, their network and their device."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import spikefold as sf
from examples.common import bundled_model, plot_parser, raw_images, require_data


def parse_options(
    description: str, plot: str, argv: Sequence[str] | None, *, needs_data: bool = True
) -> argparse.Namespace:
    parser = plot_parser(description, plot)
    parser.add_argument(
        "--device",
        default="virtual",
        help="virtual (a design is generated beside the plot), golden, sim:DIR or a serial port",
    )
    options = parser.parse_args(argv)
    if needs_data:
        options.data = require_data(parser)
    return options


def converted_network(options: argparse.Namespace) -> sf.Network:
    """The demo's Fashion-MNIST classifier, at 4 bits."""
    calibration = raw_images(options.data, "fashion-mnist", "train", 512).x
    return sf.convert(bundled_model(), calibration, weight_bits=4, time_bits=4)


@contextmanager
def learner(
    network: sf.Network, options: argparse.Namespace
) -> Iterator[Callable[..., sf.Network]]:
    """``learn`` of a device that holds the network. Each call goes on from the one before."""
    if options.device == "golden":

        def learn(*stream: object, **keywords: object) -> sf.Network:
            nonlocal network
            network = sf.learn(network, *stream, **keywords)
            return network

        yield learn
        return
    address = options.device
    if address == "virtual":
        folder = options.out.parent / "learning-design"
        sf.generate(network, board="ulx3s-25f", out=folder, learning=True)
        address = f"sim:{folder}"
    with sf.connect(address) as device:
        device.load(network)
        yield device.learn
