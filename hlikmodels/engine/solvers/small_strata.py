"""Frailties that cross many small strata, whose risk sets are few enough to list row by row.

Each stratum adds large eigenvalues to the coupling, so Lanczos would need nearly all of them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array

from hlikmodels._arrays import scale_rows, sparse_rows
from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.conjugate_gradients import solve_fully
from hlikmodels.engine.linalg import inverse_root, outer_square
from hlikmodels.engine.mixed.effects import ScaledZ
from hlikmodels.engine.solvers.base import Factorisation, Inverse, SolverFor
from hlikmodels.responses.partial import PartialDerivatives


class SmallStrataSolver(SolverFor[PartialDerivatives]):
    """For laws with independent levels. Solves are iterative, and only log det H is dense."""

    def factor(
        self, scaled_Z: ScaledZ, derivatives: PartialDerivatives, precisions: Sequence[Floats]
    ) -> Factorisation:
        return _SmallStrataFactor(scaled_Z, derivatives, precisions)


class _SmallStrataFactor(Factorisation):
    def __init__(
        self, scaled_Z: ScaledZ, derivatives: PartialDerivatives, precisions: Sequence[Floats]
    ) -> None:
        self.effects, self.derivatives, self.values = (
            scaled_Z.effects,
            derivatives,
            np.column_stack(scaled_Z.slots),
        )
        self.F = F = sparse_rows(self.effects.columns, self.values, self.effects.size)
        laws = zip(self.effects.laws, precisions, strict=True)
        prior = block_diag([csr_array((precision, law.pattern)) for law, precision in laws])
        self.uncoupled = csr_array(F.T @ scale_rows(derivatives.weights, F) + prior)
        self.couple = derivatives.coupling_of(self.effects.columns, self.values, self.effects.size)

    def solve(self, R: Floats) -> Floats:
        diagonal, columns = self.uncoupled.diagonal()[:, None], R.reshape(len(R), -1)
        found = solve_fully(self._times, columns, lambda Y: Y / diagonal)
        return found.reshape(R.shape)

    def _times(self, U: Floats) -> Floats:
        return self.uncoupled @ U - self.couple(U)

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
