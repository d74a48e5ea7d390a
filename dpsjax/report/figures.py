"""What all figures share. The user's settings of Matplotlib are neither used nor changed."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any


@contextmanager
def _any_backend() -> Iterator[None]:
    """Matplotlib fails to import if MPLBACKEND names a backend that only Jupyter's Python has."""
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    try:
        yield
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend  # for the caller's own figures


with _any_backend():  # so reports import Matplotlib by way of this module only
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator as MaxNLocator

BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart by the colour-blind too
WIDTH = 6.4

_drawing = threading.RLock()


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    png: bytes
    pdf: bytes


@contextmanager
def default_style() -> Iterator[None]:
    """Make reports within this block. Settings are the whole process's, so threads take turns."""
    defaults: Any = {x: y for x, y in matplotlib.rcParamsDefault.items() if x != "backend"}
    with _drawing, matplotlib.rc_context(defaults):
        yield


def plain(text: object, longest: int = 200) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    line = " ".join(str(text).split())
    return (line if len(line) <= longest else line[: longest - 3] + "...").replace("$", r"\$")


def new_axes(
    x_label: str, y_label: str, *, height: float = 3.8, left: float = 0.7, right: float = 0.2
) -> Axes:
    """Sizes are in inches. Margins are fixed, since a layout engine doubles the time to draw."""
    box = left / WIDTH, 0.5 / height, (WIDTH - left - right) / WIDTH, (height - 0.8) / height
    axes = Figure(figsize=(WIDTH, height)).add_axes(box)
    axes.set(xlabel=plain(x_label), ylabel=plain(y_label))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def picture(name: str, title: str, axes: Axes, simulated: bool) -> Picture:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if simulated:
        axes.set_title("Simulated data", loc="right", fontsize="small", color="grey")
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, title, png.getvalue(), pdf.getvalue())
