"""Array operations that responses and solvers share."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack, issparse

from hlikmodels._threads import all_threads
from hlikmodels._typing import Floats, Ints, Matrix

_CACHE_ELEMENTS = 1 << 15
_SPARSE_FROM = 40  # columns


def blocks(count: int, width: int, elements: int = _CACHE_ELEMENTS) -> Iterator[slice]:
    """Cut `count` items of `width` numbers each into slices of about `elements` numbers."""
    step = max(1, elements // max(1, width))
    return (slice(start, start + step) for start in range(0, count, step))


def by_row(factors: Floats, like: Floats) -> Floats:
    """Shape one factor per row so that it broadcasts against a vector or a matrix."""
    return factors if like.ndim == 1 else factors[:, None]


def row_dots(left: Floats, right: Floats) -> Floats:
    """Return the diagonal of ``left @ right.T``."""
    return np.einsum("ij,ij->i", left, right)


def compress(X: Floats) -> Matrix:
    """Return X as a sparse matrix if it is wide and mostly zero, as with a large factor."""
    n, p = X.shape
    if (
        p < _SPARSE_FROM
        or n < p
        or np.count_nonzero(X[:: max(1, n // 200)], axis=1).mean() > p / 10
    ):
        return X
    rows, columns = np.divmod(np.flatnonzero(X != 0), p)
    bounds = np.searchsorted(rows, np.arange(n + 1))
    return csr_array((X[rows, columns], columns, bounds), shape=X.shape)


def as_dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if issparse(matrix) else matrix


def side_by_side(X: Matrix, more: Floats) -> Matrix:
    """Append columns to X, which stays sparse if it is."""
    return hstack([X, csr_array(more)], "csr") if issparse(X) else np.hstack([X, more])


def scale_rows(factors: Floats, U: Matrix) -> Matrix:
    """Multiply each row of a vector or a matrix by its factor."""
    if isinstance(U, csr_array):
        data = U.data * np.repeat(factors, np.diff(U.indptr))
        return csr_array((data, U.indices, U.indptr), shape=U.shape)
    return by_row(factors, U) * U


def quadratic_forms(X: Matrix, middle: Floats) -> Floats:
    """Return the diagonal of ``X @ middle @ X.T``, a block of rows at a time."""
    forms = np.empty(X.shape[0])
    for rows in blocks(X.shape[0], X.shape[1], 1 << 20):
        part = X[rows]
        forms[rows] = (part * (part @ middle)).sum(axis=1)
    return forms


def column_squares(X: Matrix, weights: Floats) -> Floats:
    """Return each column's weighted sum of squares."""
    return weights @ X**2 if issparse(X) else np.einsum("ij,ij,i->j", X, X, weights)


def least_squares(X: Floats, targets: Floats) -> Floats:
    """Return rough coefficients, from the normal equations of columns of equal length."""
    X = compress(X)
    gram = as_dense(X.T @ X)
    units = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    return units * np.linalg.lstsq(units * gram * units.T, units * (X.T @ targets))[0]


def column_ranges(X: Floats) -> tuple[Floats, Floats]:
    """Return each column's least and greatest value."""
    # Folding rows together lets the reductions run over long contiguous stretches.
    whole, p = len(X) // 64 * 64, X.shape[1]
    folded, lows, highs = X[:whole].reshape(-1, 64 * p), [X[whole:]], [X[whole:]]
    for rows in blocks(len(folded), 64 * p, 1 << 19):
        lows.append(folded[rows].min(axis=0).reshape(64, p).min(axis=0))
        highs.append(folded[rows].max(axis=0).reshape(64, p).max(axis=0))
    return np.vstack(lows).min(axis=0), np.vstack(highs).max(axis=0)


def weighted_gram(X: Matrix, weights: Floats) -> Floats:
    """Return ``X.T @ diag(weights) @ X`` without a second copy of `X`."""
    if issparse(X):
        return (X.T @ scale_rows(weights, X)).toarray()
    n, p = X.shape
    gram = np.zeros((p, p))
    symmetric = n == 0 or weights.min() >= 0  # BLAS then does half the work
    factors = np.sqrt(weights) if symmetric else weights
    large = p >= 100 and n * p * p >= 1e9
    with all_threads(large):
        for rows in blocks(n, p, max(_CACHE_ELEMENTS, (4096 if large else 512) * p)):
            scaled = X[rows] * factors[rows, None]
            gram += scaled.T @ (scaled if symmetric else X[rows])
    return gram


