"""The errors that the frailties share with a Cox model's baseline hazard."""

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.inference.survival.hazard import Hazard

_PERIODS = 24


def risk_set_loadings(laplace: Laplace, hazard: Hazard) -> Floats:
    """Return a few columns of a root of H⁻¹, the covariance of the effects given β.

    A cumulative hazard depends on the effects through the row's own, and through their means over
    the risk sets. Those means change slowly, so H⁻¹ is needed only on the span of their averages
    over a few periods. With no more event times than periods, nothing is lost.
    """
    sets, derivatives = hazard.sets, hazard.derivatives
    period = (np.cumsum(sets.deaths) - sets.deaths) * _PERIODS // sets.deaths.sum()
    runs = dense_rank(sets.event_strata)[1]
    if len(period) <= _PERIODS:
        period = np.arange(len(period))
    elif runs[-1] < _PERIODS:  # no period then straddles two strata
        period = dense_rank(period + runs)[1]
    period = derivatives.denominators.each(period)
    means = np.empty((laplace.model.effects.size, period[-1] + 1))
    for k in range(means.shape[1]):
        jumps = derivatives.denominators.attribute(derivatives.increments * (period == k))
        means[:, k] = laplace.mode.scaled_Z.Zt_times(derivatives.exposure.expected(jumps))
    solved = laplace.mode.factor.solve(means)
    values, vectors = np.linalg.eigh(means.T @ solved)
    kept = values > 1e-10 * values[-1]
    return solved @ (vectors[:, kept] / np.sqrt(values[kept]))
