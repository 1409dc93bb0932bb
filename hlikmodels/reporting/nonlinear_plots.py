"""A nonlinear model's curves among the data, with a panel for each subject."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from hlikmodels._typing import Axes, Floats
from hlikmodels.reporting.plots import legend, name_axes, sample_of
from hlikmodels.reporting.smooth_plots import panels


class Panel(NamedTuple):
    """The rows seen, a `curve` with its limits by x, and any `typical` subject's beside it."""

    x: Floats
    y: Floats
    curve: pd.DataFrame
    typical: Floats | None


def plot_panels(shown: Mapping[str, Panel], x: str, y: str, ax: Any) -> list[Axes]:
    """Draw each panel under its title, all on the same scales."""
    axes = panels(len(shown), ax)
    for (title, panel), each in zip(shown.items(), axes, strict=True):
        curve, rows = panel.curve, sample_of(len(panel.x))
        band = curve.index, curve["lower"], curve["upper"]
        each.fill_between(*band, color="C0", alpha=0.2, linewidth=0)
        each.plot(panel.x[rows], panel.y[rows], "o", color="0.35", markersize=3.5)
        lines = each.plot(curve.index, curve["estimate"], color="C0")
        if panel.typical is not None:
            lines += each.plot(curve.index, panel.typical, "--", color="C1")
        if each is axes[0] and len(lines) > 1:
            legend(each, lines, ["This subject", "A typical subject"])
        each.set_title(title, parse_math=False)
        name_axes(each, x, y)
    lower, upper = zip(*(each.get_ylim() for each in axes), strict=True)
    for each in axes:
        each.set_ylim(min(lower), max(upper))
    return axes
