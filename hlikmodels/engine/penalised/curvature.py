"""The information on a working set of columns, and solves with parts of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, block_diag, lapack, lu_factor, lu_solve

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.responses.base import RowExpansion

Solve = Callable[[Floats], Floats]

_DAMPING = 1e-12  # gives a singular face a long, finite step; exact gradients undo its bias


class Curvature(ABC):
    """The information H at `point`, on some `columns` X and then the response's own parameters.

    It may outlive its point: steps stay exact in the limit, as gradients are always fresh.
    """

    def __init__(self, point: RegressionPoint, columns: Ints) -> None:
        self.observed = point.local.weights.min() >= 0
        self.local = point.local if self.observed else point.local.expected
        self.X, self.columns = point.regression.X, columns
        self.own_size = len(point.x) - len(columns)
        self.own_root: Floats | None = None  # stands in for the own block, with no cross terms
        self._last: tuple[bytes, Solve] | None = None

    @abstractmethod
    def times(self, step: Floats) -> Floats:
        """Return ``H @ step``."""

    @abstractmethod
    def factor(self, face: Ints, ridge: Floats) -> Solve:
        """Prepare to solve with ``H[face, face] + diag(ridge)``."""

    def solve(self, face: Bools, ridge: Floats, force: Floats) -> Floats:
        """Solve on a `face` with the step 0 elsewhere, reusing the last factor if it serves."""
        step, key = np.zeros(len(face)), face.tobytes() + ridge.tobytes()
        if face.any():
            if self._last is None or self._last[0] != key:
                self._last = key, self.factor(np.flatnonzero(face), ridge[face])
            step[face] = self._last[1](force[face])
        return step

    def _curve(self, shift: Floats, own: Floats) -> Floats:
        """Apply H to changes of η and of the own parameters; each may be a matrix."""
        curved = self.local.curvature(shift)
        if not self.own_size:
            return self.X.T @ curved
        if self.own_root is not None:
            return np.concatenate([self.X.T @ curved, self.own_root @ (own.T @ self.own_root).T])
        assert isinstance(self.local, RowExpansion)
        cross, information = self.local.own_cross, self.local.own_information
        return np.concatenate(
            [self.X.T @ (curved - cross @ own), information @ own - cross.T @ shift]
        )


class Gram(Curvature):
    """H as a matrix, for no more columns than rows."""

    def __init__(self, point: RegressionPoint, columns: Ints) -> None:
        super().__init__(point, columns)
        self.matrix = point.information if self.observed else point.expected_information
        if self.own_size and lapack.dpotrf(self.matrix * (1 + 1e-8 * np.eye(len(point.x))))[1]:
            # The likelihood is not concave here, but it is in the coefficients alone.
            p = len(columns)
            self.own_root = np.linalg.inv(ascent_root(self.matrix[p:, p:])).T
            self.matrix = block_diag(self.matrix[:p, :p], self.own_root @ self.own_root.T)

    def regather(self, X: Floats, columns: Ints) -> None:
        """Move to other columns, computing only the entries that are new."""
        new = np.flatnonzero(~np.isin(columns, self.columns))
        old = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
        old = np.append(old, len(self.columns) + np.arange(self.own_size))
        self.X, self.columns, self._last = X, columns, None
        self.matrix = self.matrix.take(old, axis=0).take(old, axis=1)
        if len(new):
            block = self._curve(X[:, new], np.zeros((self.own_size, len(new))))
            self.matrix[:, new], self.matrix[new] = block, block.T

    def times(self, step: Floats) -> Floats:
        return self.matrix @ step

    def factor(self, face: Ints, ridge: Floats) -> Solve:
        diagonal = self.matrix[face, face]
        block = self.matrix.take(face, axis=0).take(face, axis=1)
        np.fill_diagonal(block, diagonal + _DAMPING * np.abs(diagonal).max() + ridge)
        lower, failed = lapack.dpotrf(block.T, lower=True, clean=False)
        if failed:
            root = ascent_root(block)
            return lambda force: root @ (force @ root)
        return lambda force: blas.dtrsv(lower, blas.dtrsv(lower, force, lower=1), lower=1, trans=1)


class Kernel:
    """``X @ diag(shares) @ X.T``, kept up to date as alpha scales it and columns come and go."""

    def __init__(self, X: Floats) -> None:
        self.X, self.shares, self.matrix = X, np.zeros(X.shape[1]), np.zeros((len(X), len(X)))

    def at(self, shares: Floats) -> Floats:
        both = np.flatnonzero(shares * self.shares)
        factor = shares[both[0]] / self.shares[both[0]] if len(both) else 1.0
        change = shares / factor - self.shares
        moved = np.flatnonzero(np.abs(change) > 1e-10 * self.shares)
        self.matrix += (self.X[:, moved] * change[moved]) @ self.X[:, moved].T
        self.shares[moved] += change[moved]
        return factor * self.matrix


class Wide(Curvature):
    """H as a product, for more columns than rows: a ridge term lets solves work among the rows."""

    def __init__(self, point: RegressionPoint, columns: Ints, kernel: Kernel) -> None:
        super().__init__(point, columns)
        self.kernel = kernel

    def times(self, step: Floats) -> Floats:
        p = len(self.columns)
        return self._curve(self.X @ step[:p], step[p:])

    def factor(self, face: Ints, ridge: Floats) -> Solve:
        p = len(self.columns)
        inverse = np.zeros(p + self.own_size)
        inverse[face[ridge > 0]] = 1 / ridge[ridge > 0]
        kernel = self.kernel.at(np.bincount(self.columns, inverse[:p], len(self.kernel.shares)))
        system = np.eye(len(kernel)) + self.local.curvature(kernel)
        lu = lu_factor(system, check_finite=False)

        def within(force: Floats) -> Floats:
            step = inverse * force
            pull = lu_solve(lu, self.local.curvature(self.X @ step[:p]), check_finite=False)
            step[:p] -= inverse[:p] * (pull @ self.X)
            return step

        # The few parameters without a ridge term form a border.
        border = face[ridge == 0]
        units = border[:, None] == np.arange(len(inverse))
        cross = np.reshape([self.times(unit) for unit in units * 1.0], units.shape)
        absorbed = units - np.reshape([within(row) for row in cross], units.shape)
        root = ascent_root(cross @ absorbed.T)

        def solve(force: Floats) -> Floats:
            spread = np.bincount(face, force, len(inverse))
            return (within(spread) + root @ (absorbed @ spread @ root) @ absorbed)[face]

        return solve
