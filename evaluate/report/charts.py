"""What all figures share. Each has the width of a paper's column, which is also that of a phone."""

import io
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shared.files import write_whole

WIDTH = 3.4  # inches
# The colours of report.css. A figure is drawn in the light ones, and its dark copy has each replaced.
PAPER, INK, FAINT, RULE, BLUE, RED = "#ffffff", "#1c2330", "#5f6b7c", "#dde2e9", "#1f66b0", "#b3261e"
_SERIES = {
    BLUE: "#6fb0f2",
    "#c77400": "#e8a948",
    "#1a8457": "#63cf9a",
    "#b8437f": "#f08fc0",
    "#6b4fbb": "#b29df5",
    "#16879a": "#5fcde0",
    "#7d6a1e": "#cfbd6a",
    "#6e7887": "#aab3c0",
}
_IN_THE_DARK = {PAPER: "#14181f", INK: "#e3e8ef", FAINT: "#9aa6b6", RULE: "#303947", RED: "#ff9288", **_SERIES}
_MARKERS = "osD^vP<X>"
STYLE: Any = {
    "text.parse_math": False,  # labels are the user's text
    "pdf.fonttype": 42,  # which publishers ask for
    "svg.fonttype": "none",  # the browser sets the text, in the page's font
    "svg.hashsalt": "",  # the same runs give the same file
    "font.size": 8,
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": FAINT,
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.2,
}


@dataclass
class Chart:
    """A figure of the report."""

    title: str  # it names the files
    caption: str
    figure: Figure
    slug: str = ""

    @property
    def pixels(self) -> list[int]:
        """Its width and height, for which the page keeps room."""
        return [round(96 * inches) for inches in self.figure.get_size_inches()]

    def save(self, folder: Path) -> None:
        drawing = io.StringIO()
        with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks, and the browser has
            self.figure.savefig(drawing, format="svg", metadata={"Date": None})
            self.figure.set_layout_engine("none")  # it is laid out by now
            self.figure.savefig(folder / f"{self.slug}.pdf")
        light = re.sub(r"'DejaVu Sans', [^;\"]*sans-serif", "system-ui, sans-serif", drawing.getvalue())
        dark = re.sub(r"(?<=: )#[0-9a-f]{6}", lambda colour: _IN_THE_DARK.get(colour[0], colour[0]), light)
        write_whole(folder / f"{self.slug}.svg", light)
        write_whole(folder / f"{self.slug}.dark.svg", dark)


def panel(height: float = 2.2) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.subplots()
    for axis, most in ((axes.xaxis, 5), (axes.yaxis, 7)):
        axis.set(major_locator=ticker.MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]), major_formatter=_short)
    return figure, axes


def look(place: int) -> dict[str, Any]:
    """The colour and the marker of a series. Either tells it from its neighbours."""
    return {"color": list(_SERIES)[place % len(_SERIES)], "marker": _MARKERS[place % len(_MARKERS)]}


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Under the plot, which keeps its height."""
    labels = [wrapped(label, 44) for label in labels]
    half = -(-len(labels) // 2)
    columns = 2 if max(map(len, labels[:half])) + max(map(len, labels[half:]), default=0) <= 42 else 1
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * lines)
    figure.legend(handles, labels, loc="outside lower left", ncols=columns)


def wrapped(label: str, letters: int) -> str:
    """A user's text on at most three lines, without the characters that SVG forbids."""
    printable = "".join(letter if letter.isprintable() else " " for letter in label)
    return textwrap.fill(printable, letters, max_lines=3, placeholder=" ...")


def fit_scale(axes: Axes, amounts: Sequence[float]) -> None:
    """Make the x axis logarithmic, with plain numbers on it, if the amounts on it are far apart."""
    span = max(amounts) / min(amounts)
    if span > 10:
        axes.set_xscale("log")
        locator = ticker.LogLocator(subs=(1, 3) if span < 300 else (1,))
        axes.xaxis.set(major_locator=locator, major_formatter=_short, minor_formatter=ticker.NullFormatter())


def _short(value: float, place: int) -> str:
    """A number on an axis."""
    size, unit = (1e6, "M") if abs(value) >= 1e6 else (1e3, "K") if abs(value) >= 1e4 else (1, "")
    digits = np.format_float_positional(round(value / size, 12) + 0.0, precision=6, fractional=False, trim="-")
    return digits.replace("-", "\N{MINUS SIGN}") + unit
