"""Sums of squares and products, which spare a linear mixed model most passes over its rows."""

import numpy as np

from hlikmodels._arrays import as_dense, side_by_side, weighted_gram
from hlikmodels._typing import Floats, Matrix, lazy
from hlikmodels.engine.mixed.effects import Effects, ScaledZ
from hlikmodels.engine.solvers.base import Factorisation, Projection


class CrossProducts:
    """X'WX, Z'WX and Z'WZ for `weights` that change only by a common factor."""

    def __init__(self, X: Matrix, effects: Effects, weights: Floats) -> None:
        self.X, self.total = X, weights.sum()
        weighted = effects.Zt.tocsr().multiply(weights).tocsr()
        self.XX = weighted_gram(X, weights)
        self.ZX, self.ZZ = as_dense(weighted @ X), weighted @ effects.Z


class CrossProjection(Projection):
    """The projection of B = [X, Z @ moves], which is formed only if it is asked for."""

    def __init__(
        self,
        factor: Factorisation,
        scaled_Z: ScaledZ,
        sums: CrossProducts,
        total: float,
        moves: Floats,
    ) -> None:
        self.scaled_Z, self.X, self.moves = scaled_Z, sums.X, moves
        ZB, scale = np.hstack([sums.ZX, sums.ZZ @ moves]), total / sums.total
        below = moves.T @ ZB
        gram = np.vstack([np.hstack([sums.XX, below[:, : len(sums.XX)].T]), below])
        self._absorb(factor, scale * gram, scale * scaled_Z.standardise(ZB))

    @lazy
    def B(self) -> Matrix:
        return side_by_side(self.X, self.scaled_Z.effects.Z @ self.moves)

    def dots(self, Y: Floats) -> Floats:
        return np.vstack([self.X.T @ Y, self.moves.T @ (self.scaled_Z.effects.Zt @ Y)])
