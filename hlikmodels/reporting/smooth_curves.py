"""Smooth curves over time, such as hazards, with confidence bands."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.reporting.plots import axes_for, legend, log_axis, name_axes


def plot_smooth_curves(
    frame: pd.DataFrame,
    y: str,
    *,
    by: Sequence[str],
    xlabel: str,
    ylabel: str,
    x: str = "time",
    band: bool = True,
    is_ratio: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the column `y` of a long frame against `x`, with a curve for each value `by`."""
    ax, lines, names = axes_for(ax), [], []
    for (name, *_), curve in frame.groupby(list(by), sort=False) if by else [(("",), frame)]:
        lines += ax.plot(curve[x], curve[y])
        names.append(name)
        if band and "lower" in curve:
            limits = curve[x], curve["lower"], curve["upper"]
            ax.fill_between(*limits, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    name_axes(ax, xlabel, ylabel)
    ax.set_xlim(left=min(0.0, frame[x].min()))
    if is_ratio:
        ax.axhline(1, color="0.35", linestyle=":", linewidth=1)
        ends = np.sort(np.append(_usual_range(frame, y), 1))[[0, -1]] * [0.95, 1.05]
        log_axis(ax, np.log(ends), "y")
        ax.set_ylim(*ends)
    else:
        ax.set_ylim(0, 1.05 * _usual_range(frame, y)[1])
    if any(names):
        legend(ax, lines, names, loc="best")
    return ax


def _usual_range(frame: pd.DataFrame, y: str) -> np.ndarray:
    """Span the curves and most of their bands, which may be boundless where time begins."""
    known = frame.replace(np.inf, np.nan)
    low, high = (
        known.get("lower", known[y]).quantile(0.05),
        known.get("upper", known[y]).quantile(0.95),
    )
    return np.array([np.fmin(low, known[y].min()), np.fmax(high, known[y].max())])


def mark_end_of_data(ax: Axes, time: float) -> None:
    """Show from where the curves are extrapolated."""
    ax.axvline(time, color="0.35", linestyle=":", linewidth=1)
    above = ax.get_xaxis_transform()
    ax.text(time, 1, " extrapolated", va="bottom", transform=above, color="0.35", size="small")
