"""Step curves with confidence bands and a table of numbers at risk."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes, Floats
from hlikmodels.formula.times import as_times
from hlikmodels.reporting.plots import OUTSIDE, axes_for, legend, name_axes

if TYPE_CHECKING:
    from matplotlib.lines import Line2D
    from matplotlib.text import Annotation

MOST_CURVES = 60
_MOST_STEPS = 4_000  # more than a figure can show
_MOST_MARKS = 500
_DASHES = ("-", "--", ":", "-.")
_LINE = 1.45  # the height of a row of the table, in font sizes


def plot_curves(
    frame: pd.DataFrame,
    y: str = "survival",
    *,
    by: Sequence[str] = (),
    dashed_by: str | None = None,
    band: bool = True,
    at_risk: Callable[[Floats], pd.DataFrame] | None = None,
    at_risk_by: Sequence[str] | None = None,
    times: Sequence[float] | None = None,
    xlabel: str = "Time",
    ylabel: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the column `y` of a long frame against ``time``, with any ``lower`` and ``upper``.

    The columns `by` tell curves apart by colour, and `dashed_by` by dashes. `at_risk` takes times
    and gives a long frame with ``at_risk``, for a table under the plot whose rows are the curves,
    or else named by `at_risk_by`. `times` places the ticks. A curve starts at 0, or at its value of
    any column ``entry``.
    """
    keys = [*by, dashed_by] if dashed_by else list(by)
    check_count(len(frame[keys].drop_duplicates()) if keys else 1)
    groups = _split(frame, by)
    table_height = 0 if at_risk is None else 0.3 + 0.2 * len(groups)
    ax = axes_for(ax, height=4.2 + table_height)
    delayed = "entry" in frame
    origin = frame["entry"].min() if delayed else min(0.0, frame["time"].min())
    lines, names, colours = [], [], []
    for name, rows in groups:
        colour = None
        for k, (variant, curve) in enumerate(_split(rows, [dashed_by] if dashed_by else [])):
            style = {"color": colour, "linestyle": _DASHES[k % 4]} if by else {}
            start = curve["entry"].min() if delayed else origin
            lines.append(_draw(ax, curve, y, start, band, style))
            names.append(", ".join(filter(None, [name, variant])))
            colour = lines[-1].get_color()
        colours.append(colour if by else ax.xaxis.label.get_color())

    name_axes(ax, xlabel, ylabel or y.replace("_", " ").capitalize())
    ax.set_xlim(left=origin)
    ax.set_ylim(0, 1.02 if y == "survival" else None)
    if times is not None:
        ax.set_xticks(as_times(times, "times"))
    if any(names):
        legend(ax, lines, names, loc="upper right" if y == "survival" else "upper left")
    if at_risk is not None:
        own_rows = at_risk_by and list(at_risk_by) != list(by)
        # Nobody is at risk at the very moment of entry, so the first count is taken just after.
        first = np.nextafter(origin, np.inf) if delayed else origin

        def count(ticks: Floats) -> list[tuple[str, pd.DataFrame]]:
            return _split(at_risk(np.where(ticks == origin, first, ticks)), at_risk_by or by)

        _follow_axis(ax, count, None if own_rows else colours)
    return ax


def check_count(curves: int) -> None:
    """Refuse more curves than a plot can tell apart."""
    if curves > MOST_CURVES:
        raise ValueError(f"A plot shows at most {MOST_CURVES} curves, not {curves:,}.")


def _split(frame: pd.DataFrame, by: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """Name and rows of each curve, in order of appearance. A bare number gets its column's name."""
    if not by:
        return [("", frame)]

    def name(column: str, value: Any) -> str:
        return value if isinstance(value, str) else f"{column} {value}"

    grouped = frame.groupby(list(by), sort=False, observed=True, dropna=False)
    return [(", ".join(map(name, by, key)), rows) for key, rows in grouped]


def _draw(
    ax: Axes, curve: pd.DataFrame, y: str, origin: float, band: bool, style: dict[str, Any]
) -> "Line2D":
    curve = curve.sort_values("time")
    steps = _thinned(curve, y)
    time = np.r_[origin, steps["time"]]

    def heights(column: str) -> Floats:
        return np.r_[float(y == "survival"), steps[column]]

    (line,) = ax.step(time, heights(y), where="post", **style)
    colour = line.get_color()
    if band and "lower" in curve:
        # Drawn corner by corner, so that the last finite step is kept before a missing limit.
        corners = np.repeat(time, 2)[1:-1]
        lower, upper = (np.repeat(heights(limit)[:-1], 2) for limit in ("lower", "upper"))
        upper = np.minimum(
            upper, upper[np.isfinite(upper)].max(initial=0)
        )  # a band may have no top
        ax.fill_between(corners, lower, upper, color=colour, alpha=0.15, linewidth=0)
    if y == "survival" and "censored" in curve:
        marks = curve[curve["censored"] > 0]
        if len(marks) <= _MOST_MARKS:
            ax.plot(marks["time"], marks[y], "|", color=colour, markersize=6)
    return line


def _thinned(curve: pd.DataFrame, y: str) -> pd.DataFrame:
    """Drop the steps that move the curve by much less than a pixel."""
    if len(curve) <= _MOST_STEPS:
        return curve
    points = curve[["time", y]].ffill().to_numpy(float)
    pixel = np.floor(points * _MOST_STEPS / np.maximum(np.ptp(points, axis=0), 1e-300))
    moved = np.diff(pixel, axis=0).any(axis=1)
    return curve[np.r_[True, moved] | np.r_[moved, True]]


def _follow_axis(
    ax: Axes, count: Callable[[Floats], list[tuple[str, pd.DataFrame]]], colours: list[Any] | None
) -> None:
    """Keep the numbers at risk under the ticks that are in view, whenever the limits change."""
    texts: list[Annotation] = []

    def redraw(_: object = None) -> None:
        while texts:
            texts.pop().remove()
        ticks, (low, high) = np.asarray(ax.get_xticks(), float), sorted(ax.get_xlim())
        slack = 1e-9 * (high - low)
        if len(shown := ticks[(ticks >= low - slack) & (ticks <= high + slack)]):
            rows = count(shown)
            texts.extend(_draw_table(ax, rows, colours or [ax.xaxis.label.get_color()] * len(rows)))

    redraw()
    ax.callbacks.connect("xlim_changed", redraw)


def _draw_table(
    ax: Axes, rows: list[tuple[str, pd.DataFrame]], colours: list[Any]
) -> Iterator["Annotation"]:
    """Hang the numbers at risk below the name of the time axis, so that they follow the layout."""
    size = 0.9 * float(ax.xaxis.label.get_fontsize())

    def write(text: str, x: float, row: int, shift: float = 0, **style: Any) -> "Annotation":
        style |= {"xycoords": ("data", ax.xaxis.label), "parse_math": False, "fontsize": size}
        return ax.annotate(text, (x, 0), (shift, -size * _LINE * (row + 0.6)), **OUTSIDE, **style)

    left = ax.get_xlim()[0]
    widest = max(len(f"{counts['at_risk'].max():,.0f}") for _, counts in rows)
    yield write("Number at risk", left, 0, -0.32 * size * widest, fontweight="bold")
    for row, ((name, counts), colour) in enumerate(zip(rows, colours, strict=True), 1):
        yield write(name, left, row, -size * (0.32 * widest + 1), ha="right", color=colour)
        for time, number in zip(counts["time"], counts["at_risk"], strict=True):
            yield write(f"{number:,.0f}", time, row, ha="center", color=colour)