def group_sums(codes: Ints, values: Floats, size: int, weights: Floats | None = None) -> Floats:
    """Sum the rows of `values`, times their `weights`, within each of `size` groups."""
    if values.ndim == 1:
        return np.bincount(codes, values if weights is None else values * weights, size)
    n = len(codes)
    entries = np.ones(n) if weights is None else weights
    return csc_array((entries, codes, np.arange(n + 1)), shape=(size, n)) @ values


def sparse_rows(columns: Ints, values: Floats, width: int) -> csr_array:
    """Return the matrix of `width` columns whose row i has ``values[i]`` at ``columns[i]``."""
    n, each = columns.shape
    return csr_array((values.ravel(), columns.ravel(), np.arange(n + 1) * each), shape=(n, width))


def dense_rank(values: Floats) -> tuple[Floats, Ints]:
    """Return the sorted distinct values, and the position of each value among them."""
    if len(values) and (high := values.max()) - (low := values.min()) <= 4 * len(values):
        steps = (values - low).astype(np.intp, copy=False)
        # Whole numbers need no sort.
        if values.dtype == np.intp or np.array_equal(steps + low, values):
            present = np.zeros(int(high - low) + 2, dtype=bool)
            present[steps] = True
            return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[steps]
    return np.unique(values, return_inverse=True)


def combined_rank(lines: Iterable[Floats], count: int) -> Ints:
    """Number the combinations in some `lines` of `count` values, in the order of the first line."""
    found = np.zeros(count, np.intp)
    for line in lines:
        distinct, rank = dense_rank(line)
        found = dense_rank(found * len(distinct) + rank)[1]
    return found


def parents(fine: Ints, coarse: Ints, levels: int = 0) -> Ints | None:
    """Return the code in `coarse` of each of the `levels` of `fine`, or None if they cross."""
    parent = np.zeros(levels or fine.max() + 1, np.intp)
    parent[fine] = coarse
    return parent if np.array_equal(parent[fine], coarse) else None


class Segments:
    """Consecutive runs of an array, with running sums that restart in each run."""

    def __init__(self, lengths: Ints) -> None:
        self.lengths = lengths
        self.starts = np.cumsum(lengths) - lengths

    def cumsum(self, values: Floats, overwrite: bool = False) -> Floats:
        """Sum from the start of each run."""
        if len(self.starts) == 1:
            return _running_sum(values, values if overwrite else np.empty(values.shape))
        running, firsts = values if overwrite else values.astype(float), values[self.starts]
        # Cancelling each total at once keeps rounding error local to its own run.
        running[self.starts[1:]] -= (self._adder @ running)[:-1]
        _running_sum(running, running)
        leaks = running[self.starts] - firsts
        for rows in blocks(len(running), running[0].size):
            running[rows] -= leaks.take(self.runs[rows], axis=0)
        return running

    def tail_sum(self, values: Floats) -> Floats:
        """Sum from the end of each run."""
        return self._backwards.cumsum(values[::-1])[::-1]

    @cached_property
    def _backwards(self) -> "Segments":
        return Segments(self.lengths[::-1])

    @cached_property
    def runs(self) -> Ints:
        """Number the runs from 0, item by item."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def _adder(self) -> csr_array:
        size = self.lengths.sum()
        return csr_array((np.ones(size), np.arange(size), np.append(self.starts, size)))


def _running_sum(values: Floats, out: Floats) -> Floats:
    # numpy walks down one column at a time, which is quick only within the cache.
    if values.ndim == 1 or values.size <= 2 * _CACHE_ELEMENTS:
        _accumulate_columns(values, out)
        return out
    carried = np.zeros(values.shape[1])
    for rows in blocks(*values.shape):
        block = out[rows]
        block[:] = values[rows]
        block[0] += carried
        _accumulate_columns(block, block)
        carried = block[-1]
    return out


def _accumulate_columns(values: Floats, out: Floats) -> None:
    adjacent = values.dtype == out.dtype and values.strides[-1] == out.strides[-1] == out.itemsize
    if values.ndim == 2 and values.shape[1] % 2 == 0 and adjacent:
        # As complex numbers, two columns are added in the time of one.
        values, out = values.view(complex), out.view(complex)
    values.cumsum(axis=0, out=out)
