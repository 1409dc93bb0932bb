"""The results of a nonlinear model."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.formula import Term
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.results import tables
from hlikmodels.results.base import Results
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.prediction.subject_curves import plot_curves
from hlikmodels.results.type_three import TypeThree
from hlikmodels.saving.kept import kept


class LabelledCurve(LabelledFit):
    """A fit whose terms are those of each parameter's formula in turn."""

    def type_three(self, term: Term) -> Hypothesis:
        model, place, start = self.model, self.terms.index(term), 0
        for design in map(model.design.predictors.get, model.response.names):
            if place < len(design.terms):
                break
            place, start = place - len(design.terms), start + len(design.names)
        span = slice(start, start + len(design.names))
        L = TypeThree(design, self.fit.aliased[span], False).rows(place)
        return Hypothesis(L @ np.eye(len(self.names))[span], np.zeros(len(L)))


class NonlinearResults(Results):
    """A fitted nonlinear model.

    A parameter's own value is not tested against 0, so its `pvalues` and `tests` are NaN. To test
    it against any value, name that, as in ``tests("Asym = 200")``.
    """

    @property
    def scale(self) -> float:
        """The residual variance: R's ``sigma`` squared; NaN if it has a formula."""
        fit = self._labelled.fit
        if np.isfinite(fit.residual_df):
            return fit.dispersion
        varies = self.model.design.varies("dispersion")
        return np.nan if varies else float(np.exp(fit.parameters.estimates[len(self.params)]))

    @property
    @kept
    def dispersion_params(self) -> pd.DataFrame:
        """The coefficients of the log residual variance, with their errors, limits and tests."""
        return tables.predictor_table(self._labelled, "dispersion")

    def plot_curves(
        self, x: str | None = None, levels: Any = None, *, alpha: float = 0.05, ax: Any = None
    ) -> list[Axes]:
        """Draw the data and the fitted curve with its limits, in a panel for each subject.

        A typical subject's curve is dashed. Without random terms there is a panel for each value
        of the other columns that the model reads.

        Parameters
        ----------
        x : str, optional
            The column along which to draw; by default that of the mean with the most values.
        levels : list, optional
            The subjects to show; by default the first 12. Without random terms, panels' titles.
        alpha : float
            0.05 gives 95% pointwise limits.
        ax : sequence of matplotlib axes, optional
            One for each panel.
        """
        return plot_curves(self._labelled, self.predict, x, levels, alpha, ax)


class MixedNonlinearResults(NonlinearResults, MixedResults):
    """A fitted nonlinear mixed model."""
