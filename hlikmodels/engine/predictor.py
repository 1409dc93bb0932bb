"""The design of one linear predictor, and the chain rule through it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hlikmodels._arrays import as_dense, compress, least_squares, scale_rows, weighted_gram
from hlikmodels._threads import all_threads
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.engine.smoothing.prior import Prior

_SHARED_FROM = 10_000_000  # entries of X, from which a pass over it is worth several threads


@dataclass(frozen=True)
class Predictor:
    """``X @ coefficients + offset``. An X of one row is common to all the rows."""

    X: Floats
    offset: Floats | float = 0.0
    basis: Floats | None = None  # takes X's coefficients to the user's, if they differ
    prior: Prior | None = None  # on X's coefficients

    @classmethod
    def common(cls) -> Self:
        """Return one estimated constant."""
        return cls(np.ones((1, 1)))

    @classmethod
    def known(cls, values: Floats | float) -> Self:
        """Return a predictor without coefficients."""
        return cls(np.empty((1, 0)), values)

    @property
    def size(self) -> int:
        return self.X.shape[1]

    @property
    def is_common(self) -> bool:
        return len(self.X) == 1

    @property
    def to_user(self) -> Floats:
        return np.eye(self.size) if self.basis is None else self.basis

    @cached_property
    def compact(self) -> Matrix:
        """X, in the form that multiplies most quickly."""
        return compress(self.X)

    @property
    def survives_sampling(self) -> bool:
        """Whether a share of the rows says something of every coefficient."""
        return self.compact is self.X

    @property
    def mean_squares(self) -> Floats:
        """The mean of the rows' outer products."""
        return as_dense(self.compact.T @ self.compact) / self.compact.shape[0]

    def ranges(self, stride: int) -> Floats:
        """Return the range of each column, among rows that are so far apart."""
        return np.ptp(self.X[::stride], axis=0)

    def values(self, coefficients: Floats) -> Floats:
        if self.is_common:
            return self.X @ coefficients + self.offset
        with all_threads(self.compact.size >= _SHARED_FROM):
            values = self.compact @ coefficients
        values += self.offset
        return values

    def moves(self, steps: Floats, rows: slice) -> Floats:
        """Return how the values of some `rows` move with each row of `steps`."""
        return steps @ self.compact[rows].T

    def at_level(self, level: float) -> Floats:
        """Return coefficients for which the values are near `level`."""
        if not (gap := level - np.mean(self.offset)):
            return np.zeros(self.size)
        if self.is_common:
            return gap * self.X[0] / np.vdot(self.X, self.X)
        return least_squares(self.X, np.full((len(self.X), 1), gap))[:, 0]

    def in_columns(self, X: Floats, transform: Floats) -> Self:
        """Return the predictor of another X, whose coefficients `transform` takes to these."""
        return replace(self, X=X, prior=self.prior and self.prior.through(transform))

    def take(self, rows: Ints) -> Self:
        offset = np.take(self.offset, rows) if np.size(self.offset) > 1 else self.offset
        return replace(self, X=self.X if self.is_common else self.X[rows], offset=offset)

    def spread(self, slopes: Floats) -> Matrix:
        """Turn each row's derivative in the predictor into those in the coefficients."""
        return slopes[:, None] * self.X if self.is_common else scale_rows(slopes, self.compact)

    def gather(self, slopes: Floats) -> Floats:
        """Return the sum of `spread` over the rows."""
        return slopes.sum() * self.X[0] if self.is_common else slopes @ self.compact

    def gram(self, weights: Floats, other: "Predictor") -> Floats:
        """Return ``X.T @ diag(weights) @ other.X``."""
        if other.is_common:
            return self.gather(weights)[:, None] * other.X
        if self.is_common or other.size != other.X.shape[1]:
            return other.gram(weights, self).T
        if other.X is self.X:
            return weighted_gram(self.compact, weights)
        return as_dense(self.compact.T @ other.spread(weights))

    def gram_entries(self, weights: Floats, other: "Predictor") -> tuple[Any, Any, Floats]:
        """Return the rows and the columns of `gram` that may not be 0, and its entries there."""
        return slice(None), slice(None), self.gram(weights, other)
