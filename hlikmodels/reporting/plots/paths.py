"""Plots along a path of penalties."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels.reporting.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 10


def plot_path(
    path: pd.DataFrame, ylabel: str, alpha: float, marks: dict[str, float], ax: "Axes | None"
) -> "Axes":
    """Draw each column against the index, and name those that are largest at `alpha`."""
    ax = canvas.axes(ax)
    path = path.loc[:, path.any().to_numpy()]
    sizes = path.abs()
    order = np.lexsort([-sizes.max().to_numpy(), -sizes.loc[alpha].to_numpy()])
    named, others = path.iloc[:, order[:_MOST_NAMED]], path.iloc[:, order[_MOST_NAMED:]]
    ax.axhline(0, color="0.55", linewidth=0.8)
    ax.plot(path.index, others.to_numpy(), color="0.8", linewidth=0.6, zorder=1)
    lines = ax.plot(path.index, named.to_numpy())
    canvas.legend(ax, lines, list(named), loc="upper left", bbox_to_anchor=(1, 1))
    return _finish(ax, ylabel, marks)


def plot_tuning(
    table: pd.DataFrame, ylabel: str, marks: dict[str, float], ax: "Axes | None"
) -> "Axes":
    """Draw the column ``criterion`` against the index, with a band of any ``se``."""
    ax = canvas.axes(ax)
    values = table["criterion"]
    ax.plot(table.index, values, ".-", markersize=4)
    if "se" in table:
        ax.fill_between(table.index, values - table["se"], values + table["se"], alpha=0.2, lw=0)
    return _finish(ax, ylabel, marks)


def _finish(ax: "Axes", ylabel: str, marks: dict[str, float]) -> "Axes":
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    for (text, alpha), side in zip(marks.items(), ("left", "right"), strict=False):
        ax.axvline(alpha, color="0.35", linestyle=":", linewidth=1)
        ax.text(alpha, 1, f" {text} ", ha=side, va="bottom", transform=ax.get_xaxis_transform())
    canvas.label(ax, "alpha", ylabel)
    return ax
