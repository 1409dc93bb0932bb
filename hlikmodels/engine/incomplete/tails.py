"""What the degrees of freedom of a multivariate t add to the normal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, gammaln, polygamma

from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats, Ints

LEAST_DF, MOST_DF = 0.1, 1e4  # above, rounding swamps the derivatives


@dataclass(frozen=True)
class MahalanobisDistances:
    """Each row's squared Mahalanobis distance, and its number of observed values.

    A t row is a normal one with its scatter divided by a gamma weight of mean 1.
    """

    distances: Floats
    sizes: Ints

    def weights(self, df: float) -> Floats:
        """Return the expected weights."""
        return (df + self.sizes) / (df + self.distances)

    def log_weights(self, df: float) -> Floats:
        """Return the expected logarithms of the weights."""
        return self._by_size(lambda h: digamma(df / 2 + h)) - np.log((df + self.distances) / 2)

    def loglike(self, df: float) -> float:
        """Return the log-likelihood, without the determinants."""
        if df == np.inf:
            return float(self.sizes.sum() * LOG_2PI + self.distances.sum()) / -2
        constants = self._by_size(lambda h: gammaln(h) - betaln(df / 2, h) - h * np.log(df * np.pi))
        return float(constants.sum() - (df + self.sizes) @ np.log1p(self.distances / df) / 2)

    def scores(self, df: float) -> Floats:
        """Return the derivative in `df` of each row's log-likelihood."""
        constants = self._by_size(lambda h: digamma(df / 2 + h) - digamma(df / 2))
        excess = (self.distances - self.sizes) / (df + self.distances)
        return (constants - np.log1p(self.distances / df) + excess) / 2

    def information(self, df: float) -> float:
        """Return minus the second derivative of the log-likelihood in `df`."""
        constants = self._by_size(lambda h: polygamma(1, df / 2) - polygamma(1, df / 2 + h))
        bends = (self.distances**2 / df + self.sizes) / (df + self.distances) ** 2
        return float((constants / 4 - bends / 2).sum())

    def best_df(self) -> float:
        """Maximise the likelihood in the degrees of freedom."""
        df = _root(lambda df: self.scores(df).sum())
        return max(np.inf, df, key=self.loglike)

    def _by_size(self, function: Callable[[Floats], Floats]) -> Floats:
        """Evaluate a dear function of half the size once for each size."""
        return function(np.arange(1, self.sizes.max() + 1) / 2)[self.sizes - 1]


def gamma_df(gap: float) -> float:
    """Fit the df of gamma weights w of mean 1, given the mean of w − 1 − log w."""
    return _root(lambda df: np.log(df / 2) - digamma(df / 2) - gap)


def _root(slope: Callable[[float], float]) -> float:
    from scipy.optimize import brentq

    if slope(MOST_DF) >= 0:
        return MOST_DF
    if slope(LEAST_DF) <= 0:
        return LEAST_DF
    # The slope in 1/df is nearly straight.
    return 1 / brentq(lambda x: slope(1 / x) / x**2, 1 / MOST_DF, 1 / LEAST_DF, xtol=1e-14)
