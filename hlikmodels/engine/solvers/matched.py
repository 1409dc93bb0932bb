"""Frailties that cross many small strata, whose risk sets are few enough to list row by row.

Each stratum adds large eigenvalues to the coupling, so Lanczos would need nearly all of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import sparse_rows, weighted_gram
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import outer_square
from hlikmodels.engine.mixed.effects import Loaded
from hlikmodels.engine.solvers.base import Factor, Inverse
from hlikmodels.engine.solvers.dense import DenseFactor, DenseSolver
from hlikmodels.responses.base import Expansion
from hlikmodels.responses.partial import PartialExpansion


class MatchedSolver(DenseSolver):
    """H is dense, but forming it takes only the pairs of rows that share a risk set."""

    def factor(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> Factor:
        return _MatchedFactor(loaded, local, precisions)


class _MatchedFactor(DenseFactor):
    local: PartialExpansion

    def _information(self) -> Floats:
        effects = self.loaded.effects
        self.values, self.P = np.column_stack(self.loaded.slots), self.local.exposure.matrix()
        F = sparse_rows(effects.columns, self.values, effects.size)
        return weighted_gram(F, self.local.weights) - self.local.coupled_information(self.P @ F)

    def inverse(self) -> Inverse:
        effects, V = self.loaded.effects, outer_square(self.root)
        pairs = (self.P.T @ self.P).tocoo()
        first, second, variances = pairs.row, pairs.col, np.zeros(pairs.nnz)
        for a, b in np.ndindex(self.values.shape[1], self.values.shape[1]):
            covariances = V[effects.columns[first, a], effects.columns[second, b]]
            variances += self.values[first, a] * covariances * self.values[second, b]
        S = csr_array((variances, pairs.coords), shape=pairs.shape)
        return Inverse(effects.on_patterns(V), self.local.listed_trace_gradient(self.P, S))
