"""A few standard normal factors, on which many columns load."""

from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.latent.base import Components, Density, Law, Range
from hlikmodels.latent.normal import Normal

_PRINCIPAL_AXIS_STEPS = 10
_LEAST_START = 0.05  # a factor's sum of squared loadings, in sampling variances: 0 is a saddle
_VANISHED = 1e-6  # the same, below which a factor explains nothing


class Factors(Law):
    """The effects of a level's `columns` are Λu, for `width` factors u that are N(0, I).

    θ holds Λ factor by factor, but for the zeros above its diagonal, which fix the rotation. The
    density of u has no parameter, so θ acts through ZΛ alone. No loading may pass `largest`.
    """

    name, is_reduced, variance_count = "normal", True, 0

    def __init__(self, levels: int, width: int, largest: Floats) -> None:
        self.levels, self.width, self.largest = levels, width, largest
        self.factor_of, self.column_of = np.triu_indices(width, m=len(largest))
        self.size, self._standard = len(self.factor_of), Normal(levels, width)

    def take(self, levels: Ints) -> Law:
        return Factors(len(levels), self.width, self.largest)

    @cached_property
    def basis(self) -> Floats:
        return np.eye(len(self.largest))

    def loading(self, theta: Floats) -> Floats:
        matrix = np.zeros((len(self.largest), self.width))
        matrix[self.column_of, self.factor_of] = theta
        return matrix

    def through_loading(self, slopes: Floats) -> Floats:
        return slopes[self.column_of, self.factor_of]

    def covariance_slopes(self, theta: Floats) -> Floats:
        """Return the derivatives of ΛΛ' in θ, shape (size, columns, columns)."""
        half = self.basis[self.column_of, :, None] * self.loading(theta).T[self.factor_of, None]
        return half + half.swapaxes(1, 2)

    def oriented(self, theta: Floats) -> Floats:
        sums = np.bincount(self.factor_of, theta)
        return np.where(sums[self.factor_of] < 0, -theta, theta)

    def range_from(self, covariance: Floats, sampling: Floats) -> Range:
        units = np.sqrt(sampling)
        found = units[:, None] * _principal_axes(covariance / np.outer(units, units), self.width)
        start = self.through_loading(np.linalg.qr(found.T).R.T)
        most = self.largest[self.column_of]
        start = self.oriented(np.clip(start, -most / 4, most / 4))
        # The information on a factor's loadings vanishes with them.
        damping = 0.1 / sampling[self.column_of]
        return Range(start, -most, most, floor=_VANISHED * sampling, damping=damping)

    def components(self, theta: Floats, limits: Range) -> Components:
        assert limits.floor is not None
        sizes = np.bincount(self.factor_of, theta**2 / limits.floor[self.column_of])
        vanished = (sizes < 1)[self.factor_of]
        places = zip(self.factor_of.tolist(), self.column_of.tolist(), strict=True)
        labels = tuple(("loading", place) for place in places)
        boundary = vanished | (np.abs(theta) > 0.999 * limits.upper)
        return Components(labels, np.where(vanished, 0.0, theta), np.eye(self.size), boundary)

    def density(self, theta: Floats, u: Floats) -> Density:
        return self._standard.density(theta, u)

    def reported_density(self, theta: Floats, u: Floats, part: Components) -> float:
        return float(self.density(theta, u).logpdf.sum())

    def score(self, theta: Floats, u: Floats, weights: Floats | float = 1.0) -> Floats:
        return np.zeros(self.size)

    def adjustment_score(
        self, theta: Floats, u: Floats, covariance: Floats, adjoint: Floats
    ) -> Floats:
        return np.zeros(self.size)

    def mode_sensitivity(self, theta: Floats, u: Floats) -> Floats:
        return self.basis[self.column_of, :, None] * u[self.factor_of, None]

    def score_sensitivity(self, theta: Floats, scores: Floats) -> Floats:
        return self.loading(theta).T[self.factor_of, :, None] * scores[self.column_of, None]


def _principal_axes(covariance: Floats, count: int) -> Floats:
    """Fit `count` factors to the entries off the diagonal: columns have noise of their own."""
    matrix = covariance - np.diag(covariance.diagonal())
    shared = np.abs(matrix).max(axis=1)
    for _ in range(_PRINCIPAL_AXIS_STEPS):
        values, vectors = np.linalg.eigh(matrix + np.diag(shared))
        found = vectors[:, ::-1][:, :count] * np.sqrt(values[::-1][:count].clip(_LEAST_START))
        shared = np.sum(found**2, axis=1)
    return found
