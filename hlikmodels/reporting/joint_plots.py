"""A subject's markers so far, and the survival that they predict."""

from collections.abc import Mapping

import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.reporting.plots import GUIDE, axes_for, legend_above, name_axes


def plot_subject(
    markers: Mapping[str, pd.Series], curve: pd.DataFrame, clock: str, level: str, ax: Axes | None
) -> Axes:
    """Draw the `curve` on the axes that are returned, and the `markers` on a second scale."""
    ax, curve = axes_for(ax), curve.sort_values("time")
    ax.fill_between(curve["time"], curve["lower"], curve["upper"], color="C0", alpha=0.25, lw=0)
    lines = ax.plot(curve["time"], curve["survival"], color="C0")
    ax.axvline(curve["start"].iloc[0], linestyle=":", **GUIDE)
    ax.set_ylim(0, 1.02)
    name_axes(ax, clock, "Survival")
    if markers:
        left = ax.twinx()
        for k, values in enumerate(markers.values(), 1):
            lines += left.plot(values.index, values, "o", color=f"C{k}", markersize=4)
        left.set_ylabel(", ".join(markers), parse_math=False)
        left.spines["top"].set_visible(False)
        # The past lies to the left, and so does its scale.
        left.yaxis.set(label_position="left", ticks_position="left")
        ax.yaxis.set(label_position="right", ticks_position="right")
    legend_above(ax, lines, [f"Survival, with {level} limits", *markers])
    return ax
