"""A large matrix as the product of a few of its own rows and columns."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats, Ints

# Gives the entries at some rows and columns.
Entries: TypeAlias = Callable[[Ints, Ints], Floats]

_ROUNDS = 6
_MORE = 16  # rows and columns that join the sample after a failed check
_TRUNCATION = 4e-15  # of the largest entry
_SLACK = 250  # what rounding, and rows outside the sample, may multiply that by
_GOLDEN = 0.6180339887498949


def scattered(size: int, count: int) -> Ints:
    """Pick up to `count` of so many places, evenly but with irregular strides."""
    if count >= size:
        return np.arange(size)
    steps = np.arange(count)
    return ((steps + (steps + 1) * _GOLDEN % 1) * (size / count)).astype(np.intp)


def cross_factors(
    entries: Entries, shape: tuple[int, int], sample: tuple[Ints, Ints], most: int, checks: int
) -> tuple[Floats, Floats] | None:
    """Return L and R whose product is the matrix to 12 digits of its largest entry.

    The pivots are found in a `sample` of rows and columns. The product is then compared with the
    matrix in every row at `checks` other columns, and in every column at as many rows. None means
    that it needs a rank above `most`, or that an entry is not finite.
    """
    (rows, columns), everything = sample, (np.arange(shape[0]), np.arange(shape[1]))
    for _ in range(_ROUNDS):
        core = entries(rows, columns)
        if not np.isfinite(core).all() or (pivots := _pivots(core, most)) is None:
            return None
        down, across, lower, upper = pivots
        left, right = np.empty((shape[0], 0)), np.empty((0, shape[1]))
        if len(down):
            left = _solve(upper.T, entries(everything[0], columns[across]).T).T
            right = _solve(lower, entries(rows[down], everything[1]))
        if (len(rows), len(columns)) == shape:
            return left, right
        by_row, by_column = _errors(entries, left, right, checks)
        if not np.isfinite(by_row).all():
            return None
        tolerance = _SLACK * _TRUNCATION * np.abs(core).max()
        if by_row.max() <= tolerance:
            return left, right
        rows = np.union1d(rows, _worst(by_row, tolerance))
        columns = np.union1d(columns, _worst(by_column, tolerance))
    return None


def _solve(lower: Floats, values: Floats) -> Floats:
    return solve_triangular(lower, values, lower=True, check_finite=False)


def _pivots(core: Floats, most: int) -> tuple[Ints, Ints, Floats, Floats] | None:
    """Eliminate with complete pivoting; return the pivots' rows and columns, and their LU."""
    rest, floor = core.copy(), _TRUNCATION * np.abs(core).max()
    lower, upper = np.empty((len(core), most)), np.empty((most, core.shape[1]))
    places = np.empty((2, most), np.intp)
    for rank in range(most + 1):
        i, j = divmod(int(np.abs(rest).argmax()), core.shape[1])
        if abs(rest[i, j]) <= floor:
            down, across = places[:, :rank]
            return down, across, lower[down, :rank], upper[:rank, across]
        if rank < most:
            places[:, rank], lower[:, rank], upper[rank] = (i, j), rest[:, j] / rest[i, j], rest[i]
            rest -= lower[:, rank, None] * upper[rank]
    return None


def _errors(entries: Entries, left: Floats, right: Floats, checks: int) -> tuple[Floats, Floats]:
    """Return the largest error that the checks find in each row, and in each column."""
    by_row, by_column = np.zeros(len(left)), np.zeros(right.shape[1])
    all_rows, all_columns = np.arange(len(by_row)), np.arange(len(by_column))
    strips = [(all_rows, scattered(len(by_column), checks))]
    strips += [(scattered(len(by_row), checks), all_columns)]
    for rows, columns in (
        [(all_rows, all_columns)] if checks >= min(left.shape[0], right.shape[1]) else strips
    ):
        own = right[:, columns]
        for some in (rows[each] for each in blocks(len(rows), len(columns), 1 << 16)):
            errors = np.abs(entries(some, columns) - left[some] @ own)
            by_row[some] = np.maximum(by_row[some], errors.max(axis=1))
            by_column[columns] = np.maximum(by_column[columns], errors.max(axis=0))
    return by_row, by_column


def _worst(errors: Floats, tolerance: float) -> Ints:
    """Pick the worst place, and some of the others that fail."""
    failed = np.flatnonzero(errors > tolerance)
    return np.append(failed[scattered(len(failed), _MORE)], errors.argmax())
