"""What the results of generalised linear models share, with random effects or without."""

from abc import abstractmethod

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.formula import Values
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse
from hlikmodels.results.base import Results
from hlikmodels.results.residuals import row_residuals


class GeneralisedResults(Results):
    """The dispersion, ratios and the description of the outcome."""

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals, given any random effects."""
        return float(np.sum(self._residuals("deviance") ** 2))

    @property
    def theta(self) -> float:
        """A negative binomial's θ, in the variance μ + μ²/θ; infinite if the counts are Poisson."""
        response, ancillary = self._response, self._labelled.fit.ancillary
        if not (isinstance(response, NegativeBinomialResponse) and self._has_theta):
            raise AttributeError("Only a negative binomial with one dispersion has theta.")
        return np.inf if response.is_poisson(ancillary) else float(ancillary[0] ** -2)

    @property
    def theta_se(self) -> float:
        """The standard error of `theta`; NaN if that is infinite."""
        if np.isinf(self.theta):
            return np.nan
        return float(2 * self.theta**1.5 * np.sqrt(self._ancillary_covariance[0, 0]))

    def odds_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the odds ratio for one unit of each column of a model with the logit link.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``OR, lower, upper, p``; the last holds `pvalues`. The intercept's row has the
            odds where every column is 0.
        """
        return self._ratios("OR", alpha, method)

    def rate_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the ratio of rates, risks or means for one unit of each column, under a log link.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``RR, lower, upper, p``; the last holds `pvalues`.
        """
        return self._ratios("RR", alpha, method)

    @property
    def _response(self) -> GLMResponse:
        return self.model.response

    def _residuals(self, kind: str) -> Floats:
        return row_residuals(self._predictions.requests, kind)

    @property
    @abstractmethod
    def _ancillary_covariance(self) -> Floats:
        """The covariance of the response's own parameters."""

    @property
    def _outcome(self) -> Values:
        return self.model.design.values

    @property
    def _has_theta(self) -> bool:
        return isinstance(self._response, NegativeBinomialResponse) and self._response.is_common
