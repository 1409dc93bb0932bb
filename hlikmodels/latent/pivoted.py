"""Correlated normal effects, parametrised so that one variance or correlation can be held."""

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.latent.base import Range
from hlikmodels.latent.normal import Normal


class Pivoted(Normal):
    """The law `source`, with the user's covariance matrix written as LDL', `leading` columns first.

    θ[0] is the first leading column's variance. With two leading columns, θ[1] is the second's
    variance and θ[width] their correlation. The rest of θ is D, then L column by column.
    """

    is_unstructured = False

    def __init__(self, source: Normal, floor: Floats, leading: tuple[int, ...]) -> None:
        super().__init__(source.levels, source.width, source.basis)
        order = [*leading, *(j for j in range(self.width) if j not in leading)]
        self.to_user = source.basis[order]
        self.to_working = np.linalg.inv(self.to_user)
        self.floor, self.paired = floor, len(leading) == 2
        self.below: tuple[Ints, ...] = np.triu_indices(self.width, 1)[::-1]

    def covariance(self, theta: Floats) -> Floats:
        middle, lower = np.diag(theta[: self.width]), np.eye(self.width, dtype=theta.dtype)
        lower[self.below] = theta[self.width :]
        if self.paired:
            lower[1, 0] = 0
            middle[0, 1] = middle[1, 0] = theta[self.width] * np.sqrt(theta[0] * theta[1])
        root = self.to_working @ lower
        return root @ middle @ root.T + np.diag(self.floor)

    def covariance_slopes(self, theta: Floats) -> Floats:
        steps = 1e-40j * np.eye(self.size)  # a complex step differentiates without rounding
        return np.array([self.covariance(theta + step).imag * 1e40 for step in steps])

    def range_around(self, covariance: Floats) -> Range:
        """Start at a positive definite working `covariance`."""
        user = self.to_user @ covariance @ self.to_user.T
        root = np.linalg.qr((self.to_user @ np.linalg.cholesky(covariance)).T).R.T
        lower, variances = root / root.diagonal(), root.diagonal() ** 2
        if self.paired:
            lower[2:, 0] -= lower[2:, 1] * lower[1, 0]
            lower[1, 0], variances[1] = user[0, 1] / np.sqrt(user[0, 0] * user[1, 1]), user[1, 1]
        least = 1 / (self.to_working**2 / self.floor[:, None]).sum(axis=0)
        unbounded = np.full(self.size, np.inf)
        start = np.concatenate([np.maximum(variances, least), lower[self.below]])
        # A column of L stops mattering as its D vanishes, and would then take huge steps.
        sizes = user.diagonal() + 1e8 * least
        damping = np.pad(0.1 * sizes[self.below[1]] / sizes[self.below[0]], (self.width, 0))
        lowest = np.concatenate([least, -unbounded[self.width :]])
        return Range(start, lowest, unbounded, damping=damping)
