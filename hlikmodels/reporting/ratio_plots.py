"""Ratios that change with time, drawn with their bands."""

from typing import Literal

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.reporting.plots import axes_for, legend_above, name_axes

_NAMES = {"HR": "Hazard ratio", "OR": "Odds ratio"}
_WIDEST = np.log(30)  # how far a band may stretch the axis beyond the curves


def plot_ratios_over_time(
    table: pd.DataFrame, ratio: str = "HR", steps: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw a curve for each ``coefficient`` of a long `table`, on a logarithmic axis.

    With `steps`, each value holds from the time before it.
    """
    from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

    ax, lines, names = axes_for(ax), [], []
    step: Literal["pre"] | None = "pre" if steps else None
    owners = list(table.columns[: table.columns.get_loc("coefficient")])  # such as the cause
    for (name, *keys), own in table.groupby(["coefficient", *owners], sort=False):
        [line] = ax.plot(own["time"], own[ratio], drawstyle="steps-pre" if steps else "default")
        if "lower" in own:  # which a fit that was saved without its data may lack
            band = own["time"], own["lower"], own["upper"]
            ax.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0, step=step)
        lines.append(line)
        names.append(", ".join([str(name), *map("{} {}".format, owners, keys)]))
    ax.axhline(1, color="0.4", linewidth=0.8, linestyle="--")
    ax.set_yscale("log")
    with np.errstate(divide="ignore"):
        logs = np.log(table[ratio].to_numpy())
    logs = np.append(logs[np.isfinite(logs)], 0)
    low, high = np.log(ax.get_ylim())
    low, high = max(low, logs.min() - _WIDEST), min(high, logs.max() + _WIDEST)
    ax.set_ylim(np.exp(low), np.exp(high))
    leading = "" if high - low > 7 else "25" if high - low > 1.6 else "0123456789"
    ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
    ax.yaxis.set_minor_formatter(FuncFormatter(lambda y, _: f"{y:g}" * (f"{y:e}"[0] in leading)))
    if high - low < 1:
        ax.yaxis.set_major_locator(MaxNLocator(6))
        ax.yaxis.set_minor_locator(NullLocator())
    label = _NAMES.get(ratio, ratio)
    name_axes(ax, "Time", f"{label} of {names[0]}" if len(names) == 1 else label)
    if len(names) > 1:
        legend_above(ax, lines, names)
    return ax
