"""Adding a class with no new bitstream: python -m examples.learning.new_class

The plastic layer starts with nine classes. The frozen layer before it was trained on all ten.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

import spikefold as sf
from examples.common import raw_images, save_plot
from examples.learning.common import converted_network, learner, parse_options

FIRST_PASS, ANKLE_BOOT = 20_000, 9
SEEN = (0, 25, 50, 100, 200, 400, 800, 1600)


def main(argv: Sequence[str] | None = None) -> dict[str, list[float]]:
    options = parse_options("Adding a class.", "learning-new-class.png", argv)
    test = raw_images(options.data, "fashion-mnist", "t10k", 2000)
    x, y = raw_images(options.data, "fashion-mnist", "train", FIRST_PASS + SEEN[-1])
    known = np.flatnonzero(y[:FIRST_PASS] != ANKLE_BOOT)
    models = [sf.learn(converted_network(options), x[known], y[known])]

    with learner(models[0], options) as learn:
        models += [learn(x[FIRST_PASS:][a:b], y[FIRST_PASS:][a:b]) for a, b in pairwise(SEEN)]

    right = [model.run(test.x).argmax(axis=1) == test.y for model in models]
    groups = {
        "ankle boots, the new class": test.y == ANKLE_BOOT,
        "the others": test.y != ANKLE_BOOT,
    }
    curves = {name: [100 * hits[group].mean() for hits in right] for name, group in groups.items()}
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(list(map(str, SEEN)), curve, marker=".", label=name)
        print(f"{name}: {curve[0]:.1f}% before, {curve[-1]:.1f}% after")
    axes.set(xlabel="labelled samples, one in ten of the new class", ylabel="test accuracy (%)")
    axes.legend()
    save_plot(figure, options.out)
    return curves


if __name__ == "__main__":
    main()
