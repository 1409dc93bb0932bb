"""Results of generalised linear models."""

from functools import cached_property

import numpy as np
import pandas as pd

from hlikmodels._arrays import quadratic_forms
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.surfaces.base import RegressionSurface, Surface
from hlikmodels.engine.surfaces.glm import NATURAL, GLMSurface, with_dispersion
from hlikmodels.engine.variants.dispersed_fit import DispersedFit
from hlikmodels.exceptions import DataWarning, HlikWarning
from hlikmodels.reporting import formatting as fmt
from hlikmodels.results.glm.base import GeneralisedResults
from hlikmodels.results.glm.prediction import unexplained


class GLMResults(GeneralisedResults):
    """A fitted generalised linear model."""

    _title = "Generalised linear model"
    _fit: FixedFit

    @property
    def scale(self) -> float:
        """The dispersion: Pearson's statistic over `df_resid`, or 1 where the family fixes it."""
        return self._fit.dispersion if isinstance(self._fit, DispersedFit) else 1.0

    @property
    def df_resid(self) -> int:
        """The rows that have weight, less the coefficients that are not aliased."""
        return self._response.used_rows - self._fit.regression.p

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and any intercept, at a negative binomial's own θ."""
        response, regression = self._response.holding(self._fit.ancillary), self.model.regression
        null = Regression(response, regression.X[:, self._intercepts], regression.offset)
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
        leverage, p = self._leverage, self._fit.regression.p
        left = unexplained(leverage)
        standardized = self._residuals("deviance") / np.sqrt(self.scale * left)
        distance = (self._residuals("pearson") / left) ** 2 * leverage / (self.scale * p)
        table = np.column_stack([leverage, standardized, distance])
        return self._by_row(self._design, table, ["leverage", "standardized", "cooks_distance"])

    @property
    def _leverage(self) -> Floats:
        fit, p = self._fit, self._fit.regression.p
        variances = quadratic_forms(fit.regression.compact, fit.model_covariance[:p, :p])
        return fit.point.derivatives.expected.weights * variances

    @numerics
    def _deletions(self) -> tuple[Floats, Floats]:
        fit, p = self._fit, self._fit.regression.p
        mixing = fit.model_covariance[:p, :p] @ fit.to_user.T
        changes = fit.regression.compact @ mixing
        changes *= (fit.point.derivatives.gradient / unexplained(self._leverage))[:, None]
        inflation = self.scale / np.exp(self._response.log_dispersion)
        return changes, np.sqrt(inflation * (fit.to_user @ mixing).diagonal())

    @lazy
    def _remedy(self) -> str:
        return "use fit(firth=True), " if self.model._has_firth else ""

    @property
    def _ancillary_covariance(self) -> Floats:
        p = self._fit.regression.p
        return self._fit.working_covariance[p:, p:]

    def _build_surface(self) -> Surface:
        self._require_likelihood()
        dispersed = isinstance(self._fit, DispersedFit)
        fit = with_dispersion(self.model.regression) if dispersed else self._maximum_fit
        if type(self._response.family) in NATURAL:
            return GLMSurface(fit)
        return RegressionSurface(fit, self._design.weights)

    def _outcome_facts(self) -> list[tuple[str, str]]:
        facts = [*super()._outcome_facts(), *self._grouping_facts()]
        facts.append(("Deviance", f"{fmt.number(self.deviance, 6)} on {self.df_resid:,} df"))
        if self._response.is_dispersed:
            facts.append(("Dispersion", f"{fmt.number(self.scale)} (Pearson)"))
        return facts

    @property
    def method(self) -> str:
        """The estimation method."""
        return super().method if self._response.has_likelihood else "quasi-likelihood"

    def _warnings(self) -> list[HlikWarning]:
        found = super()._warnings()
        if isinstance(self._fit, DispersedFit) and self._fit.is_exact:
            text = (
                f"The model fits {self._outcome.name} exactly, so there is no error to estimate "
                "and no standard error or test. Is the outcome computed from the covariates?"
            )
            found.append(DataWarning(text))
        return found

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self._response.is_dispersed and self.df_resid:
            others = "unmarked " * bool(self._corrected.any())
            remarks.append(
                f"The dispersion is estimated, so {others}p-values and intervals use t and F laws "
                f"with {self.df_resid:,} degrees of freedom."
            )
        elif self._response.is_dispersed:
            remarks.append("No degree of freedom is left to estimate the dispersion, or any error.")
        return remarks
