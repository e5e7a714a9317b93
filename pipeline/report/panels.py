"""The pieces that the report is made of: panels, tables, and matplotlib charts as inline SVG."""

import io
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Item = TypeVar("Item")

# Each colour is a placeholder for the CSS variable of its name, so that charts follow the page into dark mode.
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
DASHED: dict[str, Any] = {"color": COLOURS["muted"], "linewidth": 1, "linestyle": (0, (4, 3))}
DOTTED: dict[str, Any] = DASHED | {"linestyle": (0, (1, 3))}
_STYLE_LOCK = threading.Lock()  # Matplotlib's settings are global.


class Content(Protocol):
    """What a panel shows, such as a table or a chart."""

    macro: ClassVar[str]
    """The name of the macro in `contents.html.jinja` that shows the content."""


@dataclass(frozen=True)
class Panel:
    """A titled box on the page."""

    title: str
    content: Content | None
    note: str = ""
    """A caption that says how to read the content, or else why there is none."""
    is_wide: bool = False


class Row(NamedTuple):
    """A row of a table, with its CSS class. A folded row is hidden until the reader asks for more."""

    cells: Sequence[str]
    style: str = ""
    is_folded: bool = False


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted as text."""

    macro: ClassVar[str] = "table"

    headers: Sequence[str]
    rows: Sequence[Row]
    word_columns: Sequence[int] = (0,)
    """The columns that hold words. The others are aligned as numbers."""


def evenly_chosen(items: Sequence[Item], most: int) -> list[Item]:
    """Returns at most `most` of the items, evenly spaced, including the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]


def running_best(items: Iterable[Item], cost: Callable[[Item], Any]) -> list[Item]:
    """Returns the items whose cost is lower than that of every item before them."""
    leaders: list[Item] = []
    for item in items:
        if not leaders or cost(item) < cost(leaders[-1]):
            leaders.append(item)
    return leaders


def clipped(text: str, most: int) -> str:
    """Cuts a text to at most `most` characters, and marks the cut with an ellipsis."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


class Key(NamedTuple):
    """An entry of a chart's legend. Its colour is a name in `COLOURS`."""

    label: str
    colour: str
    shape: str = "line"


@dataclass(frozen=True)
class Chart:
    """A drawn chart: its SVG, and the legend that the page shows below it."""

    macro: ClassVar[str] = "chart"

    svg: Markup
    legend: Sequence[Key]


def chart(x_label: str, y_label: str, draw: Callable[[Axes], Sequence[Key]]) -> Chart:
    """Makes a chart by calling `draw`, which plots on the axes and returns the legend.

    No text from a user may be drawn. Titles and legends are HTML, so that the browser finds fonts for any script and a
    dollar sign is never read as mathematics.
    """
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
    """Draws the F1 of a model that always abstains as a dashed line, and returns its legend entry."""
    axes.axhline(f1, **DASHED)
    return Key("always abstaining", "muted", "dashes")


def _inline(document: str) -> Markup:
    """Turns an SVG file into markup for the page.

    It drops the file's head, whose style rule would reach the whole page, and the ids that every chart repeats.
    """
    box = re.findall(r'viewBox="[^"]+"', document)[0]
    body = document[document.index('<g id="figure_1">') :]
    body = re.sub(r'(?<=<g) id="[^"]+"|(?<=>)\s+(?=<)|(?<=\.\d\d)\d{4}\b', "", body)
    for name, colour in COLOURS.items():
        body = body.replace(f": {colour}", f": var(--{name})")
    return Markup(f"<svg {box}>{body}")
