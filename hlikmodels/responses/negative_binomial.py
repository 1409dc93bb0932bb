"""Counts with variance μ + αμ², whose own parameters set α."""

from functools import cached_property

import numpy as np
from scipy.special import xlogy

from hlikmodels._special import stirling
from hlikmodels._typing import Floats, lazy
from hlikmodels.responses.base import NO_PARAMETERS, RowDerivatives
from hlikmodels.responses.families import Kernel, Poisson, times_count
from hlikmodels.responses.glm import GLMDerivatives, GLMResponse
from hlikmodels.responses.glm_start import typical_mean
from hlikmodels.responses.links import compose

# α never falls below this, so that its slope keeps some precision where the counts are Poisson.
LEAST_ALPHA = 1e-9


class NegativeBinomial(Poisson):
    """Supplies the links, and the Poisson terms that α adjusts."""

    name, canonical_link = "negative-binomial", ""


class NegativeBinomialResponse(GLMResponse):
    """α = exp(G @ own + log_dispersion); `weights` count rows.

    A common α is instead the square of its parameter. That makes the Poisson boundary an ordinary
    maximum, which Newton's method reaches in a few steps.
    """

    @property
    def is_common(self) -> bool:
        return self.G is not None and len(self.G) == 1

    def is_poisson(self, ancillary: Floats) -> bool:
        """Whether a common α is 0, but for the tolerance of a fit."""
        return self.is_common and bool(ancillary[0] ** 2 * max(1, self.family.y.mean()) < 1e-7)

    def log_dispersions(self, ancillary: Floats) -> Floats:
        return (
            np.log(ancillary**2 + 1e-300) if self.is_common else super().log_dispersions(ancillary)
        )

    def alphas(self, ancillary: Floats) -> Floats:
        """Return each row's α, or a single value that all share."""
        return np.exp(self.log_dispersions(ancillary)) + LEAST_ALPHA

    def variances(self, mean: Floats, ancillary: Floats) -> Floats:
        return mean * (1 + self.alphas(ancillary) * mean)

    def _deviances(self, eta: Floats, ancillary: Floats) -> Floats:
        y, alpha, mean = self.family.y, self.alphas(ancillary), self.family.link.mean(eta)
        growth = np.log1p(alpha * (y - mean) / (1 + alpha * mean))
        return 2 * (xlogy(y, y) - xlogy(y, mean) - (y + 1 / alpha) * growth)

    def at(self, eta: Floats, ancillary: Floats = NO_PARAMETERS) -> RowDerivatives:
        derivatives = _NegativeBinomialDerivatives(self, self._in_range(eta), ancillary)
        return derivatives.expected if self.scoring else derivatives

    def starting_level(self) -> float:
        mean = typical_mean(self.family, self.weights)
        excess = np.average((self.family.y - mean) ** 2, weights=self.weights) - mean
        alpha = np.clip(excess / mean**2, min(0.05, 1 / mean), 5)
        return float(alpha**0.5 if self.is_common else np.log(alpha) - np.mean(self.log_dispersion))

    @cached_property
    def distinct(self) -> tuple[Floats, Floats]:
        return np.unique(self.family.y, return_inverse=True)


class _NegativeBinomialDerivatives(GLMDerivatives):
    def __init__(self, response: NegativeBinomialResponse, eta: Floats, ancillary: Floats) -> None:
        self.response, self.eta = response, eta
        family, y = response.family, response.family.y
        self.alpha = alpha = response.alphas(ancillary)
        # The first two derivatives of α in ``G @ ancillary``, over α.
        self.share = self.share_bend = 1 - LEAST_ALPHA / alpha
        if response.is_common:
            self.share, self.share_bend = 2 * ancillary / alpha, 2 / alpha
        seen, link = response.levelled(eta), family.link
        self.log_mean = (
            link.log_mean(eta) if seen is None else compose(link.log_mean(seen[0]), seen)
        )
        if response.edges is None:
            mean, by_count = np.exp(self.log_mean[0]), y * self.log_mean[0]
        else:
            mean = link.mean(eta if seen is None else seen[0])
            by_count = times_count(y, self.log_mean[0])
        self.mean = mean
        self.p = p = 1 / (1 + alpha * mean)
        self.log_spread = np.log1p(alpha * mean) / alpha
        counts, rows = response.distinct if len(alpha) == 1 else (y, slice(None))
        self.gamma_terms = [term[rows] for term in _rising_factorial(counts, alpha)]

        assert isinstance(family, Poisson)
        value = by_count - (1 + alpha * y) * self.log_spread + self.gamma_terms[0] - family.top
        self.bend = -(1 + alpha * y) * mean * p * p
        jet = (value, (y - mean) * p, self.bend, self.bend * (2 * p - 1))
        self._expand(
            Kernel(jet if family.link.name == "log" else compose(jet, self.log_mean)),
            response.weights,
        )
        self.loglike += response.constant

    def _fisher(self) -> tuple[Floats, Floats]:
        response = self.response
        log_mean, first, second, _ = response.family.link.log_mean(response.within_edges(self.eta))
        mean = np.exp(log_mean)
        p = 1 / (1 + self.alpha * mean)
        return mean * p * first**2, mean * p * first * (p * first**2 + 2 * second)

    def _by_ancillary(self, values: Floats) -> Floats:
        return self._scaled(values * self.share)[:, None] * self.response.G

    @cached_property
    def _alpha_score(self) -> Floats:
        y = self.response.family.y
        return self.gamma_terms[1] + self.log_spread - (1 + self.alpha * y) * self.mean * self.p

    @cached_property
    def _alpha_cross(self) -> Floats:
        return (self.mean - self.response.family.y) * self.p * (1 - self.p)

    @lazy
    def ancillary_scores(self) -> Floats:
        return self._by_ancillary(self._alpha_score)

    @lazy
    def ancillary_cross(self) -> Floats:
        if self.is_expected:
            return self._by_ancillary(np.zeros(len(self.eta)))
        return self._by_ancillary(self._alpha_cross * self.log_mean[1])

    @lazy
    def ancillary_d_weights(self) -> Floats:
        _, first, second, _ = self.log_mean
        p, y = self.p, self.response.family.y
        if self.is_expected:
            return self._by_ancillary(-self.mean * p * (1 - p) * first**2)
        bend = -self.alpha * y * self.mean * p * p - 2 * (1 - p) * self.bend
        return self._by_ancillary(-bend * first**2 - self._alpha_cross * second)

    @lazy
    def ancillary_information(self) -> Floats:
        second = self.gamma_terms[2] + self.mean * self.p - self.log_spread + self._alpha_cross
        bends = (self._alpha_score - second) * self.share**2 - self._alpha_score * self.share_bend
        bends = self._scaled(bends)[:, None] * self.response.G
        return bends.T @ (np.ones_like(bends) * self.response.G)


def _rising_factorial(y: Floats, alpha: Floats) -> tuple[Floats, Floats, Floats]:
    """Return log Γ(y + θ) − log Γ(θ) − y log θ, θ = 1/α, and two derivatives in log α."""
    theta, log_growth, share = 1 / alpha, np.log1p(alpha * y), alpha * y / (1 + alpha * y)
    error, slope, bend = (a - b for a, b in zip(stirling(y + theta), stirling(theta), strict=True))
    return (
        (y + theta - 0.5) * log_growth - y + error,
        y - theta * log_growth - share / 2 - theta * slope,
        theta * (log_growth - share) - share * (1 - share) / 2 + theta * (slope + theta * bend),
    )
