"""What inference asks of any fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._arrays import row_dots
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.optimise import Convergence


@dataclass(frozen=True)
class Refit:
    """The top of the likelihood under a hypothesis Lβ = c.

    Attributes
    ----------
    loglike : float
        NaN if the refit did not converge.
    slope : ndarray
        The derivative of `loglike` in c.
    score : callable
        Computes the score statistic. Its argument holds the rows of L that the alternative shares.
    state : object
        What a refit under a nearby c can start from.
    fixed_maximum : object
        The whole solution, if there are no random effects and it was found by itself.
    """

    loglike: float
    slope: Floats
    score: Callable[[Floats], float]
    state: Any = None
    fixed_maximum: Any = None


def failed_refit(size: int) -> Refit:
    """Stand for a refit that did not converge."""
    return Refit(np.nan, np.full(size, np.nan), lambda shared: np.nan)


class Fit(ABC):
    """Estimates of the user's p coefficients, and the means to refit them under constraints.

    Attributes
    ----------
    coefficients, covariance : ndarray
        Their finite parts; zero for a coefficient that is `aliased`.
    separation : ndarray of shape (p,)
        −1 or +1 for an infinite estimate, NaN for an undetermined one, else 0.
    flat : ndarray of shape (p, k)
        Columns that span the directions in which the estimate is infinite or undetermined.
    directions : tuple of ndarray
        The estimate is `coefficients` plus an infinite multiple of each, the first overwhelming
        the second.
    loglike : float
        The log-likelihood to report.
    parameter_count : int
        The estimated parameters, for information criteria.
    robust : bool
        Whether `covariance` and score statistics are a sandwich's.
    firth : bool or float
        Whether the likelihood has Firth's penalty, or that penalty's weight.
    residual_df : float
        Finite if the likelihood is scaled by an estimated dispersion, so that tests are F tests.
    """

    coefficients: Floats
    covariance: Floats
    aliased: Bools
    separation: Floats
    flat: Floats
    directions: tuple[Floats, ...] = ()
    loglike: float
    parameter_count: int
    convergence: Convergence
    robust = False
    firth: float = False
    residual_df: float = np.inf

    @cached_property
    def loglike_error(self) -> float:
        """What criteria add to `loglike` for the error of its approximation."""
        return 0.0

    @property
    def plain_covariance(self) -> Floats:
        """The covariance that the model implies, where `covariance` is a sandwich."""
        return self.covariance

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        """The coefficients and the value at the top of the likelihood that `refit` climbs."""
        return self.coefficients, self.loglike

    @abstractmethod
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        """Maximise subject to ``L @ β = values``; L's rows are independent and avoid aliased β."""

    def refit_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        """Refit under each row of L in turn, where a batch is quicker; None defers to `refit`."""
        return iter([None] * len(L))

    @abstractmethod
    def se_derivative(self, j: int) -> float:
        """Differentiate coefficient j's model-based standard error along its profile direction."""

    def forbids(self, L: Floats, values: Floats) -> bool:
        """Whether ``L @ β = values`` is known, without a refit, to leave the data impossible."""
        return False

    def bounds(self, j: int) -> tuple[float, float]:
        """Return the ends of coefficient j's range."""
        return -np.inf, np.inf

    def stride(self, j: int) -> float:
        """Return a distance over which coefficient j's profile changes noticeably."""
        return float(np.linalg.norm(self.flat[j]) or np.sqrt(self.covariance[j, j]))

    def se_derivative_bounds(self) -> Floats:
        """Bound each ``abs(se_derivative(j))`` cheaply."""
        return np.full(len(self.coefficients), np.inf)


def impose(x: Floats, L: Floats, values: Floats, covariance: Floats) -> Floats:
    """Move `x` onto ``L @ x = values``, as the top of a quadratic with that covariance would."""
    for metric in (covariance, np.eye(len(x))):  # the second pass mends what the first cannot reach
        if np.isfinite(metric).all():
            moves = L @ metric
            sizes = np.sqrt(row_dots(moves, L)) + 1e-300
            moves /= sizes[:, None]
            x = x + np.linalg.lstsq(moves @ L.T / sizes, (values - L @ x) / sizes)[0] @ moves
    return x
