"""A random intercept that is nested in all the other terms, as (1|region) is in a map.

Eliminating it only lowers the weights of the rows, where it would double the width of a band.
"""

from collections.abc import Sequence

import numpy as np

from hlikmodels._arrays import by_row, group_sums
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import Effects, ScaledZ
from hlikmodels.engine.solvers.base import Factorisation, Inverse, Solver, Submodel, merge_entries
from hlikmodels.responses.base import Derivatives, Parabolas


def find_nested_intercept(effects: Effects) -> int | None:
    """Return the number of such a term, if every term is an intercept."""
    terms = effects.terms
    if len(terms) > 1 and all(term.law.width == 1 and (term.values == 1).all() for term in terms):
        for k, term in enumerate(terms):
            if term.law.independent_levels and all(term.parents_in(t) is not None for t in terms):
                return k
    return None


class NestedInterceptSolver(Solver):
    """Eliminates the `twin`, and leaves the `rest` to `solver`."""

    def __init__(self, twin: Submodel, rest: Submodel, solver: Solver) -> None:
        self.twin, self.rest, self.solver = twin, rest, solver
        [term] = twin.effects.terms
        self.codes, self.first = term.codes, np.zeros(term.law.levels, np.intp)
        self.first[term.codes] = np.arange(len(term.codes))  # a row of each level

    def factor(
        self, scaled_Z: ScaledZ, derivatives: Derivatives, precisions: Sequence[Floats]
    ) -> Factorisation:
        return _NestedInterceptFactor(self, scaled_Z, derivatives, precisions)


class _NestedInterceptFactor(Factorisation):
    def __init__(
        self,
        plan: NestedInterceptSolver,
        scaled_Z: ScaledZ,
        derivatives: Derivatives,
        precisions: Sequence[Floats],
    ) -> None:
        self.plan, self.scaled_Z, self.weights = (
            plan,
            plan.rest.scaled_Z(scaled_Z),
            derivatives.weights,
        )
        [precision], [[[self.z]]] = plan.twin.pick(precisions), plan.twin.pick(scaled_Z.loadings)
        self.totals = np.bincount(plan.codes, derivatives.weights, len(precision))
        self.pivots = precision + self.z**2 * self.totals
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError("The curvature is not positive definite.")
        self.left = (precision / self.pivots)[plan.codes]
        reweighted = Parabolas(derivatives.weights * self.left)
        self.inner = plan.solver.factor(self.scaled_Z, reweighted, plan.rest.pick(precisions))
        self.logdet = self.inner.logdet + float(np.log(self.pivots).sum())

    def solve(self, R: Floats) -> Floats:
        plan, solution, weights = self.plan, np.empty_like(R), self.z * self.weights
        alone = R[plan.twin.positions] / by_row(self.pivots, R)
        pulled = self.scaled_Z.Zt_times(by_row(weights, R) * alone[plan.codes])
        solution[plan.rest.positions] = rest = self.inner.solve(R[plan.rest.positions] - pulled)
        pushed = group_sums(plan.codes, self.scaled_Z.predictor(rest), len(alone), weights)
        solution[plan.twin.positions] = alone - pushed / by_row(self.pivots, R)
        return solution

    def inverse(self) -> Inverse:
        plan, inner = self.plan, self.inner.inverse()
        own = 1 / self.pivots + (self.z * self.totals / self.pivots) ** 2 * inner.by_row[plan.first]
        variances = (self.z**2 / self.pivots)[plan.codes] + self.left**2 * inner.by_row
        return Inverse(merge_entries((plan.twin, [own]), (plan.rest, inner.entries)), variances)
