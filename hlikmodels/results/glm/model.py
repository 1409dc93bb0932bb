"""Results of generalised linear models."""

from functools import cached_property

import numpy as np
import pandas as pd

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.variants.dispersed_fit import DispersedFit
from hlikmodels.results.glm.base import GeneralisedResults
from hlikmodels.results.residuals import leverages, unexplained


class GLMResults(GeneralisedResults):
    """A fitted generalised linear model."""

    @property
    def scale(self) -> float:
        """The dispersion: Pearson's statistic over `df_resid`, or 1 where the family fixes it."""
        return (
            self._labelled.fit.dispersion if isinstance(self._labelled.fit, DispersedFit) else 1.0
        )

    @property
    def df_resid(self) -> int:
        """The rows that have weight, less the coefficients that are not aliased."""
        return self._response.used_rows - self._labelled.fit.regression.p

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and any intercept, at a negative binomial's own θ."""
        response, regression = (
            self._response.holding(self._labelled.fit.ancillary),
            self.model.regression,
        )
        null = Regression(response, regression.X[:, self._labelled.intercepts], regression.offset)
        fit = FixedFit(null) if null.p else None
        if fit is not None and not fit.convergence.converged:
            return np.nan
        eta = null.predictor(np.empty(0) if fit is None else fit.coefficients)
        return float(response.deviances(eta, np.empty(0)).sum())

    @numerics
    def influence(self) -> pd.DataFrame:
        """Return each row's leverage, standardised deviance residual and Cook's distance.

        Returns
        -------
        DataFrame
            Columns ``leverage, standardized, cooks_distance``, as R's ``hatvalues``, ``rstandard``
            and ``cooks.distance``.
        """
        leverage, p = leverages(self._labelled.fit), self._labelled.fit.regression.p
        left = unexplained(leverage)
        standardized = self._residuals("deviance") / np.sqrt(self.scale * left)
        distance = (self._residuals("pearson") / left) ** 2 * leverage / (self.scale * p)
        table = np.column_stack([leverage, standardized, distance])
        return self._labelled.by_row(
            self.model.design, table, ["leverage", "standardized", "cooks_distance"]
        )

    @property
    def _ancillary_covariance(self) -> Floats:
        p = self._labelled.fit.regression.p
        return self._labelled.fit.working_covariance[p:, p:]

    @property
    def method(self) -> str:
        """The estimation method."""
        return super().method if self._response.has_likelihood else "quasi-likelihood"
