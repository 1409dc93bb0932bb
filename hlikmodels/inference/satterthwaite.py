"""Satterthwaite's degrees of freedom for the t statistics of a mixed model."""

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.methods import Method
from hlikmodels.engine.mixed.solution import MixedSolution

_STEP = 3e-3  # of a standard error; gradients are too rough near a singular matrix for less


class Satterthwaite:
    """How uncertain the variance of each linear combination of the coefficients is.

    It takes two evaluations of the likelihood for each variance parameter, however many
    combinations are asked for. A parameter on its boundary counts as known, but a singular
    covariance matrix may still move among the matrices of its rank. The slope of the `method`'s
    equations gives the information on the variances.
    """

    @numerics
    def __init__(self, fit: MixedSolution, method: Method) -> None:
        model, p, self._to_user = fit.model, fit.model.p, fit.to_user
        near, chart = fit.solution.point, fit.chart()
        self._covariance = covariance_within(near.laplace.fixed_information, model.free)

        def derivatives(z: Floats) -> tuple[Floats, Floats, Floats]:
            x, tangents = chart.at(z)
            point = method.at(model, x, near)
            if not np.isfinite(point.value):
                return np.full(chart.size, np.nan), np.zeros(p), np.zeros((p, p))
            return point.gradient @ tangents, point.gradient[:p], point.laplace.fixed_information

        bends, cross = np.empty((chart.size, chart.size)), np.empty((chart.size, p))
        slopes = np.empty((chart.size, p, p))
        for k, unit in enumerate(np.eye(chart.size)):
            low, high = (step * chart.allows(step * unit) for step in (-_STEP, _STEP))
            ends = zip(derivatives(low * unit), derivatives(high * unit), strict=True)
            bends[k], cross[k], slopes[k] = ((a - b) / (high - low) for a, b in ends)
        # The curvature of the likelihood with β profiled out. A flat direction counts as known.
        curvature = (bends + bends.T) / 2 - cross @ self._covariance @ cross.T
        self.is_finite = bool(np.isfinite(curvature).all())
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature))
        root = vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8])
        self._slopes = np.tensordot(root.T, slopes, 1)

    @property
    def in_user_coordinates(self) -> tuple[Floats, Floats]:
        """The coefficients' covariance, and its slopes per standard error of the variances."""
        moves = self._to_user @ self._covariance
        return moves @ self._to_user.T, moves @ self._slopes @ moves.T

    @numerics
    def df(self, L: Floats) -> Floats:
        """Return the degrees of freedom of each row of L."""
        rows = L @ self._to_user
        pulls = rows @ self._covariance
        spread = sum(np.sum(pulls @ slope * pulls, axis=1) ** 2 for slope in self._slopes)
        variances = np.sum(pulls * rows, axis=1)
        return np.where(variances > 0, 2 * variances**2 / spread, np.inf)
