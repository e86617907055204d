"""One look for every chart. Names in a chart are plain text, never TeX."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from mmillume.datasets.drawing import make_palette, one_line

DOMAIN_COLOURS = ("#f08c00", "#0c8599")  # source, target
_SERIES = ("#1c64c8", "#e8590c", "#2b8a3e", "#9c36b5", "#c92a2a", "#0c8599", "#846358", "#d6336c")
_MOST_POINTS = 200  # a longer curve is averaged down to this
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "mmillume",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#adb5bd",
    "axes.axisbelow": True,
    "xtick.color": "#5c6670",
    "ytick.color": "#5c6670",
    "grid.color": "#e9ecef",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def chart_style() -> Iterator[None]:
    """Charts are built and rendered within this, as a block or as a decorator."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def series_colour(index: int) -> str:
    """The colour of a run."""
    return _SERIES[index] if index < len(_SERIES) else class_colours(index + 1)[index]


def class_colours(count: int) -> list[str]:
    """The colours of the classes, as in pictures of detections."""
    return [
        to_hex((red / 255, green / 255, blue / 255)) for red, green, blue in make_palette(count)
    ]


def legend(owner: Any, names: Sequence[str], colours: Sequence[str], **options: Any) -> None:
    """Add coloured dots with names to axes or a figure."""
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
    # The space keeps a name that begins with an underscore, which matplotlib would hide.
    owner.legend(dots, [f" {short(name)}" for name in names], handletextpad=0, **options)


def short(name: str, most: int = 40) -> str:
    """A name on one line, without its start if it is too long."""
    name = one_line(name)
    return name if len(name) <= most else "…" + name[1 - most :]


@chart_style()
def curve_chart(
    lines: Sequence[tuple[Mapping[int, float], str]], chance: float | None = None, **settings: Any
) -> Figure:
    """One small chart of ``(curve, colour)`` lines, with a dashed line at ``chance``."""
    figure = Figure((3.5, 2.1))
    axes = figure.subplots()
    if chance is not None:
        axes.axhline(chance, color="#868e96", linestyle="--", linewidth=0.9)
    for curve, colour in lines:
        marker = "o" if len(curve) <= 12 else ""
        parts = np.array_split(np.array([*curve.items()]), min(len(curve), _MOST_POINTS))
        steps, values = np.array([part.mean(axis=0) for part in parts]).T
        # Unclipped and above the axis, so that a curve at zero is seen.
        axes.plot(steps, values, c=colour, lw=1.4, marker=marker, ms=3, clip_on=False, zorder=3)
    axes.update_datalim([(0, 0)])  # so that the margin above is a share of the whole height
    axes.autoscale_view()
    axes.set(**{"xlim": (0, None), "ylim": (0, None), "xlabel": "step", **settings})
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")
    return figure


@chart_style()
def to_png(figure: Figure) -> Image.Image:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return Image.open(file).convert("RGB")


@chart_style()
def to_svg(figure: Figure) -> str:
    """The figure as an ``<svg>`` element. matplotlib escapes the text in it."""
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", dpi=160, metadata=metadata)
    return file.getvalue()[file.getvalue().index("<svg") :]
