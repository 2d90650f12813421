"""Accuracy against the number of loops: python -m examples.folded.loops"""

from collections.abc import Sequence

from examples.common import DATA_SETS, parse_options
from examples.folded.sweep import Curves, Task, report

LOOPS = (1, 2, 5, 10, 20, 50, 100, 199)


def measure(task: Task, counts: Sequence[int]) -> Curves:
    scores = [[task.score(model) for model in task.trained(loops=loops)] for loops in counts]
    return {"coupled map": scores}


def main(argv: Sequence[str] | None = None) -> dict[str, Curves]:
    options = parse_options("Accuracy against the number of loops.", "folded-loops.png", argv)
    counts = LOOPS[::3] if options.quick else LOOPS
    results = {name: measure(Task.load(name, options), counts) for name in DATA_SETS}
    report("loops", counts, results, options)
    return results


if __name__ == "__main__":
    main()
