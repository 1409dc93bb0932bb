"""Predictions and curves, mixed over the fits at given variances."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hlikmodels.results.bayes.base import PosteriorBase
from hlikmodels.results.prediction.answers import PosteriorPredictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PosteriorPrediction(PosteriorBase):
    """The layer of `PosteriorResults` that predicts."""

    @property
    def fittedvalues(self) -> pd.Series:
        """The predictions for the rows of the fit."""
        return self.predict()

    def predict(
        self,
        newdata: Any = None,
        kind: str | None = None,
        *,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
        reference: str | None = None,
    ) -> Any:
        """Predict as `plug_in` does, with the same arguments, but from the posterior.

        For an HGLM, the estimate is the posterior mean of the linear predictor, put through the
        inverse link unless ``kind="link"``. Other models give the posterior mean of their
        predictions. ``se`` is a posterior standard deviation, and the limits are quantiles.
        """
        return self._predictions.predict(newdata, kind, se, interval, alpha, random, reference)

    def survival_function(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        alpha: float = 0.05,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the survival curve of each row of `newdata`, averaged over the variances.

        Parameters
        ----------
        newdata, times, extend, random
            As for `plug_in`'s ``survival_function``. A parametric curve has no end to `extend`.
        alpha : float
            0.05 gives 95% pointwise credible intervals.

        Returns
        -------
        DataFrame
            With the columns of `plug_in`'s. ``se`` is a posterior standard deviation.
        """
        return self._predictions.survival_function(
            newdata, times, alpha=alpha, extend=extend, random=random
        )

    def cumulative_incidence(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        cause: Any = None,
        alpha: float = 0.05,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the probability of having failed from each cause, averaged over the variances.

        The arguments and columns are those of `plug_in`'s ``cumulative_incidence``. ``se`` is a
        posterior standard deviation, and the limits are those of pointwise credible intervals.
        """
        return self._predictions.cumulative_incidence(
            newdata, times, cause=cause, alpha=alpha, extend=extend, random=random
        )

    def plot_survival(
        self,
        newdata: Any = None,
        *,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `survival_function`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, alpha, random
            As for `survival_function`.
        labels : sequence of str, optional
            A name for each row; by default, from the index of `newdata`.
        band : bool
            Whether to shade the limits.
        ax : matplotlib axes, optional
        """
        return self._predictions.plot_survival(newdata, labels, alpha, random, band=band, ax=ax)

    def plot_incidence(
        self,
        newdata: Any = None,
        *,
        cause: Any = None,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `cumulative_incidence`; the arguments are as for `plot_survival`."""
        return self._predictions.plot_incidence(
            newdata, cause, labels, alpha, random, band=band, ax=ax
        )

    @cached_property
    def _predictions(self) -> PosteriorPredictions:
        return PosteriorPredictions(self.plug_in._labelled, self._labelled_conditionals)

    def _labelled_conditionals(self, outputs: int) -> Any:
        return ((weight, fit._labelled) for weight, fit in self._conditionals(outputs))
