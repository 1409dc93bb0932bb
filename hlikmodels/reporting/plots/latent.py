"""Plots of trends, seasons and forecasts, and of plug-in beside averaged intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels.reporting.plots import canvas
from hlikmodels.reporting.plots.estimates import MOST_FOREST_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_band(table: pd.DataFrame, ax: "Axes", colour: str = "C0") -> Any:
    """Draw ``estimate`` between ``lower`` and ``upper`` against the index; return the line."""
    times = _drawable(table.index)
    ax.fill_between(times, table["lower"], table["upper"], color=colour, alpha=0.25, linewidth=0)
    return ax.plot(times, table["estimate"], color=colour, linewidth=1.2)[0]


def plot_components(tables: dict[str, pd.DataFrame], axes: Any) -> "list[Axes]":
    """Draw each term's effects in time, one above another."""
    if axes is None:
        import matplotlib.pyplot as plt

        size = (6.8, 0.6 + 2.2 * len(tables))
        axes = plt.subplots(len(tables), figsize=size, layout="constrained")[1]
    axes = list(np.ravel(axes))
    if len(axes) != len(tables):
        raise ValueError(f"ax= needs one axes for each of {', '.join(tables)}.")
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        plot_band(table, ax)
        ax.spines[["top", "right"]].set_visible(False)
        canvas.label(ax, str(table.index.name), name)
    return axes


def plot_forecast(
    observed: pd.Series, forecast: pd.DataFrame, level: str, ax: "Axes | None"
) -> "Axes":
    """Draw a series and what is to follow it."""
    ax = canvas.axes(ax)
    lines = ax.plot(_drawable(observed.index), observed, ".", color="0.4", markersize=3)
    lines.append(plot_band(forecast, ax))
    canvas.label(ax, str(forecast.index.name), str(observed.name))
    canvas.legend(ax, lines, ["Observed", f"Forecast, with its {level} interval"])
    return ax


def plot_intervals(table: pd.DataFrame, level: str, ax: "Axes | None") -> "Axes":
    """Draw both intervals of each row, shifted and scaled so that the plug-in one is (−1, 1)."""
    if not 0 < len(table) <= MOST_FOREST_ROWS:
        raise ValueError(
            f"The plot shows from 1 to {MOST_FOREST_ROWS} intervals, not {len(table):,}."
        )
    ax = canvas.axes(ax, height=1.6 + 0.45 * len(table))
    rows, lines = np.arange(len(table)), []
    centre, half = table["plug_in"], (table["plug_in_upper"] - table["plug_in_lower"]) / 2
    for kind, shift, colour in (("plug_in", -0.15, "C1"), ("averaged", 0.15, "C0")):
        x, lower, upper = ((table[kind + end] - centre) / half for end in ("", "_lower", "_upper"))
        ax.hlines(rows + shift, lower, upper, color=colour)
        lines += ax.plot(x, rows + shift, "s", color=colour, markersize=4)
    names = [f"{name} (× {ratio:.2f})" for name, ratio in table["width_ratio"].items()]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set_ylim(len(table) - 0.4, -0.6)
    canvas.label(ax, f"From the plug-in estimate, in half-widths of its {level} interval", "")
    canvas.legend_above(ax, lines, ["Variances plugged in", "Averaged over the variances"])
    return ax


def _drawable(times: pd.Index) -> pd.Index:
    if isinstance(times, pd.TimedeltaIndex):
        return times / pd.Timedelta(days=1)
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
