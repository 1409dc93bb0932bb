"""The information on a working set of columns, and solves with parts of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack, lu_factor, lu_solve

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.penalised.cholesky import Cholesky, damped_block
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.responses.base import Derivatives

Solve = Callable[[Floats], Floats]


class Curvature(ABC):
    """The information H at `point`, on some `columns` X and then the ancillary parameters.

    It may outlive its point: steps stay exact in the limit, as gradients are always fresh.
    """

    def __init__(self, point: RegressionPoint, columns: Ints) -> None:
        self.observed = point.derivatives.weights.min() >= 0
        self.derivatives = point.derivatives if self.observed else point.derivatives.expected
        self._regression, self.X, self.columns = point.regression, point.regression.X, columns
        self.ancillary_size = len(point.x) - len(columns)
        # If set, it stands in for the ancillary block, with no cross terms.
        self.ancillary_root: Floats | None = None
        self._last: tuple[bytes, Solve] | None = None

    @abstractmethod
    def times(self, step: Floats) -> Floats:
        """Return ``H @ step``."""

    @abstractmethod
    def factor(self, face: Bools, ridge: Floats) -> Solve:
        """Prepare to solve with ``H + diag(ridge)`` on a `face`."""

    def regathered(self, X: Floats, columns: Ints) -> "Curvature | None":
        """Move to other columns; None where measuring afresh costs no more."""
        return None

    def solve(self, face: Bools, ridge: Floats, force: Floats) -> Floats:
        """Solve on a `face` with the step 0 elsewhere, reusing the last factor if it serves."""
        if not face.any():
            return np.zeros(len(face))
        key = face.tobytes() + ridge.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, self.factor(face, ridge)
        return self._last[1](force)

    @cached_property
    def _ancillary_blocks(self) -> tuple[Floats, Floats]:
        regression, at = self._regression, self.derivatives
        return regression.ancillary_cross(at), regression.ancillary_information(at)

    def _curve(self, shift: Floats, ancillary: Floats) -> Floats:
        """Apply H to changes of η and of the ancillary parameters; each may be a matrix."""
        curved = self.derivatives.curvature(shift)
        if not self.ancillary_size:
            return self.X.T @ curved
        if self.ancillary_root is not None:
            return np.concatenate(
                [self.X.T @ curved, self.ancillary_root @ (ancillary.T @ self.ancillary_root).T]
            )
        cross, information = self._ancillary_blocks
        return np.concatenate(
            [self.X.T @ (curved - cross @ ancillary), information @ ancillary - cross.T @ shift]
        )


class Gram(Curvature):
    """H as a matrix, for no more columns than rows."""

    def __init__(self, point: RegressionPoint, columns: Ints) -> None:
        super().__init__(point, columns)
        self.matrix = point.information if self.observed else point.expected_information
        self._sizes, self._cholesky = np.abs(point.x), Cholesky()
        if (
            self.ancillary_size
            and lapack.dpotrf(self.matrix * (1 + 1e-8 * np.eye(len(point.x))))[1]
        ):
            # The likelihood is not concave here, but it is in the coefficients alone.
            p = len(columns)
            self.ancillary_root = np.linalg.inv(ascent_root(self.matrix[p:, p:])).T
            self.matrix = block_diag(
                self.matrix[:p, :p], self.ancillary_root @ self.ancillary_root.T
            )

    def regathered(self, X: Floats, columns: Ints) -> "Gram":
        """Compute only the entries that are new."""
        if X is self.X:
            return self
        source = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
        new = np.flatnonzero(self.columns[source] != columns)
        source = np.append(source, len(self.columns) + np.arange(self.ancillary_size))
        kept = np.delete(np.arange(len(source)), new)
        target = np.full(len(self.matrix) + 1, -1)  # the extra entry keeps −1 at −1
        target[source[kept]] = kept
        self._cholesky = replace(self._cholesky, members=target[self._cholesky.members])
        self.X, self.columns, self._last = X, columns, None
        self.matrix = self.matrix.take(source, axis=0).take(source, axis=1)
        self._sizes = self._sizes[source]
        if len(new):
            block = self._curve(X[:, new], np.zeros((self.ancillary_size, len(new))))
            self.matrix[:, new], self.matrix[new], self._sizes[new] = block, block.T, 0.0
        return self

    def times(self, step: Floats) -> Floats:
        return self.matrix @ step

    def factor(self, face: Bools, ridge: Floats) -> Solve:
        if moved := self._cholesky.moved(self.matrix, face, ridge, self._sizes):
            self._cholesky = moved
            return moved.solve
        block = damped_block(self.matrix, np.flatnonzero(face), ridge)
        root = np.zeros((len(face), len(block)))
        root[face] = ascent_root(block)
        return lambda force: root @ (force @ root)


class KernelMatrix:
    """``X @ diag(shares) @ X.T``, kept up to date as alpha scales it and columns come and go."""

    def __init__(self, X: Floats) -> None:
        self.X, self.shares = X, np.zeros(X.shape[1])
        self.matrix = self._curved = np.zeros((len(X), len(X)))
        self._derivatives: Derivatives | None = None

    def curved(self, shares: Floats, derivatives: Derivatives) -> Floats:
        """Return W times the kernel of these `shares`."""
        both = np.flatnonzero(shares * self.shares)
        factor = shares[both[0]] / self.shares[both[0]] if len(both) else 1.0
        change = shares / factor - self.shares
        moved = np.flatnonzero(np.abs(change) > 1e-10 * self.shares)
        self.shares[moved] += change[moved]
        columns = self.X[:, moved]
        scaled = columns * change[moved]
        self.matrix += scaled @ columns.T
        if derivatives is not self._derivatives:
            self._derivatives, self._curved = derivatives, derivatives.curvature(self.matrix)
        elif len(moved):
            self._curved += derivatives.curvature(scaled) @ columns.T
        return factor * self._curved


class Wide(Curvature):
    """H as a product, for more columns than rows: a ridge term lets solves work among the rows."""

    def __init__(self, point: RegressionPoint, columns: Ints, kernel: KernelMatrix) -> None:
        super().__init__(point, columns)
        self.kernel = kernel

    def times(self, step: Floats) -> Floats:
        p = len(self.columns)
        return self._curve(self.X @ step[:p], step[p:])

    def factor(self, face: Bools, ridge: Floats) -> Solve:
        p = len(self.columns)
        inverse = np.zeros(p + self.ancillary_size)
        np.divide(1, ridge, out=inverse, where=face & (ridge > 0))
        shares = np.bincount(self.columns, inverse[:p], len(self.kernel.shares))
        system = self.kernel.curved(shares, self.derivatives)
        np.fill_diagonal(system, system.diagonal() + 1)
        lu = lu_factor(system.T, overwrite_a=True, check_finite=False)  # by column: no copy

        def within(force: Floats) -> Floats:
            step = inverse * force
            curved = self.derivatives.curvature(self.X @ step[:p])
            pull = lu_solve(lu, curved, trans=1, check_finite=False)
            step[:p] -= inverse[:p] * (pull @ self.X)
            return step

        # The few parameters without a ridge term form a border.
        border = np.flatnonzero(face & (ridge == 0))
        units = border[:, None] == np.arange(len(inverse))
        cross = np.reshape([self.times(unit) for unit in units * 1.0], units.shape)
        absorbed = units - np.reshape([within(row) for row in cross], units.shape)
        root = ascent_root(cross @ absorbed.T)

        def solve(force: Floats) -> Floats:
            return within(force) + root @ (absorbed @ force @ root) @ absorbed

        return solve
