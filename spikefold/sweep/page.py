"""The page that shows a sweep."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.figure import Figure

from spikefold.report.rendering import ACCENT, MUTED, drawing, inline_svg, render
from spikefold.sweep.points import Point, front_of

_MEASURES = {
    "accuracy": "accuracy",
    "agreement": "agreement with float",
    "error": "error against float",
}


def sweep_page(points: Sequence[Point], **about: object) -> str:
    """The front's points are numbered, quickest first, in the figure and in the table."""
    front = front_of(points)
    rest = [point for point in points if not point.front]
    measure = points[0].measure
    figure = _draw(front, [p for p in rest if not p.problem], measure) if front else None
    title = _MEASURES[measure]
    return render(
        "sweep.html", front=front, rest=rest, measure=measure, quality=title, figure=figure, **about
    )


def _draw(front: list[Point], beaten: list[Point], measure: str) -> Markup:
    """Plot latency, LUTs and quality against each other, in three panels."""
    quality = f"{_MEASURES[measure]}, %"

    def place(point: Point) -> dict[str, float]:
        figures = {"latency, µs": point.latency_us or 0, "LUTs": point.luts or 0}
        return figures | {quality: 100 * getattr(point, measure)}

    with drawing():
        figure = Figure(figsize=(9.6, 3.2))
        pairs = (("latency, µs", "LUTs"), ("latency, µs", quality), ("LUTs", quality))
        for axes, (x, y) in zip(figure.subplots(1, len(pairs)), pairs, strict=True):
            for points, color, label in ((beaten, MUTED, "beaten"), (front, ACCENT, "the front")):
                xs, ys = ([place(point)[name] for point in points] for name in (x, y))
                axes.plot(xs, ys, "o", color=color, markersize=5, label=label)
            for number, at in enumerate(map(place, front), 1):
                axes.annotate(str(number), (at[x], at[y]), (4, 3), textcoords="offset points")
            axes.set(xlabel=x, ylabel=y)
            axes.margins(0.1)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
        return inline_svg(figure)
