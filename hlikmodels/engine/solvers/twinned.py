"""A random intercept that is nested in all the other terms, as (1|region) is in a map.

Eliminating it only lowers the weights of the rows, where it would double the width of a band.
"""

from collections.abc import Sequence

import numpy as np

from hlikmodels._arrays import by_row, group_sums
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import Effects, Loaded
from hlikmodels.engine.solvers.base import Factor, Inverse, Part, Solver, merge_entries
from hlikmodels.responses.base import Expansion, RowExpansion


def find_twin(effects: Effects) -> int | None:
    """Return the number of such a term, if every term is an intercept."""
    terms = effects.terms
    if len(terms) > 1 and all(term.law.width == 1 and (term.values == 1).all() for term in terms):
        for k, term in enumerate(terms):
            if term.law.independent_levels and all(term.parents_in(t) is not None for t in terms):
                return k
    return None


class TwinnedSolver(Solver):
    """Eliminates the `twin`, and leaves the `rest` to `solver`."""

    def __init__(self, twin: Part, rest: Part, solver: Solver) -> None:
        self.twin, self.rest, self.solver = twin, rest, solver
        [term] = twin.effects.terms
        self.codes, self.first = term.codes, np.zeros(term.law.levels, np.intp)
        self.first[term.codes] = np.arange(len(term.codes))  # a row of each level

    def factor(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> Factor:
        return _TwinnedFactor(self, loaded, local, precisions)


class _Reweighted(RowExpansion):
    def __init__(self, weights: Floats) -> None:
        self.weights = weights


class _TwinnedFactor(Factor):
    def __init__(
        self, plan: TwinnedSolver, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]
    ) -> None:
        self.plan, self.loaded, self.weights = plan, plan.rest.loaded(loaded), local.weights
        [precision], [[[self.z]]] = plan.twin.pick(precisions), plan.twin.pick(loaded.loadings)
        self.totals = np.bincount(plan.codes, local.weights, len(precision))
        self.pivots = precision + self.z**2 * self.totals
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError("The curvature is not positive definite.")
        self.left = (precision / self.pivots)[plan.codes]
        reweighted = _Reweighted(local.weights * self.left)
        self.inner = plan.solver.factor(self.loaded, reweighted, plan.rest.pick(precisions))
        self.logdet = self.inner.logdet + float(np.log(self.pivots).sum())

    def solve(self, R: Floats) -> Floats:
        plan, solution, weights = self.plan, np.empty_like(R), self.z * self.weights
        alone = R[plan.twin.positions] / by_row(self.pivots, R)
        pulled = self.loaded.pull(by_row(weights, R) * alone[plan.codes])
        solution[plan.rest.positions] = rest = self.inner.solve(R[plan.rest.positions] - pulled)
        pushed = group_sums(plan.codes, self.loaded.predictor(rest), len(alone), weights)
        solution[plan.twin.positions] = alone - pushed / by_row(self.pivots, R)
        return solution

    def inverse(self) -> Inverse:
        plan, inner = self.plan, self.inner.inverse()
        own = 1 / self.pivots + (self.z * self.totals / self.pivots) ** 2 * inner.by_row[plan.first]
        variances = (self.z**2 / self.pivots)[plan.codes] + self.left**2 * inner.by_row
        return Inverse(merge_entries((plan.twin, [own]), (plan.rest, inner.entries)), variances)
