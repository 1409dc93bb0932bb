"""Skovgaard's sample-space derivatives for an exponential family, which have a closed form."""

from functools import cached_property

import numpy as np

from hlikmodels._arrays import weighted_gram
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_likelihood import FixedLikelihood
from hlikmodels.engine.fixed_solution import FixedSolution
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.responses.families import Family


class ExponentialFamilyLikelihood(FixedLikelihood):
    """φ is the slope of the expected log-likelihood in the true parameters, at the estimate."""

    def __init__(
        self, fitted: FixedSolution, loglike: float, counts: Floats | None, family: Family
    ) -> None:
        super().__init__(fitted, loglike, counts)
        self.response, self.family = fitted.fixed_maximum.regression.response, family
        skovgaard = "Skovgaard's approximation, from expected covariances of scores"
        self.approximation = "" if self.family.is_canonical else skovgaard

    def _eta(self, point: RegressionPoint) -> Floats:
        """Return η; a row that weighs nothing borrows that of another, as its own may be wild."""
        eta, weights = self.regression.predictor(point.x), self.response.weights
        return eta if weights is None else np.where(weights > 0, eta, eta[weights.argmax()])

    @cached_property
    def _weights(self) -> Floats:
        eta, family = self._eta(self.point()), self.family
        slopes = family.fisher(eta)[0] if family.is_canonical else family.link.mean_jet(eta)[1]
        log_dispersion = self.regression.log_scale(self.fitted.ancillary)
        return self.response.weighted(slopes) / np.exp(log_dispersion)

    @cached_property
    def _centre(self) -> Floats:
        return self._natural(self._eta(self.point()))

    def _natural(self, eta: Floats) -> Floats:
        """Return the natural parameter, up to a constant factor."""
        if self.family.is_canonical:
            return eta
        return self.family.natural(self.family.link.mean_jet(eta)[0])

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
        return np.exp(self.fitted.ancillary - point.x[self.regression.p :])

    def _phi(self, point: RegressionPoint) -> Floats:
        gaps, precision = self._natural(self._eta(point)) - self._centre, self._precision(point)
        in_means = precision.prod() * (self._weights * gaps) @ self.regression.X
        return np.append(in_means, -len(gaps) * precision)

    def canonical(self, point: RegressionPoint) -> Floats:
        return self._phi(point) @ self.basis

    def canonical_slopes(self, point: RegressionPoint) -> Floats:
        precision = self._precision(point)
        jacobian = precision.prod() * self._gram(self._eta(point))
        if len(precision):
            jacobian = np.column_stack([np.pad(jacobian, ((0, 1), (0, 0))), -self._phi(point)])
        return self.basis.T @ jacobian
