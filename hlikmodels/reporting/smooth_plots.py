"""Plots of smooth terms: a curve with its band, or a surface."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes, Floats
from hlikmodels.reporting.plots import GUIDE, log_axis, name_axes, sample_of

MOST_PANELS = 24
_NEAR = 0.1  # of the ranges; a surface is not drawn further than this from every row
_WIDEST = 3.0  # times the curve's own range, which a band's flaring ends may add to the view


def panels(count: int, ax: Any) -> list[Axes]:
    """Return `ax` as a list of so many axes, or those of a new figure."""
    import matplotlib.pyplot as plt

    if ax is not None:
        if len(axes := list(np.ravel(ax))) != count:
            raise ValueError(f"ax= must hold one axes for each of the {count} curves.")
        return axes
    if not 0 < count <= MOST_PANELS:
        raise ValueError(f"Name from 1 to {MOST_PANELS} curves to draw, not {count}.")
    across = 2 if count == 4 else min(count, 3)
    down = -(-count // across)
    size = (6.8, 4.2) if count == 1 else (4.2 * across, 3.4 * down)
    figure = plt.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def draw(
    table: pd.DataFrame, seen: list[Floats], is_ratio: bool, title: str, quantity: str, ax: Axes
) -> None:
    """Draw a term on the scale of its predictor or, if it `is_ratio`, of the exponential of that.

    `seen` has the variables in the rows of the fit, or is empty.
    """
    seen = [np.sort(seen[0])] if len(seen) == 1 else seen
    seen = [x[sample_of(len(x))] for x in seen]
    (_curve if table.index.nlevels == 1 else _surface)(table, seen, is_ratio, quantity, ax)
    ax.set_title(title, parse_math=False, fontsize="medium")


def _curve(
    table: pd.DataFrame, seen: list[Floats], is_ratio: bool, quantity: str, ax: Axes
) -> None:
    values = table[["estimate", "lower", "upper"]].to_numpy().T
    finite = np.append(values[np.isfinite(values)], 0)
    centre = np.append(values[0, np.isfinite(values[0])], 0)
    room = _WIDEST * max(np.ptp(centre), np.nan_to_num(np.median(values[2] - values[1]), posinf=1))
    ends = np.clip([finite.min(), finite.max()], centre.min() - room, centre.max() + room)
    ends += np.array([-0.08, 0.05]) * (np.ptp(ends) or 1)
    shown = np.exp if is_ratio else np.asarray
    estimate, lower, upper = shown(np.clip(values, *ends))
    [line] = ax.plot(table.index, estimate)
    ax.fill_between(table.index, lower, upper, color=line.get_color(), alpha=0.18, linewidth=0)
    ax.axhline(float(is_ratio), **GUIDE)
    for x in seen:
        marks = np.unique(x[:: 1 + len(x) // 500])
        ax.vlines(marks, 0, 0.025, "0.5", linewidth=0.5, transform=ax.get_xaxis_transform())
    if is_ratio:
        log_axis(ax, ends, "y")
    ax.set_ylim(*shown(ends))
    name_axes(ax, str(table.index.name), quantity)


def _surface(
    table: pd.DataFrame, seen: list[Floats], is_ratio: bool, quantity: str, ax: Axes
) -> None:
    """Shade the estimate, and outline where its interval leaves out no effect."""
    from scipy.spatial import KDTree

    points = table.index.to_frame().to_numpy()
    x, y = map(np.unique, points.T)
    far = np.zeros(len(points), bool)
    if seen:
        ranges = np.ptp(points, axis=0)
        far = KDTree(np.transpose(seen) / ranges).query(points / ranges)[0] > _NEAR
        ax.plot(*seen, ".", color="0.3", markersize=1.5, alpha=0.4)
    estimate, lower, upper = (
        np.ma.masked_invalid(np.where(far, np.nan, table[name]).reshape(len(x), -1).T)
        for name in ("estimate", "lower", "upper")
    )
    reach = np.abs(estimate.filled(0)).max() or 1.0
    shades = ax.contourf(x, y, estimate, np.linspace(-reach, reach, 22), cmap="RdBu_r", zorder=0)
    for limit in (lower, upper):
        if limit.count() and limit.min() < 0 < limit.max():
            ax.contour(x, y, limit, [0], colors="0.25", linestyles="dashed", linewidths=0.8)
    bar = ax.figure.colorbar(shades, ax=ax, ticks=np.linspace(-reach, reach, 5))
    bar.formatter = _tick_formatter(is_ratio)
    bar.set_label(quantity, parse_math=False)
    name_axes(ax, *map(str, table.index.names))


def _tick_formatter(is_ratio: bool) -> Any:
    from matplotlib.ticker import FuncFormatter

    return FuncFormatter(lambda x, _: f"{np.exp(x) if is_ratio else x:.3g}")
