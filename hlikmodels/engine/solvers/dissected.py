"""Series, maps and kinship in a Cox model, beside any other terms.

The method is that of `iterative`, which needs the trace of K = T'Z'CZT, where D⁻¹ = TT'. In the
order of a nested dissection, a column of T is zero outside the piece that its effect cuts. The
pieces at one depth are therefore groups of rows, like clusters, and all of T fits in an array with
a column for each slot. A series has about log q slots, and a map a few times √q.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import block_diag, coo_array, csc_array, csr_array, diags_array
from scipy.sparse.linalg import SuperLU, splu

from hlikmodels._arrays import blocks, row_dots, scale_rows, sparse_rows
from hlikmodels._typing import Floats, Ints, lazy
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.solvers.banded import STIFF
from hlikmodels.engine.solvers.base import Factorisation, Hessian, Inverse
from hlikmodels.engine.solvers.dissection import Dissection, dissect
from hlikmodels.engine.solvers.iterative import CoupledFactor, CoupledSolver, islands_of
from hlikmodels.responses.group_pairs import WithinGroups
from hlikmodels.responses.partial import PartialDerivatives
from hlikmodels.responses.risk_sets import RiskSets

_DENSE_FROM = 100  # effects at the root, from which BLAS repays a separate block
_ROUNDING = 1e-14  # beside I; dropping such entries keeps the second factor sparse
_SHIFT = 1e-14  # of the diagonal, which keeps a stiff matrix positive definite


def narrowest_tree(effects: Effects, widest: float) -> Dissection | None:
    """Dissect the graph of D with and without the smaller terms at its root, in `widest` slots."""
    Z = sparse_rows(effects.columns, np.ones(effects.columns.shape), effects.size)
    ones = [np.ones(len(law.pattern[0])) for law in effects.laws]
    graph = csr_array(Z.T @ Z + _proper_part(effects, ones) + abs(_intrinsic_part(effects)))
    hubs, best = np.zeros(effects.size, bool), None
    for span in sorted(effects.spans, key=lambda span: span.stop - span.start):
        best = dissect(graph, hubs, best.width - 1 if best else widest) or best
        hubs[span] = True
    return best


def _proper_part(effects: Effects, precisions: list[Floats]) -> csr_array:
    """Lay out the precisions, but for the R of an intrinsic law."""
    parts = []
    for law, span, values in zip(effects.laws, effects.spans, precisions, strict=True):
        own, size = slice(-1 if law.is_intrinsic else None), span.stop - span.start
        parts.append(coo_array((values[own], tuple(at[own] for at in law.pattern)), (size, size)))
    return block_diag(parts, "csr")


def _intrinsic_part(effects: Effects) -> csr_array:
    return block_diag([law.R for law in effects.laws], "csr")


class DissectedSolver(CoupledSolver):
    """For any terms whose graph has small cuts."""

    def __init__(self, sets: RiskSets, effects: Effects, tree: Dissection) -> None:
        # The rows that lie in no piece at some depth are one more group there.
        super().__init__(sets, effects, [p[effects.columns].max(axis=1) + 1 for p in tree.pieces])
        self.tree, self.place = tree, np.argsort(tree.order)
        root = int(tree.bounds[1])
        self.dense = root if _DENSE_FROM <= root < effects.size else 0
        self.R = _intrinsic_part(effects)
        self.differences = block_diag([law.D for law in effects.laws], "csr")
        self.is_stiff = any(
            law.is_intrinsic and law.typical * law.levels > STIFF for law in effects.laws
        )

    def factor(self, H: Hessian[PartialDerivatives]) -> Factorisation:
        return _DissectedFactor(self, H)

    @lazy
    def islands(self) -> Ints:
        first = self.tree.pieces[0]
        island = islands_of(first[self.effects.columns[:, 0]], first.max() + 1, self.sets)
        return island[first[self.tree.order]]

    @cached_property
    def slots(self) -> Ints:
        return self.tree.slots[self.tree.order]

    @cached_property
    def ancestors(self) -> Ints:
        """For each whitened effect and each slot, the effect on its path that has it, or −1."""
        tree, found = self.tree, np.full((len(self.slots), self.tree.width), -1)
        for piece, low, high in zip(tree.pieces, tree.bounds, tree.bounds[1:], strict=False):
            piece, table = piece[tree.order], np.full((piece.max() + 2, high - low), -1)
            own = np.flatnonzero((self.slots >= low) & (self.slots < high))
            table[piece[own], self.slots[own] - low] = own
            found[:, low:high] = table[piece]
        return np.where(np.arange(tree.width) <= self.slots[:, None], found, -1)


class _DissectedFactor(CoupledFactor):
    """D = LL', so that T = L'⁻¹. Whitened effects are in the order of elimination."""

    plan: DissectedSolver

    def __init__(self, plan: DissectedSolver, H: Hessian[PartialDerivatives]) -> None:
        self.plan, self.derivatives, order = plan, H.derivatives, plan.tree.order
        entries = H.effects.columns, np.column_stack(H.scaled_Z.slots), H.effects.size
        self.Z, self.exposure = sparse_rows(*entries), H.derivatives.exposure.through(*entries)
        proper = self.Z.T @ scale_rows(H.derivatives.weights, self.Z)
        proper = proper + _proper_part(H.effects, list(H.precisions))
        D = proper + plan.R
        if plan.is_stiff:
            D = D + diags_array(_SHIFT * plan.R.diagonal())
        L = _cholesky(D[order][:, order])
        self.L = _Triangle(L, plan.dense)
        if plan.is_stiff:
            # In the whitened effects D is near I, and is found from differences without loss.
            T = self._T()
            rest = self.whiten(proper @ T + plan.differences.T @ (plan.differences @ T))
            rows, slots = np.nonzero((plan.ancestors >= 0) & (np.abs(rest) > _ROUNDING))
            half = csr_array((self._halved(rest)[rows, slots], (rows, plan.ancestors[rows, slots])))
            L = L @ _cholesky(half + half.T)
            self.L = _Triangle(L, plan.dense)
        self.uncoupled_logdet = 2 * float(np.log(L.diagonal()).sum())

    def whiten(self, R: Floats) -> Floats:
        return self.L.solve(R[self.plan.tree.order])

    def colour(self, Y: Floats) -> Floats:
        return self.L.solve_transposed(Y)[self.plan.place]

    def couple(self, Y: Floats) -> Floats:
        return self.whiten(self.derivatives.coupling(self.exposure, self.colour(Y)))

    def predictor(self, Y: Floats) -> Floats:
        return self.Z @ self.colour(Y)

    def shift(self) -> Floats:
        return self.whiten(self.Z.T @ self.derivatives.weights)

    def _T(self) -> Floats:
        """Return T by slots: columns with one slot have no row in common, so they can be added."""
        return self.colour(1.0 * (self.plan.slots[:, None] == np.arange(self.plan.tree.width)))

    def _halved(self, by_slot: Floats) -> Floats:
        """Keep the triangle of a symmetric matrix that its transpose completes."""
        slots = self.plan.slots
        by_slot[slots[:, None] < np.arange(by_slot.shape[1])] = 0
        by_slot[np.arange(len(slots)), slots] /= 2
        return by_slot

    @cached_property
    def _sweep(self) -> tuple[Floats, Floats, WithinGroups]:
        """T, the triangle of K between each effect and those above it, and the summaries of ZT."""
        plan, derivatives, T = self.plan, self.derivatives, self._T()
        pulled, bounds, n = np.empty_like(T), plan.tree.bounds, self.Z.shape[0]
        coupled, (squares, jumps) = np.zeros(n), np.zeros((2, plan.sets.size))
        for depth, pairs in enumerate(plan.pairs(derivatives.exposure)):
            slots = np.arange(*bounds[depth : depth + 2])
            for some in blocks(len(slots), n, 1 << 19):
                F = self.Z @ T[:, slots[some]]
                part = pairs.summarise(derivatives, F)
                pulled[:, slots[some]] = self.Z.T @ part.coupled
                coupled += row_dots(F, part.coupled)
                squares += part.squares
                jumps += part.jumps
        return T, self._halved(self.whiten(pulled)), WithinGroups(coupled, squares, jumps)

    def diagonal(self) -> Floats:
        return 2 * self._sweep[1][np.arange(len(self.plan.slots)), self.plan.slots]

    def first_order(self, found: Floats) -> tuple[Inverse, WithinGroups]:
        (T, half, within), effects = self._sweep, self.plan.effects
        # With X = T @ half, T(I + K)T' is (T + X)(T + X)' − XX'.
        X, G = self.colour(half), self.colour(found)
        whole, variances = T + X, np.zeros(self.Z.shape[0])
        parts = zip(*map(effects.moments, (whole, X, G)), strict=True)
        for rows in blocks(len(variances), T.shape[1], 1 << 18):
            F, F_x, F_g = map(self.Z[rows].dot, (whole, X, G))
            variances[rows] = row_dots(F, F) - row_dots(F_x, F_x) - row_dots(F_g, F_g)
        return Inverse([total - x - g for total, x, g in parts], variances), within


class _Triangle:
    """Solves with a sparse lower triangular matrix whose last rows, if any, are `dense`."""

    def __init__(self, L: csc_array, dense: int) -> None:
        self.given = L, dense
        self.cut = cut = L.shape[0] - dense
        self.sparse = _in_order(L[:cut, :cut] if dense else L)
        self.corner = L[cut:, cut:].toarray(order="F") if dense else None
        self.below = csr_array(L[cut:, :cut]) if dense else None

    def __reduce__(self) -> tuple[type, tuple[csc_array, int]]:
        return _Triangle, self.given  # SuperLU's factors cannot be pickled

    def solve(self, R: Floats) -> Floats:
        first = self.sparse.solve(R[: self.cut])
        if self.below is None:
            return first
        return np.concatenate([first, self._last(R[self.cut :] - self.below @ first, "N")])

    def solve_transposed(self, R: Floats) -> Floats:
        if self.below is None:
            return self.sparse.solve(R, "T")
        last = self._last(R[self.cut :], "T")
        return np.concatenate([self.sparse.solve(R[: self.cut] - self.below.T @ last, "T"), last])

    def _last(self, R: Floats, transposed: str) -> Floats:
        return solve_triangular(self.corner, R, transposed, lower=True, check_finite=False)


def _in_order(matrix: csr_array) -> SuperLU:
    """Factor without reordering or pivoting; a triangular matrix is then ready for solves."""
    try:
        return splu(csc_array(matrix), "NATURAL", 0.0, options={"SymmetricMode": True})
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None


def _cholesky(matrix: csr_array) -> csc_array:
    factor = _in_order(matrix)
    pivots = factor.U.diagonal()
    if not (pivots > 0).all() or (np.diff(factor.perm_r) != 1).any():
        raise np.linalg.LinAlgError("The curvature is not positive definite.")
    return csc_array(factor.L @ diags_array(np.sqrt(pivots)))
