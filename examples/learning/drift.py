"""A sensor that drifts, with and without learning: python -m examples.learning.drift"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

import spikefold as sf
from examples.common import raw_images, save_plot
from examples.learning.common import converted_network, learner, parse_options
from spikefold.data import Data, accuracy

FIRST_PASS, SPELL = 20_000, 250
# In each spell, the pixels by which the camera has slipped, and its brightness.
CAMERA = [(0, 1.0)] * 2 + [(0, 0.9), (1, 0.85), (1, 0.8), (1, 0.75)] + [(2, 0.7)] * 8


def seen_by(data: Data, slip: int, brightness: float) -> Data:
    """The images through a camera that has slipped by some pixels, so that black comes in."""
    x = np.roll(data.x, slip, axis=-1)
    x[..., :slip] = 0
    return Data(np.rint(x * brightness).astype(np.uint8), data.y)


def main(argv: Sequence[str] | None = None) -> dict[str, list[float]]:
    options = parse_options("A sensor that drifts.", "learning-drift.png", argv)
    frozen, test = (
        converted_network(options),
        raw_images(options.data, "fashion-mnist", "t10k", 2000),
    )
    x, y = raw_images(options.data, "fashion-mnist", "train", FIRST_PASS + SPELL * len(CAMERA))
    deployed = sf.learn(frozen, x[:FIRST_PASS], y[:FIRST_PASS])

    curves: dict[str, list[float]] = {"learning on the board": [], "as converted": []}
    with learner(deployed, options) as learn:
        for spell, camera in enumerate(CAMERA):
            part = slice(FIRST_PASS + spell * SPELL, FIRST_PASS + (spell + 1) * SPELL)
            adapted = learn(*seen_by(Data(x[part], y[part]), *camera), rate=(1 / 16, 1 / 128))
            for curve, model in zip(curves.values(), (adapted, frozen), strict=True):
                curve.append(100 * accuracy(model.run(seen_by(test, *camera).x), test.y))

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes, seen = figure.subplots(), [SPELL * (n + 1) for n in range(len(CAMERA))]
    for name, curve in curves.items():
        axes.plot(seen, curve, marker=".", label=name)
        print(f"{name}: {curve[0]:.1f}% at first, {curve[-1]:.1f}% at the end")
    axes.axvspan(seen[1], seen[6], color="0.92", label="the camera slips and dims")
    axes.set(xlabel="labelled samples", ylabel="Fashion-MNIST test accuracy (%)")
    axes.legend()
    save_plot(figure, options.out)
    return curves


if __name__ == "__main__":
    main()
