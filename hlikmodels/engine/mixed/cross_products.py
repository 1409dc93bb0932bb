"""Sums of squares and products, which spare a linear mixed model most passes over its rows."""

import numpy as np

from hlikmodels._arrays import as_dense, side_by_side, weighted_gram
from hlikmodels._typing import Floats, Matrix, lazy
from hlikmodels.engine.mixed.effects import Effects, Loaded
from hlikmodels.engine.solvers.base import Factor, Projection


class CrossProducts:
    """X'WX, Z'WX and Z'WZ for `weights` that change only by a common factor."""

    def __init__(self, X: Matrix, effects: Effects, weights: Floats) -> None:
        self.X, self.total = X, weights.sum()
        weighted = effects.Zt.tocsr().multiply(weights).tocsr()
        self.XX, self.ZX, self.ZZ = (
            weighted_gram(X, weights),
            as_dense(weighted @ X),
            weighted @ effects.Z,
        )


class CrossProjection(Projection):
    """The projection of B = [X, Z @ drifts], which is formed only if it is asked for."""

    def __init__(
        self, factor: Factor, loaded: Loaded, sums: CrossProducts, total: float, drifts: Floats
    ) -> None:
        self.loaded, self.X, self.drifts = loaded, sums.X, drifts
        ZB, scale = np.hstack([sums.ZX, sums.ZZ @ drifts]), total / sums.total
        below = drifts.T @ ZB
        gram = np.vstack([np.hstack([sums.XX, below[:, : len(sums.XX)].T]), below])
        self._absorb(factor, scale * gram, scale * loaded.standardise(ZB))

    @lazy
    def B(self) -> Matrix:
        return side_by_side(self.X, self.loaded.effects.Z @ self.drifts)

    def dots(self, Y: Floats) -> Floats:
        return np.vstack([self.X.T @ Y, self.drifts.T @ (self.loaded.effects.Zt @ Y)])
