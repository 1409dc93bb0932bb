"""Series and maps with independent rows, whose H is banded once the effects are put in order."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import block_diag, coo_array, csr_array, dia_array, diags_array, vstack

from hlikmodels._arrays import by_row, group_sums, row_dots
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.mixed.effects import Effects, ScaledZ
from hlikmodels.engine.solvers import band_algebra
from hlikmodels.engine.solvers.base import Factorisation, Hessian, Inverse, Solver, Submodel
from hlikmodels.engine.solvers.constrained import PIN
from hlikmodels.responses.base import Derivatives, Parabolas

STIFF = 1e7  # a condition number from which Cholesky's factor loses too many digits


class BandedSolver(Solver):
    """Takes time in proportion to the number of effects and to the square of `width`."""

    def __init__(self, effects: Effects) -> None:
        self.effects, columns = effects, effects.columns.T
        self.term_of = [t for t, law in enumerate(effects.laws) for _ in range(law.width)]
        self.pairs = list(combinations_with_replacement(range(len(columns)), 2))
        self.intrinsic = {t: law for t, law in enumerate(effects.laws) if law.is_intrinsic}
        # Where each law has entries; an intrinsic law's R is added by itself.
        patterns = [
            span.start + np.array(law.pattern)[:, : -1 if law.is_intrinsic else None]
            for law, span in zip(effects.laws, effects.spans, strict=True)
        ]
        R = coo_array(block_diag([law.R for law in effects.laws], "csr"))
        rows, others = np.hstack([*patterns, R.coords, *(columns[[a, b]] for a, b in self.pairs)])
        graph = csr_array((np.ones(len(rows)), (rows, others)), shape=(effects.size,) * 2)
        self.place, self.width = band_algebra.narrow_order(graph + graph.T)
        self.order = np.argsort(self.place)
        self.law_cells = [self._cells(*pattern) for pattern in patterns]
        self.row_cells = np.array([self._cells(columns[a], columns[b]) for a, b in self.pairs])
        self.R_cells, self.R_values = self._cells(*R.coords), R.data

    def _cells(self, rows: Ints, columns: Ints) -> Ints:
        a, b = self.place[rows], self.place[columns]
        return np.minimum(a, b) * (self.width + 1) + np.abs(a - b)

    def factor(self, H: Hessian[Derivatives]) -> Factorisation:
        return _BandedFactor(self, H)


class _BandedFactor(Factorisation):
    def __init__(self, plan: BandedSolver, H: Hessian[Derivatives]) -> None:
        self.plan, self.weights, z = plan, H.derivatives.weights, H.scaled_Z.slots
        self.z, self.outer, weighted = z, H.derivatives.outer, [*map(H.derivatives.weigh, z)]
        self.products = np.array([z[a] * weighted[b] for a, b in plan.pairs])
        matrix = np.zeros((plan.effects.size, plan.width + 1))
        for cells, precision in zip(plan.law_cells, H.precisions, strict=True):
            matrix.reshape(-1)[cells] = precision[: len(cells)]
        if self._is_stiff(H.scaled_Z):
            self.U = band_algebra.triangularise(self._root(matrix), plan.width)
        else:
            matrix.reshape(-1)[plan.R_cells] += plan.R_values
            np.add.at(matrix.reshape(-1), plan.row_cells.ravel(), self.products.ravel())
            self.U = band_algebra.cholesky(matrix)
        self.logdet = 2 * float(np.log(np.abs(self.U[:, 0])).sum())

    def _is_stiff(self, scaled_Z: ScaledZ) -> bool:
        """Whether a long series is so smooth that the data's share of H drowns beside R."""
        return len(self.plan.effects.predictors) == 1 and any(  # else `_root` would need W's root
            law.typical * law.levels > STIFF
            and scaled_Z.loadings[t][0, 0] ** 2 * self.weights.sum() * STIFF < law.levels
            and self.weights.min() >= 0
            for t, law in self.plan.intrinsic.items()
        )

    def _root(self, proper: Floats) -> csr_array:
        """Return rows whose cross-product is H, given the band of all the precisions but R."""
        plan, Z = self.plan, self.plan.effects.Z
        pinned, empty = proper[:, 0] >= PIN, proper[:, 0] == 0
        proper[empty, 0] = 1
        proper = band_algebra.cholesky(proper)
        proper[empty, 0] = 0
        used = np.flatnonzero(proper.any(axis=0))
        priors = dia_array((proper.T[used], -used), shape=(len(proper),) * 2).T.tocsr()
        values = np.column_stack(self.z) * np.sqrt(self.weights)[:, None]
        data = csr_array((values.ravel(), Z.indices, Z.indptr), shape=Z.shape)
        differences = block_diag([law.D for law in plan.effects.laws], "csr")
        others = vstack([data, differences], "csr")[:, plan.order]
        return vstack([priors, others @ diags_array(1.0 - pinned)], "csr")

    def solve(self, R: Floats) -> Floats:
        return band_algebra.solve(self.U, R[self.plan.order])[self.plan.place]

    def inverse(self) -> Inverse:
        plan, V = self.plan, band_algebra.selected_inverse(self.U).reshape(-1)
        covariances = V[plan.row_cells]
        entries = [V[cells] for cells in plan.law_cells]
        # As VH = I, trace(VR) is what the data's share of H leaves; this sum does not cancel.
        shares = np.zeros(len(entries))
        for (a, b), share in zip(plan.pairs, row_dots(self.products, covariances), strict=True):
            shares[plan.term_of[a]] += share
            shares[plan.term_of[b]] += share * (a != b)
        for t, law in plan.intrinsic.items():
            entries[t] = np.append(entries[t], law.levels - law.nullity - shares[t])
        pairs = zip(plan.pairs, covariances, strict=True)
        parts = [self.outer((1 + (a != b)) * each * self.z[a], self.z[b]) for (a, b), each in pairs]
        return Inverse(entries, np.sum(parts, axis=0))


class NestedInterceptSolver(Solver):
    """Eliminates a `twin`, an intercept nested in all the `rest`, and leaves those to `solver`.

    That only lowers the weights of the rows, where the twin would double the width of a band.
    """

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
