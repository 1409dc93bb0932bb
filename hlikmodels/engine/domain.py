"""The convex set in which parameters must stay, and the best step inside it."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._typing import Floats, Ints


@dataclass(frozen=True)
class Cone:
    """Parameters ``x[positions]`` that form a covariance matrix, at least ``diag(floor)``."""

    positions: Ints
    floor: Floats

    def excess(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Eigen-decompose the matrix less its floor, in units in which the floors are equal."""
        units = np.sqrt(self.floor / self.floor.max())
        matrix = (x[self.positions] - np.diag(self.floor)) / np.outer(units, units)
        values, vectors = np.linalg.eigh(matrix)
        return values, vectors, units


@dataclass(frozen=True)
class Domain:
    """Bounds on each parameter, and the groups of them that are covariance matrices."""

    lower: Floats
    upper: Floats
    cones: tuple[Cone, ...] = ()

    def project(self, x: Floats) -> Floats:
        """Move `x` into the domain."""
        x = np.clip(x, self.lower, self.upper)
        for cone in self.cones:
            values, vectors, units = cone.excess(x)
            if values[0] < 0:
                root = units[:, None] * vectors * np.sqrt(np.maximum(values, 0))
                x[cone.positions] = root @ root.T + np.diag(cone.floor)
        return x

    def contains(self, x: Floats) -> bool:
        return np.array_equal(x, self.project(x))

    def best_step(self, x: Floats, root: Floats, newton: Floats) -> Floats:
        """Return the z nearest to `newton` for which ``x + root @ z`` is in the domain.

        Violated constraints are added as planes, and the dual problem is a non-negative
        least-squares fit.
        """
        planes = np.empty((0, len(newton)))
        gaps = np.empty(0)
        z = newton
        for _ in range(200):
            normals, bounds = self._violated(x + root @ z)
            lengths = np.linalg.norm(normals @ root, axis=1)
            normals, bounds = normals[lengths > 0], bounds[lengths > 0]
            new_planes = normals @ root / lengths[lengths > 0, None]
            new_gaps = (bounds - normals @ x) / lengths[lengths > 0]
            if not (new_gaps - new_planes @ z > 1e-13 * (1 + np.abs(newton).max())).any():
                break
            planes, gaps = np.vstack([planes, new_planes]), np.append(gaps, new_gaps)
            z = newton + _shortest(planes, gaps - planes @ newton)
        return z

    def _violated(self, x: Floats) -> tuple[Floats, Floats]:
        """Return planes ``normals @ y >= bounds`` that hold in the domain but not at `x`."""
        below, above = np.flatnonzero(x < self.lower), np.flatnonzero(x > self.upper)
        identity = np.eye(len(x))
        normals = [*identity[below], *-identity[above]]
        bounds = [*self.lower[below], *-self.upper[above]]
        for cone in self.cones:
            values, vectors, units = cone.excess(x)
            for vector in vectors.T[values < 0] / units:
                weights = np.outer(vector, vector).ravel()
                normals.append(np.bincount(cone.positions.ravel(), weights, len(x)))
                bounds.append(cone.floor @ vector**2)
        return np.reshape(normals, (-1, len(x))), np.array(bounds)


def _shortest(planes: Floats, gaps: Floats) -> Floats:
    """Return the shortest z with ``planes @ z >= gaps``."""
    if len(gaps) == 1:
        return planes[0] * gaps[0]
    from scipy.optimize import nnls

    unit = gaps.max()
    system = np.vstack([planes.T, gaps / unit])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target, maxiter=50 * len(gaps))[0] - target
    return -unit * residual[:-1] / residual[-1]
