"""Derivatives of a partial likelihood whose denominators are sums over risk sets."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from hlikmodels._arrays import as_dense, blocks, by_row, row_dots, scale_rows, weighted_gram
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.base import Derivatives
from hlikmodels.responses.risk_sets import Exposure


class Denominators:
    """The factors below the line of a partial likelihood, each raised to a power `count`.

    Breslow's method has one per event time. Efron's has one per event: the l-th of d lies a
    fraction l/d of the way from the whole risk set to its survivors, who are in the cell before.
    """

    def __init__(self, cells: Ints, size: int, count: Floats, repeats: Ints | None = None) -> None:
        self.cells, self.size, self.totals = cells, size, count
        self.repeats = repeats if repeats is not None and repeats.max(initial=1) > 1 else None
        self.count = count
        if self.repeats is not None:
            self.starts = np.cumsum(self.repeats) - self.repeats
            self.count = self.each(count / self.repeats)
            position = np.arange(len(self.count)) - self.each(self.starts)
            self.fraction = position / self.each(self.repeats)

    @cached_property
    def overlapping(self) -> tuple[Ints, Ints] | tuple[slice, slice]:
        """Index the cells that may have an `overlap`, and the cells before them."""
        assert self.repeats is not None
        tied = self.cells[self.repeats > 1]
        return (tied, tied - 1) if 3 * len(tied) < self.size else (slice(1, None), slice(-1))

    def each(self, by_time: Floats) -> Floats:
        """Repeat a value per event time for each of its denominators."""
        return by_time if self.repeats is None else np.repeat(by_time, self.repeats)

    def interpolate(self, by_cell: Floats) -> Floats:
        """Turn sums over cells into sums over denominators."""
        whole = by_cell[self.cells]
        if self.repeats is None:
            return whole
        return self.each(whole) + self.fraction * self.each(by_cell[self.cells - 1] - whole)

    def added(self, values: Floats) -> Floats:
        """Add up the values of each event time's denominators."""
        return values if self.repeats is None else np.add.reduceat(values, self.starts)

    def _shares(self, values: Floats) -> tuple[Floats, Floats | None]:
        """Sum over each time's denominators the parts due to its two cells."""
        if self.repeats is None:
            return values, None
        survivors = np.add.reduceat(values * self.fraction, self.starts)
        return self.added(values) - survivors, survivors

    def by_time(self, values: Floats, sums: Floats) -> Floats:
        """Add up, for each event time, `values` times its denominators' `sums`, given by cell."""
        whole, survivors = self._shares(values)
        totals = whole[:, None] * sums[self.cells]
        if survivors is not None:
            totals += survivors[:, None] * sums[self.cells - 1]
        return totals

    def attribute(self, values: Floats) -> Floats:
        """Apply the transpose of `interpolate`."""
        by_cell = np.zeros(self.size)
        by_cell[self.cells], survivors = self._shares(values)
        if survivors is not None:
            by_cell[self.cells - 1] += survivors
        return by_cell

    def overlap(self, values: Floats) -> Floats | None:
        """Sum ``f (1 − f) values`` by cell: what squaring an interpolation loses."""
        if self.repeats is None:
            return None
        by_cell = np.zeros(self.size)
        by_cell[self.cells] = self.added(values * self.fraction * (1 - self.fraction))
        return by_cell


class RiskSetDerivatives(Derivatives):
    """The expansion of a likelihood that has a term for each event time."""

    @abstractmethod
    def weighted(self, by_cell: Floats) -> Derivatives:
        """Return the gradient and information with each time's term times its cells' weight."""

    @abstractmethod
    def schoenfeld_residuals(self, X: Floats, events: Ints) -> Floats:
        """Split each time's score among the rows that fail then; `events` are those wanted."""


