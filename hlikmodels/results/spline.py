"""Results of survival models whose baseline is a spline."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.reporting.ratio_plots import plot_ratios_over_time
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.survreg import SurvRegResults
from hlikmodels.saving.kept import kept

_NO_SCALE = "A spline takes the place of the scale. Its coefficients are in spline_params."


class SplineResults(SurvRegResults):
    """A fitted Royston-Parmar model, from ``SurvReg(dist="spline")``."""

    @property
    def knots(self) -> list[float]:
        """The times of the knots in order, with the two boundary knots at the ends."""
        return list(self.model.spline.knots)

    @property
    def reference_time(self) -> float:
        """The time at which the intercept holds, and the coefficient of each ``tv()`` term."""
        return self.model.spline.reference_time

    @property
    def spline_params(self) -> pd.DataFrame:
        """The coefficients of the spline, as ``estimate, se``.

        ``slope(k)`` is its mean slope in log time between knots k and k + 1: on the hazard scale, a
        local Weibull shape. ``slope(k, x)`` is what a unit of a ``tv()`` term adds to that, and
        ``level(s)`` how far a stratum lies above the first at `reference_time`.
        """
        return spline_table(self._labelled)

    @kept
    def test_varying(self) -> pd.DataFrame:
        """Test each ``tv()`` term twice: that its effect is constant, and that it has none.

        The index is ``term, hypothesis``, and the columns are those of `tests`. A term with an
        infinite coefficient has only the first test.
        """
        return varying_tests(self._labelled)

    def odds_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Under ``metric="odds"``, return the ratios of the odds of failure by any time.

        The columns are ``OR, lower, upper, p``, from `conf_int` and `pvalues`.
        """
        return self._ratios("OR", alpha, method)

    def hazard_ratios_over_time(
        self, term: str | None = None, times: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the hazard ratio for one unit of a column at each time, with pointwise limits.

        A level is set against its reference, and the unit of a number lies around its mean. The
        other columns are at their means, and any random effects at 0; that matters only beside
        another ``tv()`` term, or off the hazard scale. `hazard_function` compares any two rows.

        Parameters
        ----------
        term : str, optional
            A term or a coefficient. By default the ``tv()`` terms, or if there are none, all.
        times : float or sequence of float, optional
            By default, 100 times that span the data.
        alpha : float
            0.05 gives 95% intervals, which are symmetric on the log scale.

        Returns
        -------
        DataFrame
            Columns ``coefficient, time, HR, se, lower, upper``, where ``se`` is that of log HR.
        """
        return self._predictions.ratios_over_time(term, times, alpha)

    def plot_hazard_ratios(
        self, term: str | None = None, alpha: float = 0.05, ax: Axes | None = None
    ) -> Axes:
        """Draw the curves of `hazard_ratios_over_time`, and return the matplotlib axes."""
        return plot_ratios_over_time(self.hazard_ratios_over_time(term, None, alpha), ax=ax)

    @property
    def scale(self) -> Any:
        """Refuse: see `spline_params`."""
        raise ValueError(_NO_SCALE)

    scale_params = fitted_scale = scale

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Refuse: see `spline_params`."""
        raise ValueError(_NO_SCALE)


class MixedSplineResults(SplineResults, MixedResults):
    """A fitted Royston-Parmar model with random effects."""


def _spline_of(labelled: LabelledFit) -> Any:
    if (spline := getattr(labelled.model, "spline", None)) is None:
        raise ValueError("This needs SurvReg(dist='spline').")
    return spline


def spline_table(labelled: LabelledFit) -> pd.DataFrame:
    """Label the estimates and errors of the spline's coefficients."""
    first, inference = len(labelled.names), labelled.inference.whole
    span = slice(first, first + sum(map(len, _spline_of(labelled).names.values())))
    columns = {"estimate": inference.estimates[span], "se": inference.errors[span]}
    return pd.DataFrame(columns, labelled.parameter_names[span])


def varying_tests(labelled: LabelledFit) -> pd.DataFrame:
    """Label the three tests of both hypotheses on each ``tv()`` term."""
    if not (changes := _spline_of(labelled).changes):
        raise ValueError("The formula has no effect that changes with time, such as tv(x).")
    fit, tested = labelled.inference.whole.fit, {}
    places = np.arange(len(fit.coefficients))
    for change in changes:
        name, own = change.term.name, list(change.term.columns)
        slopes = [j for each in change.predictors for j in places[labelled.span_of(each)]]
        tested[name, "constant"] = Hypothesis.zero(fit, slopes)
        if not (fit.separation[own] != 0).any():  # an infinite one cannot be tested with scales
            tested[name, "no effect"] = Hypothesis.zero(fit, own + slopes)
    labels = pd.MultiIndex.from_tuples(tested, names=["term", "hypothesis"])
    return labelled.test_table([*tested.values()], labels)
