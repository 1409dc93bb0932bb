"""The observed information: that of complete data, less what the missing values would have added.

Let z be 1 followed by a row's residuals. A change of the parameters is a symmetric matrix D that
adds z′Dz to the row's squared distance: its body changes the precision K, and its border is −K
times the change of the mean. With C a row's conditional scatter and w its weight, a row loses
tr(D C D (w zz′ + C/2)). Only the rows that lack both of two columns have that entry of C, so the
sum is one small cross-product for each pair of columns. The corner of D stands for the df.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, block_diag, lapack, solve_triangular

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.incomplete.em import Expectation
from hlikmodels.engine.incomplete.sample import Conditional, IncompleteSample, MultivariateT
from hlikmodels.engine.incomplete.tails import LEAST_DF, MOST_DF

MOST_COLUMNS = 160  # the matrix then takes 1.4 GB
_ENTRIES_AT_ONCE = 2**21


class Information:
    """The information of all the parameters, at the law of `state`.

    Away from the maximum of the likelihood it is the Hessian in the normal's natural parameters.
    Variances are NaN if it is not positive definite. `known_weights` treats a t's weights as data.
    """

    def __init__(
        self,
        sample: IncompleteSample,
        state: Expectation,
        free_df: bool,
        known_weights: bool = False,
    ) -> None:
        if sample.p > MOST_COLUMNS:
            raise ValueError(
                f"Standard errors are limited to {MOST_COLUMNS} columns, and the formula has "
                f"{sample.p:,}. The estimates and impute() do not need them."
            )
        self.law = law = state.law
        self.free_df = free_df and LEAST_DF < law.df < MOST_DF
        self._upper = np.triu_indices(sample.p + 1)
        size = len(self._upper[0])
        self._slots = np.zeros((sample.p + 1,) * 2, np.intp)
        self._slots[self._upper] = self._slots.T[self._upper] = np.arange(size)
        self._twice = 2.0 - (self._upper[0] == self._upper[1])

        # At first, entry (bd, ac) holds the factor of D[a, b] D[c, d].
        moments = block_diag(state.weight, sample.n / 2 * law.scatter)
        self._matrix = np.outer(block_diag(0, law.scatter)[self._upper], moments[self._upper])
        for batch, z, _ in _batches(sample, law):
            weights = np.concatenate([given.weights for given in batch])
            self._lose_values(batch, z, weights)
        self._regroup()
        with_df = np.zeros(size)
        if law.df < np.inf and not known_weights:
            for _, z, rows in _batches(sample, law):
                distances, sizes = state.mahalanobis.distances[rows], sample.observed[rows]
                with_df += self._lose_weights(z, distances, sizes)
        self._matrix[0] = self._matrix[:, 0] = with_df * self.free_df
        self._matrix[0, 0] = state.mahalanobis.information(law.df) if self.free_df else 1

    def along(self, shifts: Floats, changes: Floats, dfs: Floats) -> Floats:
        """Return the information along directions, each of the mean, the scatter and the df.

        It must be called before any variance, as factoring overwrites the matrix.
        """
        precision = self.law.inverse[0]
        D = np.empty((len(shifts), *self._slots.shape))
        D[:, 0, 0], D[:, 0, 1:] = dfs, -shifts @ precision
        D[:, 1:, 1:] = -precision @ changes @ precision
        moves = D[:, self._upper[0], self._upper[1]]
        return moves @ (np.triu(self._matrix) + np.triu(self._matrix, 1).T) @ moves.T

    def mean_covariance(self) -> Floats:
        """Return the covariance matrix of the means."""
        gradients = np.zeros((len(self._matrix), len(self.law.mean)))
        gradients[self._slots[0, 1:]] = self.law.scatter
        solved = self._whiten(gradients)
        return solved.T @ solved

    def df_error(self) -> float:
        """Return the standard error of the degrees of freedom."""
        return float(np.linalg.norm(self._whiten(np.eye(len(self._matrix), 1))))

    def scatter_errors(self, log_slope: float = 0.0) -> Floats:
        """Return the standard errors of the scatter, over a factor with this log-slope in df."""
        padded, (c, d) = np.pad(self.law.scatter, ((1, 0), (0, 0))), self._upper
        errors = []
        for a, row in enumerate(self.law.scatter):
            both = padded[c, a, None] * padded[d] + padded[d, a, None] * padded[c]
            gradients = both * self._twice[:, None] / -2
            gradients[0] = row * log_slope * self.free_df
            errors.append(np.linalg.norm(self._whiten(gradients), axis=0))
        return np.array(errors)

    @cached_property
    def _root(self) -> Floats | None:
        root, failed = lapack.dpotrf(self._matrix.T, lower=True, overwrite_a=True)
        return None if failed else root

    def _whiten(self, gradients: Floats) -> Floats:
        if self._root is None:
            return np.full(gradients.shape, np.nan)
        return solve_triangular(self._root, gradients, lower=True, check_finite=False)

    def _regroup(self) -> None:
        """Turn entries (bd, ac) into the symmetric matrix of entries (ab, cd), in place.

        Entries mix only with those of the same four indices, so each least index is done at once.
        """
        for b, slots in enumerate(self._slots):
            band, rest = slice(slots[b], slots[-1] + 1), slice(slots[b], None)
            both = self._matrix[band, rest] + self._matrix[rest, band].T
            cube = both.take(self._slots[b:, b:] - slots[b], axis=1)
            c, d = (index[rest] - b for index in self._upper)
            entries = (cube[d, c] + cube[c, d]) * np.outer(self._twice[rest], self._twice[band] / 4)
            self._matrix[rest, band], self._matrix[band, rest] = entries, entries.T

    def _lose_values(self, batch: list[Conditional], z: Floats, weights: Floats) -> None:
        counts = np.concatenate([given.block.counts for given in batch])
        by_pattern = self._spreads(batch)
        by_row = by_pattern[np.arange(len(counts)).repeat(counts)].tocsc()
        by_row.data *= weights[by_row.indices]
        weighted = (sparse.diags_array(counts / 2) @ by_pattern).T.tocsr()
        upper = np.ravel_multi_index(self._upper, self._slots.shape)
        for b, slots in enumerate(self._slots[1:], 1):
            band = slice(slots[b], slots[-1] + 1)
            lacking = weighted.indices[slice(*weighted.indptr[band.start : band.start + 2])]
            self._matrix[band] -= weighted[band][:, lacking].toarray() @ by_pattern[lacking]
            for slot in slots[b:]:
                entries = slice(*by_row.indptr[slot : slot + 2])
                rows = z.take(by_row.indices[entries], axis=0)
                self._matrix[slot] -= ((rows * by_row.data[entries, None]).T @ rows).take(upper)

    def _spreads(self, batch: list[Conditional]) -> sparse.csr_array:
        """Lay out the upper triangle of each pattern's C as a row."""
        slots = self._slots[1:, 1:].astype(np.int32).ravel()
        values: list[Floats] = []
        columns: list[Ints] = []
        lengths = [0]
        for given in batch:
            upper = np.triu_indices(len(given.spread))
            values.append(given.spread[upper].T.ravel())
            columns.append(slots[given.pairs[upper].T.ravel()])
            lengths += [len(upper[0])] * len(given.block.counts)
        layout = np.concatenate(values), np.concatenate(columns), np.cumsum(lengths, dtype=np.int32)
        return sparse.csr_array(layout, shape=(len(lengths) - 1, len(self._matrix)))

    def _lose_weights(self, z: Floats, distances: Floats, sizes: Ints) -> Floats:
        """Subtract what a t's unknown weights cost; return the information shared with the df."""
        df, (a, b) = self.law.df, self._upper
        roots = np.sqrt((df + sizes) / 2) / (df + distances)
        slopes = (distances - sizes) / (df + distances) ** 2 / 2
        with_df = np.zeros(len(a))
        for rows in blocks(len(z), len(a), _ENTRIES_AT_ONCE):
            moves = z[rows].take(a, axis=1) * z[rows].take(b, axis=1) * self._twice
            with_df += slopes[rows] @ moves
            moves *= roots[rows, None]
            blas.dsyrk(-1.0, moves.T, 1.0, self._matrix.T, lower=True, overwrite_c=True)
        return with_df


def _batches(
    sample: IncompleteSample, law: MultivariateT
) -> Iterator[tuple[list[Conditional], Floats, slice]]:
    """Gather blocks up to a bounded size, with their z and their rows."""
    batch, entries = [], 0
    for given in sample.conditionals(law):
        batch.append(given)
        entries += given.block.cells.size * len(given.spread) // 2 + given.residuals.size
        rows = slice(batch[0].block.rows.start, given.block.rows.stop)
        if entries > _ENTRIES_AT_ONCE or rows.stop == sample.n:
            z = np.ones((rows.stop - rows.start, sample.p + 1))
            np.concatenate([part.residuals for part in batch], out=z[:, 1:])
            yield batch, z, rows
            batch, entries = [], 0
