"""Results of hierarchical generalised linear models."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.engine.variants.double_fit import DoubleFit
from hlikmodels.engine.variants.extended_fit import ExtendedFit
from hlikmodels.results.glm.base import GeneralisedResults
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults


class HGLMResults(GeneralisedResults, MixedResults):
    """A fitted hierarchical generalised linear model."""

    @property
    def scale(self) -> float:
        """The residual dispersion; where it differs between rows, its geometric mean."""
        return float(np.exp(self._log_dispersions.mean())) if self._response.is_dispersed else 1.0

    @property
    def llf(self) -> float:
        """The marginal log-likelihood, or REML's restricted one; NaN for a quasi family."""
        return super().llf if self._response.has_likelihood else np.nan

    @property
    def likelihoods(self) -> pd.Series:
        """The log-likelihoods ``conditional``, ``h``, ``marginal`` and ``restricted``."""
        return super().likelihoods * (1 if self._response.has_likelihood else np.nan)

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        return super().information_criteria * (1 if self._response.has_likelihood else np.nan)

    @property
    def df_resid(self) -> int:
        """The rows that have weight, less the coefficients and variance parameters."""
        return self._response.used_rows - self._labelled.fit.parameter_count

    @property
    def satterthwaite_df(self) -> pd.Series:
        """lmerTest's degrees of freedom for a linear mixed model; infinite for other models.

        `denominator_df` has those behind the p-values and intervals of any model.
        """
        labelled = self._labelled
        return labelled.series(labelled.inference.satterthwaite_df(np.eye(len(labelled.names))))

    @property
    def dispersion_params(self) -> pd.DataFrame:
        """The coefficients of the log dispersion, with columns ``estimate`` and ``se``.

        A negative binomial's dispersion is 1/θ. A family without dispersion has no rows.
        """
        ancillary, also = self._labelled.fit.ancillary, self.model.design.also
        if not len(ancillary):
            return pd.DataFrame({"estimate": ancillary, "se": ancillary})
        if self._has_theta:
            with np.errstate(divide="ignore"):
                estimates, errors = [-np.log(self.theta)], [self.theta_se / self.theta]
        else:
            basis = self.model.dispersion_basis
            estimates = basis @ ancillary
            errors = np.sqrt((basis @ self._ancillary_covariance @ basis.T).diagonal())
        names = list(also[0].names) if also else ["Intercept"]
        return pd.DataFrame({"estimate": estimates, "se": errors}, names)

    @property
    def fitted_dispersion(self) -> pd.Series:
        """Each row's dispersion, before it is divided by the row's weight."""
        values = np.exp(self._log_dispersions) * np.ones(self.nobs)
        return self._labelled.by_row(self.model.design, values, "dispersion")

    @property
    def dispersion_components(self) -> pd.DataFrame:
        """The `variance_components` of the random terms of a double HGLM's log dispersion."""
        return self._spread.variance_components

    def dispersion_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the `random_effects` of a double HGLM's log dispersion.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% prediction intervals.
        """
        return self._spread.random_effects(alpha)

    @property
    def _spread(self) -> MixedResults:
        if not isinstance(self._labelled.fit, DoubleFit):
            raise ValueError("The dispersion has no random term, as in dispersion='~ (1|id)'.")
        model = SimpleNamespace(
            design=self.model.design.also[0], layouts=self.model.dispersion_layouts
        )
        return MixedResults(
            LabelledFit.of(model, self._labelled.fit.spread, self._labelled.inference.choice)
        )

    @property
    def _log_dispersions(self) -> Floats:
        return self._labelled.fit.mixed.model.regression.log_scale(self._labelled.fit.ancillary)

    @property
    def _ancillary_covariance(self) -> Floats:
        fit = self._labelled.fit
        if isinstance(fit, ExtendedFit | DoubleFit) and self._response.is_dispersed:
            return fit.ancillary_covariance
        return fit.dispersion_covariance[: len(fit.ancillary), : len(fit.ancillary)]
