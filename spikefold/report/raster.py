"""One sample's way through the layers, as a figure."""

import math

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikefold.network import INPUT, Network
from spikefold.network.node import Integers
from spikefold.report.layers import Values
from spikefold.report.rendering import ACCENT, SECOND, drawing, inline_svg

_MOST_MARKS = 1500  # In one panel. With more spikes, only every nth is drawn.
_MOST_COLUMNS = 5
_LONGEST_TITLE = 22


def draw_raster(network: Network, values: Values, *, outputs: bool) -> Markup:
    """A panel for each layer: its spikes, its states, or with ``outputs`` the results."""
    spiking = {node.name for node in network.nodes if node.spiking}
    if network.core != "folded":
        spiking.add(INPUT)
    last = network.nodes[-1].name
    names = [name for name in network.spans if name in spiking or name != last or outputs]
    rows = math.ceil(len(names) / _MOST_COLUMNS)
    with drawing():
        figure = Figure(figsize=(9.6, 2.5 * rows))
        for place, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, math.ceil(len(names) / rows), place)
            axes.set_title(
                name if len(name) <= _LONGEST_TITLE else f"…{name[1 - _LONGEST_TITLE :]}"
            )
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(5, integer=True))
            sample = values[name][: network.steps]
            if name in spiking:
                _spikes(axes, sample, network.spans[name].high)
            elif name == last:
                _levels(axes, network.output.decode(sample.reshape(1, -1), network.steps).ravel())
                axes.set(xlabel="output")
                axes.yaxis.set_major_locator(MaxNLocator(5))
            else:
                _levels(axes, sample[-1])
                x, y = ("input", "code") if name == INPUT else ("time slot", "state")
                axes.set(xlabel=x, ylabel=y)
        return inline_svg(figure)


def _spikes(axes: Axes, times: Integers, window: int) -> None:
    """``times`` is ``[steps, neurons]``, in ticks before the end of the window."""
    stride = max(math.ceil(np.count_nonzero(times) / _MOST_MARKS), 1)
    steps, neurons = (places[::stride] for places in np.nonzero(times))
    ticks = (steps + 1) * window - times[steps, neurons].astype(np.int64)
    axes.plot(ticks, neurons, "|", color=ACCENT, markersize=3, markeredgewidth=1.6)
    unit = "step" if window == 1 and len(times) > 1 else "tick"
    axes.set(
        xlim=(-0.5, len(times) * window - 0.5),
        ylim=(times.shape[1] * 1.02, -0.02 * times.shape[1] - 0.5),
        xlabel=f"{unit} (1 spike in {stride} is drawn)" if stride > 1 else unit,
        ylabel="neuron",
    )


def _levels(axes: Axes, levels: np.ndarray) -> None:
    places = np.arange(0, len(levels), math.ceil(len(levels) / _MOST_MARKS))
    width = np.clip(70 / len(places), 0.3, 8)
    axes.vlines(places, 0, levels[places], color=SECOND, linewidth=width)
    axes.set_xlim(-0.7, len(levels) - 0.3)
