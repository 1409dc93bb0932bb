"""Plots of estimates: forests, profile likelihoods, random effects and trends over time."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_FOREST_ROWS = 200
_MOST_NAMED_LEVELS = 40
_MOST_POINTS = 5_000  # more would only blacken the figure
_RATIOS = {"HR": "Hazard ratio", "OR": "Odds ratio", "RR": "Rate ratio", "TR": "Time ratio"}
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}


def plot_forest(table: pd.DataFrame, ratio: str | None, level: str, ax: "Axes | None") -> "Axes":
    """Draw the rows ``estimate, lower, upper``, as any `ratio`; an infinite end is an arrow."""
    if table.empty:
        raise ValueError("There is no coefficient to draw.")
    if len(table) > MOST_FOREST_ROWS:
        raise ValueError(
            f"A forest plot shows at most {MOST_FOREST_ROWS} coefficients, not {len(table):,}. "
            "Choose some with names=."
        )
    ax = canvas.axes(ax, height=1.2 + 0.32 * len(table))
    values, rows = table.to_numpy(), np.arange(len(table))
    seen = np.append(values[np.isfinite(values)], 0)
    margin = 0.12 * (np.ptp(seen) or 1.0)
    ends = np.array([seen.min() - margin, seen.max() + margin])
    scale = (lambda x: np.exp(np.clip(x, -300, 300))) if ratio else np.asarray
    estimate, lower, upper = scale(np.clip(values, *ends)).T
    ax.axvline(float(scale(0.0)), **_GUIDE)
    ax.hlines(rows, lower, upper, color="C0")
    finite = np.isfinite(values[:, 0])
    ax.plot(estimate[finite], rows[finite], "s", color="C0", markersize=5)
    for limit, column, marker in ((lower, 1, "<"), (upper, 2, ">")):
        endless = np.isinf(values[:, column])
        ax.plot(limit[endless], rows[endless], marker, color="C0", clip_on=False)
    if ratio:
        _log_axis(ax, ends)
    ax.set(xlim=scale(ends), ylim=(len(table) - 0.4, -0.6))
    ax.set_yticks(rows, list(table.index), parse_math=False)
    with np.errstate(over="ignore"):
        printed = np.exp(values) if ratio else values
    name = ratio or "Estimate"
    texts = [f"{fmt.number(x, 3)} {fmt.interval(low, high, 3)}" for x, low, high in printed]
    for row, text in zip([-0.8, *rows], [f"{name} ({level})", *texts], strict=True):
        ax.annotate(
            text,
            (1, row),
            (12, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            annotation_clip=False,
            va="center",
            weight=700 if row < 0 else 400,
        )
    canvas.label(ax, _RATIOS.get(name, name.capitalize()), "")
    return ax


def plot_profile(
    curves: pd.DataFrame, name: str, cutoff: float, level: str, ax: "Axes | None"
) -> "Axes":
    """Draw the columns ``profile`` and ``wald``, falls in log-likelihood, against the index."""
    ax = canvas.axes(ax)
    lines = [
        *ax.plot(curves.index, curves["profile"], color="C0"),
        *ax.plot(curves.index, curves["wald"], "--", color="C1"),
        ax.axhline(-cutoff, linestyle=":", color="0.55"),
    ]
    ax.set_ylim(-3 * cutoff, 0.25 * cutoff)
    ax.margins(x=0)
    canvas.label(ax, f"Coefficient of {name}", "Log-likelihood, from its maximum")
    names = ["Profile likelihood", "Wald's parabola", f"Limit of the {level} interval"]
    canvas.legend_above(ax, lines, names)
    return ax


def plot_effects(effects: pd.DataFrame, label: str, ax: "Axes | None") -> "Axes":
    """Draw predicted effects in order of size, with their intervals."""
    effects = effects.sort_values("estimate")
    named = len(effects) <= _MOST_NAMED_LEVELS
    ax = canvas.axes(ax, height=1.4 + 0.2 * len(effects) if named else 4.8)
    rows = _sample(len(effects))
    shown = effects.iloc[rows]
    ax.axvline(0, **_GUIDE)
    ax.hlines(rows, shown["lower"], shown["upper"], color="C0", alpha=0.6 if named else 0.25)
    ax.plot(shown["estimate"], rows, "o", color="C0", markersize=4 if named else 2)
    if named:
        ax.set_yticks(rows, list(map(str, effects["level"])), parse_math=False)
    group = str(effects["group"].iloc[0])
    canvas.label(ax, label, group if named else f"Rank of {group}")
    return ax


def plot_trend(
    times: Floats,
    x: Floats,
    residuals: Floats,
    curve: Floats,
    estimate: float,
    name: str,
    p: float,
    ax: "Axes | None",
) -> "Axes":
    """Draw residuals at the transformed `times` x; `curve` holds x, a smooth and its limits."""
    from matplotlib.ticker import MaxNLocator

    ax, order = canvas.axes(ax), np.argsort(x)
    shown = order[_sample(len(x))]
    ax.plot(x[shown], residuals[shown], "o", color="0.55", markersize=2.5, alpha=0.7)
    ax.fill_between(curve[:, 0], curve[:, 2], curve[:, 3], color="C0", alpha=0.2, linewidth=0)
    lines = [
        *ax.plot(curve[:, 0], curve[:, 1], color="C0"),
        ax.axhline(estimate, linestyle="--", color="C1"),
    ]
    if not np.array_equal(x, times):
        places = MaxNLocator(7).tick_values(x.min(), x.max())
        places = places[(places >= x.min()) & (places <= x.max())]
        ticks = np.interp(places, x[order], times[order])
        ax.set_xticks(places, [fmt.number(t, 2).removesuffix(".0") for t in ticks])
    canvas.label(ax, "Time", f"Coefficient of {name}")
    names = ["Smooth", f"Constant effect (test: p = {fmt.p_value(p)})"]
    canvas.legend_above(ax, lines, names)
    return ax


def _sample(count: int) -> Ints:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)


def _log_axis(ax: "Axes", ends: Floats) -> None:
    """Tick round ratios, 1 among them, between the logarithms `ends`."""
    from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

    ax.set_xscale("log")
    if (span := np.ptp(ends)) < 1.8:
        ticks = np.add(1, MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(*np.expm1(ends)))
        ax.xaxis.set_major_locator(FixedLocator(list(ticks[ticks > 0])))
    else:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 6 else (1,)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
