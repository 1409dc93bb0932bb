"""A random intercept that is nested in all the other terms, as (1|region) is in a map.

Eliminating it only lowers the weights of the rows, where it would double the width of a band.
"""

import numpy as np

from hlikmodels._arrays import by_row, group_sums
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.solvers.base import Factorisation, Hessian, Inverse, Solver, Submodel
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

    def factor(self, H: Hessian[Derivatives]) -> Factorisation:
        return _NestedInterceptFactor(self, H)


class _NestedInterceptFactor(Factorisation):
    def __init__(self, plan: NestedInterceptSolver, H: Hessian[Derivatives]) -> None:
        twin, rest = H.of(plan.twin), H.of(plan.rest)
        self.plan, self.scaled_Z, self.weights = plan, rest.scaled_Z, H.derivatives.weights
        [precision], [[[self.z]]] = twin.precisions, twin.scaled_Z.loadings
        self.totals = np.bincount(plan.codes, self.weights, len(precision))
        self.pivots = precision + self.z**2 * self.totals
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError("The curvature is not positive definite.")
        self.left = (precision / self.pivots)[plan.codes]
        reweighted = Parabolas(self.weights * self.left)
        self.inner = plan.solver.factor(Hessian(rest.scaled_Z, reweighted, rest.precisions))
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
        V = 1 / self.pivots + (self.z * self.totals / self.pivots) ** 2 * inner.by_row[plan.first]
        variances = (self.z**2 / self.pivots)[plan.codes] + self.left**2 * inner.by_row
        return Inverse(plan.twin.merge([V], inner.entries), variances)
