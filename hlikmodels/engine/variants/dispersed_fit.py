# mypy: disable-error-code="override,assignment,misc"
"""A generalised linear fit whose likelihood is divided by a dispersion, estimated afterwards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Refit
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.responses.glm import GLMResponse

_ROUNDING = 1e-26  # of the variance around a common mean


class DispersedFit(FixedFit):
    """Scales by Pearson's statistic over its degrees of freedom, as R's `glm` does.

    `loglike` is R's, and NaN for a quasi family. A refit is lower by half its scaled
    rise in deviance.

    Attributes
    ----------
    dispersion : float
        NaN if no degree of freedom is left.
    is_exact : bool
        Whether the residuals are mere rounding error, so that nothing can be tested.
    """

    @numerics
    def __init__(self, regression: Regression, cluster: Ints | None = None) -> None:
        super().__init__(regression, cluster=cluster)
        response, maximum = regression.response, self.point.regression.at(self.x)
        assert isinstance(response, GLMResponse)
        weights = maximum.derivatives.expected.weights
        pearson = np.sum(maximum.derivatives.gradient[weights > 0] ** 2 / weights[weights > 0])
        self.residual_df = response.used_rows - self.regression.p
        # The ratio to the dispersion that the response itself assumes.
        self.dispersion_ratio = pearson / self.residual_df if self.residual_df > 0 else np.nan
        self.dispersion = float(self.dispersion_ratio * np.exp(response.log_dispersion))
        self.is_exact = bool(self.dispersion_ratio < _ROUNDING)
        if self.is_exact:
            self.dispersion_ratio = np.nan
        self.parameter_count += 1
        limit = (
            maximum.regression.response
        )  # which leaves out the rows that separation fits perfectly
        assert isinstance(limit, GLMResponse)
        deviances = limit.deviances(maximum.regression.predictor(self.x), self.ancillary)
        self._unscaled_max_loglike, self.loglike = (
            self.loglike,
            response.profiled_loglike(deviances.sum()),
        )
        if not self.robust:
            self.report(self.x, self.working_covariance * self.dispersion_ratio)

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        return self.coefficients, self.loglike if np.isfinite(self.loglike) else 0.0

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        return self._scaled(super().refit(L, values, near))

    def refit_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        return (refit and self._scaled(refit) for refit in super().refit_each(L, values))

    @numerics
    def _scaled(self, refit: Refit) -> Refit:
        factor = np.divide(1, self.dispersion_ratio)
        return replace(
            refit,
            loglike=self.at_maximum[1] + (refit.loglike - self._unscaled_max_loglike) * factor,
            slope=refit.slope * factor,
            score=refit.score if self.robust else lambda shared: refit.score(shared) * factor,
        )

    def se_derivative(self, j: int) -> float:
        return super().se_derivative(j) * self.dispersion_ratio**0.5

    def se_derivative_bounds(self) -> Floats:
        return super().se_derivative_bounds() * self.dispersion_ratio**0.5
