"""Rendering templates as HTML and figures as inline SVG. Users' names are escaped in both."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

ACCENT, SECOND, MUTED = "#1f6feb", "#d9730d", "#8b949e"

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spikefold",  # Otherwise each drawing has other identifiers.
    "text.parse_math": False,
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def drawing() -> Iterator[None]:
    """Make and save figures inside this block, so that the user's matplotlibrc has no effect."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        yield


def inline_svg(figure: Figure) -> Markup:
    text = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=metadata)
    return Markup("<svg" + text.getvalue().partition("<svg")[2])


def _number(value: float | None, form: str = ",.0f") -> str:
    return "–" if value is None else format(value, form)


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["number"] = _number
    return environment.get_template(template).render(values)
