"""Which curves of a nonlinear model to draw, and the rows at which to predict them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes, Ints
from hlikmodels.formula.values import label
from hlikmodels.reporting.formatting import listing
from hlikmodels.reporting.nonlinear_plots import Panel, plot_panels
from hlikmodels.results.estimates.variables import Variables
from hlikmodels.results.labelled import LabelledFit

USUAL_PANELS = 12
_POINTS = 150


def plot_curves(
    labelled: LabelledFit, predict: Callable[..., Any], x: Any, levels: Any, alpha: float, ax: Any
) -> list[Axes]:
    """Predict along `x`. Other columns are as in the panel's last row at or before each point."""
    variables = Variables(labelled)
    design, data = variables.design, variables.frame().reset_index(drop=True)
    x = _axis(labelled, variables, data) if x is None else variables.find(x)
    if not pd.api.types.is_numeric_dtype(data[x]) or variables.is_factor(x):
        raise ValueError(f"x={x!r} must be a column of numbers, along which to draw the curves.")
    along, groups = data[x].to_numpy(float), _groups(variables, data, x)
    if levels is None:
        chosen = list(groups)[:USUAL_PANELS]
    else:
        chosen = list(map(label, levels if pd.api.types.is_list_like(levels) else [levels]))
    for unknown in (each for each in chosen if each not in groups):
        raise ValueError(f"There is no curve for {unknown}; there are {listing(groups)}.")
    grid, shown = np.linspace(along.min(), along.max(), _POINTS), {}
    orders = [groups[each][np.argsort(along[groups[each]], kind="stable")] for each in chosen]
    latest = [x[np.maximum(np.searchsorted(along[x], grid, "right") - 1, 0)] for x in orders]
    new = data.iloc[np.concatenate(latest)].assign(**{x: np.tile(grid, len(chosen))})
    curves = predict(new, interval="confidence", alpha=alpha).set_axis(new[x])
    typical = predict(new, random=False).to_numpy() if design.random else None
    for k, (level, rows) in enumerate(zip(chosen, orders, strict=True)):
        span = slice(k * _POINTS, (k + 1) * _POINTS)
        title = f"{_finest(variables).name} {level}" if design.random else level
        own = None if typical is None else typical[span]
        shown[title] = Panel(along[rows], design.values.values[rows], curves.iloc[span], own)
    return plot_panels(shown, x, design.values.name, ax)


def _axis(labelled: LabelledFit, variables: Variables, data: pd.DataFrame) -> str:
    """Choose the column of the mean that has the most distinct values."""
    if not (names := variables.inside(labelled.model.mean.inputs)):
        raise ValueError("The mean reads no column. Name one of a parameter's formula as x=.")
    return max(names, key=lambda name: data[name].nunique())


def _finest(variables: Variables) -> Any:
    return max((term.group for term in variables.design.random), key=lambda x: len(x.levels))


def _groups(variables: Variables, data: pd.DataFrame, x: str) -> dict[str, Ints]:
    """Find the rows of each subject or, without random terms, of each value of the others."""
    if variables.design.random:
        group = _finest(variables)
        found = pd.Series(group.codes).groupby(group.codes).indices
        return {label(group.levels[code]): rows for code, rows in found.items()}
    if not (others := [name for name in variables.names if name != x]):
        return {"": np.arange(len(data))}
    found = data.groupby(others, observed=True).indices
    return {
        ", ".join(f"{name} = {label(data[name][rows[0]])}" for name in others): rows
        for rows in found.values()
    }
