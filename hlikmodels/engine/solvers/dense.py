"""Dense Cholesky factors: of all the effects, or of a border around another solver's."""

from collections.abc import Sequence

import numpy as np

from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.linalg import inverse_root, outer_square
from hlikmodels.engine.mixed.effects import Loaded
from hlikmodels.engine.solvers.base import (
    Factor,
    Inverse,
    Part,
    Projection,
    Solver,
    merge_entries,
    row_summary,
)
from hlikmodels.responses.base import Expansion
from hlikmodels.responses.partial import PartialExpansion


class DenseSolver(Solver):
    """For any response and laws. Z itself is dense too, unless it is summed over risk sets."""

    is_dear = True

    def factor(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> Factor:
        kind = _RiskSetFactor if isinstance(local, PartialExpansion) else _DenseFactor
        return kind(loaded, local, precisions)


class _DenseFactor(Factor):
    def __init__(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> None:
        self.loaded, self.local = loaded, local
        matrix = self._information() + loaded.effects.precision_matrix(precisions)
        self.root, self.logdet = inverse_root(matrix)

    def _information(self) -> Floats:
        return self.local.information(self.loaded.dense)

    def solve(self, R: Floats) -> Floats:
        return self.root @ (self.root.T @ R)

    def inverse(self) -> Inverse:
        entries = self.loaded.effects.on_patterns(outer_square(self.root))
        return Inverse(entries, row_summary(self.local, self.loaded.predictor(self.root)))


class _RiskSetFactor(_DenseFactor):
    """Its cost grows with the event times rather than with the rows."""

    local: PartialExpansion

    def _information(self) -> Floats:
        size, columns = self.loaded.effects.size, self.loaded.effects.columns
        self.values = values = np.column_stack(self.loaded.slots)
        self.sums = self.local.exposure.sparse_sums(columns, values, size)
        cells = columns[:, :, None] * size + columns[:, None]
        products = (self.local.weights[:, None] * values)[:, :, None] * values[:, None]
        plain = np.bincount(cells.ravel(), products.ravel(), size * size).reshape(size, size)
        return plain - self.local.coupled_information(self.sums)

    def inverse(self) -> Inverse:
        effects, V = self.loaded.effects, outer_square(self.root)
        slopes = self.local.sparse_trace_gradient(effects.columns, self.values, self.sums, V)
        return Inverse(effects.on_patterns(V), slopes)


class BorderedSolver(Solver):
    """Leaves the `core` terms to `solver`, and treats the few other effects like columns of X."""

    def __init__(self, core: Part, solver: Solver, border: Part | None) -> None:
        self.core, self.solver, self.border = core, solver, border

    def factor(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> Factor:
        return _BorderedFactor(self, loaded, local, precisions)


class _BorderedFactor(Factor):
    def __init__(
        self, plan: BorderedSolver, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]
    ) -> None:
        self.core, self.border, self.local = plan.core, plan.border, local
        inner = self.core.loaded(loaded)
        self.inner = plan.solver.factor(inner, local, self.core.pick(precisions))
        self.border_logdet = 0.0
        if self.border is not None:
            self.projection = Projection(self.inner, inner, local, self.border.loaded(loaded).dense)
            prior = self.border.effects.precision_matrix(self.border.pick(precisions))
            self.root, self.border_logdet = inverse_root(self.projection.information + prior)

    @lazy
    def logdet(self) -> float:
        return self.inner.logdet + self.border_logdet

    def solve(self, R: Floats) -> Floats:
        solution = np.empty_like(R)
        inside = R[self.core.positions]
        solution[self.core.positions] = self.inner.solve(inside)
        if self.border is not None:
            absorbed = self.projection.absorbed
            outside = self.root @ (self.root.T @ (R[self.border.positions] - absorbed.T @ inside))
            solution[self.border.positions] = outside
            solution[self.core.positions] -= absorbed @ outside
        return solution

    def inverse(self) -> Inverse:
        inverse, outside = self.inner.inverse(), []
        if self.border is not None:
            inverse = inverse.plus(self.core.effects, self.local, *self.projection.roots(self.root))
            outside = [(self.border, self.border.effects.on_patterns(outer_square(self.root)))]
        return Inverse(merge_entries((self.core, inverse.entries), *outside), inverse.by_row)
