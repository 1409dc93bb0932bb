"""What the uncertainty of the frailties adds to the variance of a Cox model's predictions."""

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import dense_rank, row_dots
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.inference.predictor_error import variance_given_beta
from hlikmodels.inference.survival.hazard import Hazard

_PERIODS = 24


class FrailtyError:
    """The joint covariance of β and the effects, as a few columns and a part of each row's own.

    A cumulative hazard depends on the effects through the subject's own, and through their means
    over the risk sets. Those means change slowly, so H⁻¹ is needed only on the span of their
    averages over a few periods. With no more event times than periods, nothing is lost.

    Parameters
    ----------
    fit : MixedFit
    hazard : Hazard
    root : ndarray
        A square root of the covariance of the working coefficients.

    Attributes
    ----------
    columns : ndarray of shape (q, k)
        The errors of the effects: first those that go with the columns of `root`, then others that
        are independent of them.
    """

    def __init__(self, fit: MixedFit, hazard: Hazard, root: Floats) -> None:
        self.laplace = laplace = fit.laplace
        sets, derivatives = hazard.sets, hazard.derivatives
        period = (np.cumsum(sets.deaths) - sets.deaths) * _PERIODS // sets.deaths.sum()
        runs = dense_rank(sets.event_strata)[1]
        if len(period) <= _PERIODS:
            period = np.arange(len(period))
        elif runs[-1] < _PERIODS:  # no period then straddles two strata
            period = dense_rank(period + runs)[1]
        period = derivatives.denominators.each(period)
        means = np.empty((fit.effects.size, period[-1] + 1))
        for k in range(means.shape[1]):
            jumps = derivatives.denominators.attribute(derivatives.increments * (period == k))
            means[:, k] = laplace.mode.scaled_Z.Zt_times(derivatives.exposure.expected(jumps))
        solved = laplace.mode.factor.solve(means)
        values, vectors = np.linalg.eigh(means.T @ solved)
        kept = values > 1e-10 * values[-1]
        self._shared = solved @ (vectors[:, kept] / np.sqrt(values[kept]))
        with_beta = -laplace.projection.absorbed[:, : len(root)] @ root
        self.columns = np.hstack([with_beta, self._shared])

    def own_variance(self, Z: csr_array) -> Floats:
        """Return the variance of the error of each row of Zu that `columns` does not carry."""
        shared = Z @ self._shared
        return np.maximum(variance_given_beta(self.laplace, Z) - row_dots(shared, shared), 0)
