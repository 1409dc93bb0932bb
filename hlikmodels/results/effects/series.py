"""Trends, seasons and forecasts of a model with a series."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import whole_number
from hlikmodels.reporting.plots import latent
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.effects.predicted import PredictedEffects
from hlikmodels.results.effects.structured_layouts import (
    MOST_STEPS_AHEAD,
    AutoregressionLayout,
    SeriesLayout,
    own_labels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OverTime = SeriesLayout | AutoregressionLayout


class SeriesViews(PredictedEffects):
    """What results with a series add."""

    predict: Callable[..., Any]

    def plot_components(self, alpha: float = 0.05, *, ax: Any = None) -> "list[Axes]":
        """Draw each trend, season and single autoregression, with pointwise intervals.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% bands.
        ax : matplotlib axes, optional
            One for each such term.
        """
        effects, tables = self.random_effects(alpha), {}
        for layout in self._series_layouts():
            [name] = layout.columns
            times = layout.levels.rename(layout.group)
            tables[name] = effects[effects["term"] == name].set_axis(times)
        return latent.plot_components(tables, ax)

    def forecast(
        self,
        steps: int,
        covariates: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Predict the outcome at the times that follow the last one.

        Parameters
        ----------
        steps : int
            How many times.
        covariates : dict or DataFrame, optional
            The formula's other columns: one value for all the times, or one for each.
        interval : {"prediction", "confidence"}, optional
            For a new observation, the default of a Gaussian model; or for the mean.
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate, se, lower, upper``, indexed by time.
        """
        layout, response = self._series_layouts()[0], self.model.response
        if not isinstance(response, GLMResponse):
            raise ValueError("forecast() is for an HGLM; predict() takes rows with later times.")
        steps = whole_number("steps", steps, 1, MOST_STEPS_AHEAD)
        last = layout.axis.positions(layout.levels).max()
        times = layout.axis.labels(last + np.arange(1, steps + 1)).rename(layout.group)
        as_text = self._times_of(layout).inferred_type == "string"
        future = pd.DataFrame({layout.group: times.astype(str) if as_text else times})
        for name, values in dict({} if covariates is None else covariates).items():
            if np.ndim(values) and len(values) != steps:
                raise ValueError(f"{name} has {len(values)} values for {steps} steps.")
            if name != layout.group:
                future[name] = list(values) if np.ndim(values) else values
        interval = interval or ("prediction" if response.quadratic else "confidence")
        return self.predict(future, interval=interval, alpha=alpha).set_axis(times)

    def plot_forecast(
        self,
        steps: int,
        covariates: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the outcome and its `forecast`, which takes the same arguments but `ax`."""
        forecast = self.forecast(steps, covariates, interval=interval, alpha=alpha)
        layout, design = self._series_layouts()[0], self.model.design
        times = layout.axis.labels(layout.axis.positions(self._times_of(layout)))
        observed = pd.Series(self.model.response.family.y, times, name=design.outcome.name)
        return latent.plot_forecast(observed, forecast, f"{100 * (1 - alpha):g}%", ax)

    def _series_layouts(self) -> list[_OverTime]:
        found = [
            layout
            for layout in self.model.layouts
            if isinstance(layout, _OverTime) and layout.levels.nlevels == 1
        ]
        if not found:
            raise ValueError(
                "The formula has no series: rw1(t), rw2(t), season(t, 12) or ar1(t). For "
                "ar1(visit|id), predict() takes rows with later visits."
            )
        return found

    def _times_of(self, layout: _OverTime) -> pd.Index:
        """Return the time of each row of the fit."""
        terms = zip(self.model.layouts, self.model.design.random, strict=True)
        return next(own_labels(term.within or term.group) for each, term in terms if each is layout)
