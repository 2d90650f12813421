"""Accuracy against θ, the length of a time slot: python -m examples.folded.theta"""

from collections.abc import Sequence

from examples.common import DATA_SETS, parse_options
from examples.folded.sweep import Curves, Task, report

THETAS = (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4, 8)


def measure(task: Task, thetas: Sequence[float]) -> Curves:
    """Networks trained with the coupled map, on that map and on the delay equation itself."""
    coupled, exact = [], []
    for theta in thetas:
        models = list(task.trained(theta=theta))
        coupled.append([task.score(model) for model in models])
        for model in models:
            model.solver = "parts"
        exact.append([task.score(model) for model in models])
    return {"coupled map": coupled, "same weights, delay equation": exact}


def main(argv: Sequence[str] | None = None) -> dict[str, Curves]:
    options = parse_options("Accuracy against θ.", "folded-theta.png", argv)
    thetas = THETAS[::4] if options.quick else THETAS
    results = {name: measure(Task.load(name, options), thetas) for name in DATA_SETS}
    report("θ", thetas, results, options)
    return results


if __name__ == "__main__":
    main()
