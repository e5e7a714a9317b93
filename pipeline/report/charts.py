"""From matplotlib to SVG inside the page.

No text of a user's comes here. Titles and legends are HTML, so that the browser finds fonts for any script, and a
dollar sign is never read as mathematics.
"""

import io
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Stand-ins: each becomes the CSS variable of its name, so that charts follow the page into dark mode.
_NAMES = ("winner", "default", "complete", "running", "pruned", "diverged", "failed", "second", "text", "muted", "line")
COLOURS = {name: f"#0000{number:02x}" for number, name in enumerate(_NAMES, start=1)}
STYLE = {
    "figure.figsize": (5.6, 3.6),
    "figure.subplot.left": 0.11,
    "figure.subplot.right": 0.96,
    "figure.subplot.bottom": 0.16,
    "figure.subplot.top": 0.89,
    "font.size": 12,
    "axes.ymargin": 0.08,
    "svg.fonttype": "none",
    "axes.edgecolor": COLOURS["line"],
    "axes.labelcolor": COLOURS["muted"],
    "axes.labelpad": 6,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": COLOURS["line"],
    "xtick.color": COLOURS["line"],
    "xtick.labelcolor": COLOURS["muted"],
    "ytick.labelcolor": COLOURS["muted"],
    "ytick.left": False,
}
_STYLE_LOCK = threading.Lock()  # matplotlib's settings are global


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    shape: str = "line"


@dataclass(frozen=True)
class Chart:
    macro: ClassVar[str] = "chart"

    svg: Markup
    legend: Sequence[Key]


def chart(x_label: str, y_label: str, draw: Callable[[Axes], Sequence[Key]]) -> Chart:
    """`draw` plots, and returns the legend."""
    with _STYLE_LOCK, style.context(["default", STYLE]):
        figure, drawn = Figure(), io.StringIO()
        axes = figure.add_subplot(xlabel=x_label)
        figure.text(0.01, 0.95, y_label, color=COLOURS["muted"])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        legend = draw(axes)
        figure.savefig(drawn, format="svg", transparent=True)
    return Chart(_inline(drawn.getvalue()), legend)


def abstaining_line(axes: Axes, f1: float) -> Key:
    axes.axhline(f1, color=COLOURS["muted"], linewidth=1, linestyle=(0, (4, 3)))
    return Key("always abstaining", "muted", "dashes")


def _inline(document: str) -> Markup:
    """Without the file's head, whose style rule would reach the whole page, and ids that every chart repeats."""
    box = re.findall(r'viewBox="[^"]+"', document)[0]
    body = document[document.index('<g id="figure_1">') :]
    body = re.sub(r'(?<=<g) id="[^"]+"|(?<=>)\s+(?=<)|(?<=\.\d\d)\d{4}\b', "", body)
    for name, colour in COLOURS.items():
        body = body.replace(f": {colour}", f": var(--{name})")
    return Markup(f"<svg {box}>{body}")
