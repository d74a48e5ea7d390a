"""What all figures share. Matplotlib's global state is never touched."""

import io
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart by the colour-blind too
WIDTH = 6.4


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    png: bytes
    pdf: bytes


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
