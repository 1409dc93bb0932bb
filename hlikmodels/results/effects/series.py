"""Trends, seasons and forecasts of a model with a series."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import whole_number
from hlikmodels.formula import Grouping
from hlikmodels.reporting import plots
from hlikmodels.results.effects.layout import own_labels
from hlikmodels.results.effects.structured_layouts import MOST_STEPS_AHEAD, TimeLayout
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.answers import Predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_components(labelled: LabelledFit, effects: pd.DataFrame, ax: Any) -> "list[Axes]":
    """Draw the `effects` of each series over time."""
    tables = {}
    for layout in _series(labelled).values():
        [name] = layout.columns
        tables[name] = effects[effects["term"] == name].set_axis(layout.levels.rename(layout.group))
    return plots.plot_components(tables, ax)


def forecast(
    predictions: Predictions, steps: int, covariates: Any, interval: str | None, alpha: float
) -> pd.DataFrame:
    """Predict the outcome at the times that follow the last one of the first series."""
    labelled = predictions.labelled
    k, layout = next(iter(_series(labelled).items()))
    if "link" not in predictions.requests.kinds:
        raise ValueError("forecast() is for an HGLM; predict() takes rows with later times.")
    steps = whole_number("steps", steps, 1, MOST_STEPS_AHEAD)
    last = layout.axis.positions(layout.levels).max()
    times = layout.axis.labels(last + np.arange(1, steps + 1)).rename(layout.group)
    as_text = _times(labelled, k).levels.inferred_type == "string"
    future = pd.DataFrame({layout.group: times.astype(str) if as_text else times})
    for name, values in dict({} if covariates is None else covariates).items():
        if np.ndim(values) and len(values) != steps:
            raise ValueError(f"{name} has {len(values)} values for {steps} steps.")
        if name != layout.group:
            future[name] = list(values) if np.ndim(values) else values
    if interval is None and predictions.requests.design.has_rows:  # which the errors need
        interval = "prediction" if labelled.model.response.quadratic else "confidence"
    table = predictions.predict(future, interval=interval, alpha=alpha)
    return (table.to_frame("estimate") if table.ndim == 1 else table).set_axis(times)


def plot_forecast(
    labelled: LabelledFit, table: pd.DataFrame, alpha: float, ax: "Axes | None"
) -> "Axes":
    """Draw the outcome, and the `table` of its forecast."""
    (k, layout), model = next(iter(_series(labelled).items())), labelled.model
    times = layout.axis.labels(layout.axis.positions(own_labels(_times(labelled, k))))
    observed = pd.Series(model.response.y, times, name=model.design.outcome.name)
    return plots.plot_forecast(observed, table, f"{100 * (1 - alpha):g}%", ax)


def _series(labelled: LabelledFit) -> dict[int, TimeLayout]:
    """Return the layout of each term that is one series, by the term's position."""
    layouts = enumerate(labelled.model.layouts)
    if not (found := {k: layout for k, layout in layouts if layout.is_series}):
        raise ValueError(
            "The formula has no series: rw1(t), rw2(t), season(t, 12) or ar1(t). For "
            "ar1(visit|id), predict() takes rows with later visits."
        )
    return found


def _times(labelled: LabelledFit, k: int) -> Grouping:
    term = labelled.model.design.random[k]
    return term.within or term.group
