"""Frailties that cross many small strata, whose risk sets are few enough to list row by row.

Each stratum adds large eigenvalues to the coupling, so Lanczos would need nearly all of them.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array

from hlikmodels._arrays import scale_rows, sparse_rows
from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.conjugate_gradients import solve_fully
from hlikmodels.engine.linalg import inverse_root, outer_square
from hlikmodels.engine.solvers.base import Factorisation, Hessian, Inverse, Solver
from hlikmodels.responses.partial import PartialDerivatives


class SmallStrataSolver(Solver):
    """For independent levels. Solves are iterative, and only log det H is dense."""

    def factor(self, H: Hessian[PartialDerivatives]) -> Factorisation:
        return _SmallStrataFactor(H)


class _SmallStrataFactor(Factorisation):
    def __init__(self, H: Hessian[PartialDerivatives]) -> None:
        self.effects, self.derivatives = H.effects, H.derivatives
        self.values = np.column_stack(H.scaled_Z.slots)
        entries = H.effects.columns, self.values, H.effects.size
        self.F = F = sparse_rows(*entries)
        laws = zip(self.effects.laws, H.precisions, strict=True)
        prior = block_diag([csr_array((precision, law.pattern)) for law, precision in laws])
        self.uncoupled = csr_array(F.T @ scale_rows(H.derivatives.weights, F) + prior)
        self.exposure = H.derivatives.exposure.through(*entries)

    def solve(self, R: Floats) -> Floats:
        diagonal, columns = self.uncoupled.diagonal()[:, None], R.reshape(len(R), -1)
        return solve_fully(self._times, columns, lambda Y: Y / diagonal).reshape(R.shape)

    def _times(self, U: Floats) -> Floats:
        return self.uncoupled @ U - self.derivatives.coupling(self.exposure, U)

    @cached_property
    def P(self) -> csr_array:
        return self.derivatives.exposure.matrix()

    @cached_property
    def _root(self) -> tuple[Floats, float]:
        sums = self.P @ self.F
        H = self.uncoupled - sums.T @ (self.derivatives.couple_matrix() @ sums)
        return inverse_root(H.toarray(order="F"))

    @lazy
    def logdet(self) -> float:
        return self._root[1]

    def inverse(self) -> Inverse:
        effects, V = self.effects, outer_square(self._root[0])
        pairs = (self.P.T @ self.P).tocoo()
        first, second, variances = pairs.row, pairs.col, np.zeros(pairs.nnz)
        for a, b in np.ndindex(self.values.shape[1], self.values.shape[1]):
            covariances = V[effects.columns[first, a], effects.columns[second, b]]
            variances += self.values[first, a] * covariances * self.values[second, b]
        S = csr_array((variances, pairs.coords), shape=pairs.shape)
        return Inverse(effects.on_patterns(V), self.derivatives.listed_trace_gradient(self.P, S))
