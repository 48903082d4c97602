"""Plots over time, as SVG to put in a page.

They hold only lines and numbers. Titles and legends are HTML, so no user's name meets the plotting
library's markup or its fonts.
"""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999999")
"""Mostly Okabe and Ito's, which the colour-blind can tell apart."""
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (2.5, 2.5))
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_INCHES = 5.6, 2.3
_LOOK = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "axes.labelcolor": "#55606c",
    "xtick.color": "#55606c",
    "ytick.color": "#55606c",
}
_DRAWING = threading.Lock()
"""The library's settings are global."""


class Series(NamedTuple):
    """A figure's means over the stretches of a run."""

    edges: Sequence[float]
    """In seconds. There is one more of them than of values."""
    values: Sequence[float]
    look: int
    """Which of the colours, and for a line, of the dashes."""


class Frame(NamedTuple):
    """The axes, which plots that are to be compared have in common."""

    seconds: float
    top: float
    is_part: bool = False
    """Whether the values are parts of 1."""


def lines(series: Sequence[Series], frame: Frame, key: str) -> Markup:
    """Plot each series as a line. `key` must differ between the plots of a page."""
    with _axes(frame, key) as (axes, unit):
        for each in series:
            look = {"color": COLOURS[each.look], "dashes": DASHES[each.look], "linewidth": 1.3}
            axes.plot(*_steps(each, unit), clip_on=False, zorder=3, **look)
        return _svg(axes)


def stacked(series: Sequence[Series], frame: Frame, key: str) -> Markup:
    """Plot series that have the same edges as areas, with the first at the bottom."""
    with _axes(frame, key) as (axes, unit):
        if series:
            heights = [_steps(each, unit)[1] for each in series]
            colours = [COLOURS[each.look] for each in series]
            axes.stackplot(_steps(series[0], unit)[0], heights, colors=colours, linewidth=0)
        return _svg(axes)


def _steps(series: Series, unit: int) -> tuple[np.ndarray, np.ndarray]:
    """Turn a series into steps, as each value is the mean of a stretch."""
    return np.repeat(series.edges, 2)[1:-1] / unit, np.repeat(series.values, 2)


@contextmanager
def _axes(frame: Frame, key: str) -> Iterator[tuple[Axes, int]]:
    """Give axes and the seconds in their unit of time, whatever the user's own settings."""
    name = next((n for n, size in _UNITS.items() if frame.seconds >= 3 * size), "seconds")
    with _DRAWING, style.context(["default", _LOOK | {"svg.hashsalt": key}]):
        axes = Figure(figsize=_INCHES).add_axes((0.1, 0.19, 0.875, 0.77))
        axes.set(xlim=(0, (frame.seconds or 1) / _UNITS[name]), xlabel=name)
        axes.set_ylim(0, frame.top * 1.04 or 1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=frame.top >= 3))
        scale, sign = (100, "%") if frame.is_part else (1, "")
        axes.yaxis.set_major_formatter(lambda value, _: f"{value * scale:,.10g}{sign}")
        yield axes, _UNITS[name]


def _svg(axes: Axes) -> Markup:
    """Write a plot, without what only a file needs, or the IDs that every plot would repeat."""
    figure, file = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(file, format="svg", metadata={"Date": None})
    text = file.getvalue()
    body = re.sub(r'<g id="[^"]*"', "<g", text[text.index("</metadata>") + len("</metadata>") :])
    body = re.sub(r"(\.\d\d)\d+(?=[ \n\"])", r"\1", body)
    width, height = (round(72 * each, 1) for each in _INCHES)
    return Markup(f'<svg viewBox="0 0 {width} {height}">{" ".join(body.split())}')
