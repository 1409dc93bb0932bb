"""Crossed terms and independent rows: eliminate the largest, and factor the rest densely."""

from itertools import product

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import blocks, dense_rank
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import inverse_root, outer_square
from hlikmodels.engine.solvers.base import Factorisation, Hessian, Inverse, Solver, Submodel
from hlikmodels.engine.solvers.nested import NestedSolver
from hlikmodels.responses.base import Derivatives

_DENSE_FROM = 0.03  # the share of non-zeros from which BLAS beats sparse products


class CrossedSolver(Solver):
    """Holds the pattern of E, the block of H between the whitened `core` and the `border`."""

    is_dear = True

    def __init__(self, core: Submodel, border: Submodel) -> None:
        self.core, self.border = core, border
        self.nested = NestedSolver(core.effects)
        self.shape = q, m = core.effects.size, border.effects.size
        self.outer = outer = np.ascontiguousarray(border.effects.columns.T)
        # The entry of E to which each core slot, border slot and row contributes.
        keys = core.effects.columns.T[:, None] * m + outer
        distinct, entries = dense_rank(keys.ravel())
        self.entries = entries.reshape(keys.shape)
        self.rows, self.columns = np.divmod(distinct, m)
        self.bounds = np.searchsorted(self.rows, np.arange(q + 1))
        self.dense = len(distinct) > _DENSE_FROM * q * m
        starts = self.bounds[self.nested.offsets]
        self.slot_entries = [slice(starts[a], starts[a + 1]) for a in self.nested.slots]
        # For each entry, the one in the same column and in the row of its ancestor.
        self.ancestors = {}
        for a, b in self.nested.pairs:
            above = np.empty(len(distinct), np.intp)
            above[self.entries[a]] = self.entries[b]
            self.ancestors[a, b] = above[self.slot_entries[a]].copy()

    def factor(self, H: Hessian[Derivatives]) -> Factorisation:
        return _CrossedFactor(self, H)


class _CrossedFactor(Factorisation):
    def __init__(self, plan: CrossedSolver, H: Hessian[Derivatives]) -> None:
        self.plan, self.outer, (q, m) = plan, H.derivatives.outer, plan.shape
        self.inner, border = plan.nested.factor(H.of(plan.core)), H.of(plan.border)
        self.values = border.scaled_Z.slots
        weighted = np.array([H.derivatives.weigh(z) for z in self.values])
        products = np.array(self.inner.whitened)[:, None] * weighted
        data = np.bincount(plan.entries.ravel(), products.ravel(), len(plan.rows))
        self.E = csr_array((data, plan.columns, plan.bounds), shape=plan.shape)

        schur = border.dense_Q()
        for i, j in np.ndindex(len(weighted), len(weighted)):
            cells = plan.outer[i] * m + plan.outer[j]
            np.add.at(schur.reshape(-1), cells, weighted[i] * self.values[j])
        if plan.dense:
            for rows in blocks(q, m, 1 << 19):
                part = self.E[rows].toarray()
                schur -= part.T @ part
        else:
            schur -= (self.E.T @ self.E).toarray()
        self.root, logdet = inverse_root(schur)
        self.logdet = self.inner.logdet + logdet

    def solve(self, R: Floats) -> Floats:
        inside, outside = self.plan.core.positions, self.plan.border.positions
        white = self.inner.whiten(R[inside])
        solution = np.empty_like(R)
        solution[outside] = self.root @ (self.root.T @ (R[outside] - self.E.T @ white))
        solution[inside] = self.inner.colour(white - self.E @ solution[outside])
        return solution

    def inverse(self) -> Inverse:
        plan, E, nested = self.plan, self.E, self.plan.nested
        V = outer_square(self.root)
        # In whitened effects the inverse is [[I + EVE', −EV], [., V]]; EV is needed on E's pattern.
        EV = np.empty(E.nnz)
        for rows in blocks(*plan.shape, 1 << 19):
            some = slice(*plan.bounds[[rows.start, min(rows.stop, plan.shape[0])]])
            EV[some] = (E[rows] @ V)[plan.rows[some] - rows.start, plan.columns[some]]
        middle = {}
        for (a, b), above in plan.ancestors.items():
            some = plan.slot_entries[a]
            levels = plan.rows[some] - nested.offsets[a]
            middle[a, b] = np.bincount(levels, E.data[some] * EV[above], nested.sizes[a]) + (a == b)
        inside = self.inner.transform(middle)

        variances, outer = inside.by_row, range(len(self.values))
        for a, j in product(nested.slots, outer):
            scaled = self.values[j] * EV.take(plan.entries[a, j])
            variances -= 2 * self.outer(self.inner.whitened[a], scaled)
        for i, j in product(outer, outer):
            scaled = self.values[j] * V[plan.outer[i], plan.outer[j]]
            variances += self.outer(self.values[i], scaled)
        outside = plan.border.effects.on_patterns(V)
        across = self._across(inside.across, V, EV)
        return Inverse(plan.core.merge(inside.entries, outside), variances, across)

    def _across(self, inside: dict[int, Floats], V: Floats, EV: Floats) -> dict[int, Floats]:
        """Add what passes through the border to the core's own `Inverse.across`."""
        plan, nested, border = self.plan, self.plan.nested, self.plan.border.effects
        for k, covariances in inside.items():
            for row, a in zip(covariances, nested.term_slots[k], strict=True):
                for b in nested.slots[a:]:
                    linked = np.sum(self.values * EV.take(plan.entries[b]), axis=0)
                    row -= self.inner.T[a, b].take(nested.codes[a]) * linked

        def of_slot(j: int) -> Floats:
            own = np.sum(self.values * V[plan.outer, plan.outer[j]], axis=0)
            return own - np.sum(self.inner.whitened * EV.take(plan.entries[:, j]), axis=0)

        ends = np.cumsum([0, *(law.width for law in border.laws)])
        outside = {k: np.array([*map(of_slot, range(*ends[k : k + 2]))]) for k in border.reduced}
        return plan.core.renumber(inside) | plan.border.renumber(outside)
