"""Skovgaard's sample-space derivatives for an exponential family, which have a closed form."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from hlikmodels._arrays import weighted_gram
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.problem import Regression, RegressionPoint
from hlikmodels.engine.surfaces.base import RegressionSurface
from hlikmodels.responses import families
from hlikmodels.responses.glm import GLMDerivatives, GLMResponse

# Each family's natural parameter, as a function of the mean.
NATURAL: dict[type, Callable[[Floats], Floats]] = {
    families.Gaussian: np.positive,
    families.Poisson: np.log,
    families.Binomial: lambda mean: logit(np.clip(mean, 1e-300, 1 - 1e-16)),
    families.GammaFamily: lambda mean: -1 / mean,
    families.InverseGaussian: lambda mean: -0.5 / mean**2,
}


def with_dispersion(regression: Regression) -> FixedFit:
    """Fit by maximum likelihood with the log of the dispersion as a parameter."""
    assert isinstance(regression.response, GLMResponse)
    return FixedFit(replace(regression, response=replace(regression.response, G=np.ones((1, 1)))))


def _eta(point: RegressionPoint) -> Floats:
    assert isinstance(point.derivatives, GLMDerivatives)
    return point.derivatives.eta


class GLMSurface(RegressionSurface):
    """φ is the slope of the expected log-likelihood in the true parameters, at the estimate."""

    def __init__(self, fit: FixedFit) -> None:
        super().__init__(fit)
        response = self.regression.response
        assert isinstance(response, GLMResponse)
        self.family, self.eta = response.family, _eta(self.maximum)
        if self.family.is_canonical:
            self.approximation, slopes = "", self.family.fisher(self.eta)[0]
        else:
            self.approximation = "Skovgaard's approximation, from expected covariances of scores"
            slopes = self.family.link.mean_jet(self.eta)[1]
        self._weights = response.weighted(slopes) / np.exp(
            response.log_dispersion + fit.ancillary.sum()
        )
        self._centre = self._natural(self.eta)

    def _natural(self, eta: Floats) -> Floats:
        """Return the natural parameter, up to a constant factor."""
        if self.family.is_canonical:
            return eta
        return NATURAL[type(self.family)](self.family.link.mean_jet(eta)[0])

    def _gram(self, eta: Floats) -> Floats:
        """Differentiate φ in β, at the estimated dispersion."""
        if self.family.is_canonical:
            return self._canonical_gram
        mean, slope = self.family.link.mean_jet(eta)[:2]
        variance = np.maximum(self.family.variance(mean), 1e-300)
        return weighted_gram(self.regression.X, self._weights * slope / variance)

    @cached_property
    def _canonical_gram(self) -> Floats:
        return weighted_gram(self.regression.X, self._weights)

    def _precision(self, point: RegressionPoint) -> Floats:
        """Return the estimated dispersion over the point's; empty if the family has none."""
        return np.exp(self.fit.ancillary - point.x[self.regression.p :])

    def _phi(self, point: RegressionPoint) -> Floats:
        gaps, precision = self._natural(_eta(point)) - self._centre, self._precision(point)
        in_means = precision.prod() * (self._weights * gaps) @ self.regression.X
        return np.append(in_means, -len(gaps) * precision)

    def canonical(self, point: RegressionPoint) -> Floats:
        return self._phi(point) @ self.basis

    def canonical_slopes(self, point: RegressionPoint) -> Floats:
        precision = self._precision(point)
        jacobian = precision.prod() * self._gram(_eta(point))
        if len(precision):
            jacobian = np.column_stack([np.pad(jacobian, ((0, 1), (0, 0))), -self._phi(point)])
        return self.basis.T @ jacobian