class PartialDerivatives(RiskSetDerivatives):
    """Derivatives of ``events @ η − Σ count · log(denominator)``.

    With M = P @ U the sums over cells and ΔM their differences from the cell before,
    U'CU = M' diag(level) M − ΔM' diag(overlap) ΔM.
    """

    def __init__(
        self, exposure: Exposure, totals: Floats, denominators: Denominators, events: Floats
    ) -> None:
        self.exposure, self.denominators, self.events = exposure, denominators, events
        self.totals, self.sizes = totals, denominators.interpolate(totals)
        self.increments = denominators.count / self.sizes  # of the hazard, in the exposure's scale
        self.loglike = -float(denominators.count @ np.log(self.sizes))  # add the numerators to it
        self.weights = exposure.expected(denominators.attribute(self.increments))
        self.gradient = events - self.weights

    @cached_property
    def level(self) -> Floats:
        return self.denominators.attribute(self.increments / self.sizes)

    @cached_property
    def overlap(self) -> Floats | None:
        return self.denominators.overlap(self.increments / self.sizes)

    def sums(self, X: Matrix) -> Floats:
        """Sum over each cell how the predictor moves along each column of X."""
        return self.exposure.sums(X)

    def couple(self, sums: Floats) -> Floats:
        """Turn ``P @ U`` into the V for which ``C @ U`` is ``P.T @ V``."""
        coupled = by_row(self.level, sums) * sums
        if self.overlap is not None:
            at, before = self.denominators.overlapping
            lost = by_row(self.overlap[at], sums) * (sums[at] - sums[before])
            coupled[at] -= lost
            coupled[before] += lost
        return coupled

    def couple_matrix(self) -> csr_array:
        """Return `couple` as a tridiagonal matrix."""
        lost = np.zeros(len(self.level)) if self.overlap is None else self.overlap
        diagonal = self.level - lost - np.append(lost[1:], 0)
        return diags_array([lost[1:], diagonal, lost[1:]], offsets=[-1, 0, 1]).tocsr()

    def coupling(self, exposure: Exposure, U: Floats) -> Floats:
        """Return ``C @ U``; or given the exposure `through` F, ``F.T @ C @ F @ U``."""
        return exposure.spread(self.couple(exposure.sums(U)))

    def curvature(self, U: Floats) -> Floats:
        return by_row(self.weights, U) * U - self.coupling(self.exposure, U)

    def information(self, X: Matrix) -> Floats:
        n, p = X.shape
        # For a few short columns, forming a sparse matrix takes longer than all the rest.
        is_small = 0 < p <= 4 and n <= 1000 and isinstance(X, np.ndarray)
        exposure = self.exposure
        sums = np.array([exposure.totals(x) for x in X.T]).T if is_small else exposure.sums(X)
        return weighted_gram(X, self.weights) - self.coupled_information(sums)

    def coupled_information(self, sums: Floats) -> Floats:
        """Return ``X.T @ C @ X`` from ``P @ X``."""
        information = weighted_gram(sums, self.level)
        if self.overlap is not None:
            at, before = self.denominators.overlapping
            information -= weighted_gram(sums[at] - sums[before], self.overlap[at])
        return information

    def blocks_of_information(self, X: Matrix, Zt: csr_array) -> tuple[Floats, Floats]:
        sums = self.exposure.sums(X)
        cross = as_dense(scale_rows(self.weights, Zt.T).T @ X)
        for columns in blocks(X.shape[1], X.shape[0], 1 << 22):
            cross[:, columns] -= Zt @ self.exposure.spread(self.couple(sums[:, columns]))
        return weighted_gram(X, self.weights) - self.coupled_information(sums), cross

    def trace_gradient(self, F: Floats) -> Floats:
        coupled = np.zeros(len(F))
        squares, jumps = np.zeros((2, self.denominators.size))
        for columns in blocks(F.shape[1], len(F), 1 << 22):
            part = np.ascontiguousarray(F[:, columns])
            sums = self.exposure.sums(part)
            coupled += row_dots(part, self.exposure.spread(self.couple(sums)))
            squares += row_dots(sums, sums)
            if self.overlap is not None:
                at, before = self.denominators.overlapping
                steps = sums[at] - sums[before]
                jumps[at] += row_dots(steps, steps)
        return self.contract(row_dots(F, F), coupled, squares, jumps)

    def sparse_trace_gradient(
        self, columns: Ints, values: Floats, sums: Floats, V: Floats
    ) -> Floats:
        """Differentiate ``trace(F.T @ W @ F @ V)``, for a sparse F whose `sums` are given."""
        blocks_of_v = V[columns[:, :, None], columns[:, None]]
        diagonal = np.einsum("ia,iab,ib->i", values, blocks_of_v, values)
        scaled = sums @ V
        coupled = self.exposure.paired_spread(self.couple(scaled), columns, values)
        squares, jumps = row_dots(scaled, sums), np.zeros(len(sums))
        if self.overlap is not None:
            at, before = self.denominators.overlapping
            jumps[at] = row_dots(scaled[at] - scaled[before], sums[at] - sums[before])
        return self.contract(diagonal, coupled, squares, jumps)

    def listed_trace_gradient(self, P: csr_array, S: csr_array) -> Floats:
        """Differentiate ``trace(W @ S)``, given P and S on the pairs of rows that meet in it."""
        sums, jumps = P @ S, np.zeros(len(self.level))
        coupled = (P * (self.couple_matrix() @ sums)).sum(axis=0)
        if self.overlap is not None:
            at, before = self.denominators.overlapping
            jumps[at] = ((P[at] - P[before]) * (sums[at] - sums[before])).sum(axis=1)
        return self.contract(S.diagonal(), coupled, (P * sums).sum(axis=1), jumps)

    def contract(self, diagonal: Floats, coupled: Floats, squares: Floats, jumps: Floats) -> Floats:
        """Differentiate ``trace(W @ S)`` in η, from the four summaries of S that it needs.

        They are the diagonals of S, CS and PSP', and the last again for differences of P's rows.
        """
        by_cell = self.squared_means(squares, jumps)
        return self.curvature(diagonal) + 2 * (self.exposure.expected(by_cell) - coupled)

    def squared_means(self, squares: Floats, jumps: Floats) -> Floats:
        """Weigh by the hazard the squared mean of each denominator, from those last two."""
        denominators = self.denominators
        spread = denominators.interpolate(squares)
        if denominators.repeats is not None:
            mixing = denominators.fraction * (1 - denominators.fraction)
            spread -= mixing * denominators.each(jumps[denominators.cells])
        return denominators.attribute(self.increments * (spread / self.sizes) / self.sizes)

    def event_means(self, sums: Floats) -> Floats:
        """Average the risk set's mean over each event time's denominators: a row per cell."""
        denominators, means = self.denominators, np.zeros_like(sums)
        shares = self.increments / denominators.each(denominators.totals)
        means[denominators.cells] = denominators.by_time(shares, sums)
        return means

    def weighted(self, by_cell: Floats) -> "PartialDerivatives":
        return PartialDerivatives(self.exposure, self.totals, *self.scaled(by_cell))

    def scaled(self, by_cell: Floats) -> tuple[Denominators, Floats]:
        """Return the denominators and the events, with each time's term times its cells' weight."""
        plain = self.denominators
        count = plain.totals * by_cell[plain.cells]
        denominators = Denominators(plain.cells, plain.size, count, plain.repeats)
        return denominators, self.events * by_cell[self.exposure.sets.join]

    def schoenfeld_residuals(self, X: Floats, events: Ints) -> Floats:
        residuals = X[events]
        residuals -= self.event_means(self.exposure.sums(X))[self.exposure.sets.join[events]]
        return residuals

    def layer_scores(self, layers: slice, X: Floats) -> tuple[Floats, Floats]:
        """Sum what some `layers` take from the score along X: for each row, and for each cell."""
        part, jumps = self.exposure.part(layers), self.denominators.attribute(self.increments)
        means = self.couple(self.exposure.sums(X))  # times the jumps
        by_row = X * part.expected(jumps)[:, None] - part.spread(means)
        return by_row, part.sums(X) * jumps[:, None] - means * part.totals()[:, None]

    def score_residuals(self, X: Floats) -> Floats:
        sums = self.exposure.sums(X)
        residuals = self.exposure.spread(self.couple(sums))
        means, join = self.event_means(sums), self.exposure.sets.join
        for rows in blocks(*X.shape):
            residuals[rows] += X[rows] * self.gradient[rows, None]
            residuals[rows] -= means[join[rows]] * self.events[rows, None]
        return residuals
