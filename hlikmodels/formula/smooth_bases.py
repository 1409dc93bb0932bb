"""The bases and penalties of smooths, as mgcv and survival define them.

Each is held as B-splines, whatever it was derived from, so that a row costs a few products. Its
columns leave out the constant and are centred; the first few are not penalised, and the penalty
is the sum of the squared coefficients of the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import factorial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import blocks, sparse_rows
from hlikmodels._typing import Floats, Ints

_MOST_KNOTS = 2_000  # of a thin plate, before its rank is reduced
_LINE_KNOTS = 200  # through which its columns are then drawn; more if k is large
_GRID_KNOTS = 40  # and on each axis of a surface
_CELLS = 2_048  # of equal width, by which a row finds its piece
_SAMPLE = 2_000  # rows on which the columns are made orthogonal


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """Products of B-splines on some axes, times `coefficients`. Beyond the knots it is linear.

    The definition's own penalty is `scale` times the sum of squares.
    """

    knots: list[Floats]
    coefficients: Floats
    unpenalised: int
    degree: int = 3
    periodic: bool = False
    scale: float = 1.0

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def _breaks(self) -> list[Floats]:
        return [t[self.degree : -self.degree] for t in self.knots]

    @cached_property
    def _polynomials(self) -> Floats:
        """The coefficients of `_powers`, which a row finds sooner than it would its B-splines."""
        from scipy.interpolate import BSpline

        sizes = [len(t) - self.degree - 1 for t in self.knots]
        table = self.coefficients.reshape(*sizes, -1)
        for axis, (t, breaks) in enumerate(zip(self.knots, self._breaks, strict=True)):
            spline, starts = BSpline(t, table, self.degree, axis=axis), np.r_[breaks[0], breaks]
            slopes = (spline(starts, nu) / factorial(nu) for nu in range(self.degree + 1))
            pieces = np.stack([np.moveaxis(each, axis, 0) for each in slopes], axis=1)
            pieces[[0, -1], 2:] = 0  # the straight lines beyond the ends
            table = np.moveaxis(pieces.reshape(-1, *pieces.shape[2:]), 0, axis)
        return table.reshape(-1, self.width)

    def __call__(self, *xs: Floats) -> Floats:
        """Return a row of the basis for each point."""
        return self._powers(*xs) @ self._polynomials

    def _powers(self, *xs: Floats) -> csr_array:
        return reduce(_row_products, map(self._powers_on, self._breaks, xs))

    def _powers_on(self, breaks: Floats, x: Floats) -> csr_array:
        """Put the powers of each distance from the last break in the columns of that piece."""
        order = self.degree + 1
        x = breaks[0] + (x - breaks[0]) % (breaks[-1] - breaks[0]) if self.periodic else x
        pieces = _pieces(breaks, x)
        gaps, powers = x - breaks.take(pieces - 1, mode="clip"), np.ones((len(x), order))
        columns = np.empty(powers.shape, np.intp)
        columns[:, 0] = pieces = pieces * order
        for k in range(1, order):
            np.multiply(powers[:, k - 1], gaps, out=powers[:, k])
            np.add(pieces, k, out=columns[:, k])
        return sparse_rows(columns, powers, order * (len(breaks) + 1))

    def fitted_to(self, *xs: Floats) -> "SmoothBasis":
        """Centre the columns on these rows, and make them about orthogonal, the smoothest first.

        Neither changes the penalty, nor the functions that the basis spans beside a constant.
        """
        parts = (self._powers(*(x[rows] for x in xs)) for rows in blocks(len(xs[0]), 1, 1 << 14))
        means = sum(np.ones(x.shape[0]) @ x for x in parts) @ self._polynomials / len(xs[0])
        C, count = self.coefficients - means, self.unpenalised
        rows = _evenly(len(xs[0]), _SAMPLE)
        X = (self(*(x[rows] for x in xs)) - means) / len(rows) ** 0.5
        free, rough = np.split(X, [count], axis=1)
        shifts = np.linalg.lstsq(free, rough)[0]
        # More rows than columns give every axis, even those that the data cannot see.
        left = np.vstack([rough - free @ shifts, np.zeros((rough.shape[1],) * 2)])
        _, sizes, axes = np.linalg.svd(left, full_matrices=False)
        size = max(sizes[0], 1e-9 * np.linalg.norm(rough))
        penalised = (C[:, count:] - C[:, :count] @ shifts) @ axes.T / size
        largest = penalised[np.abs(penalised).argmax(axis=0), np.arange(penalised.shape[1])]
        C = np.hstack([C[:, :count] / np.linalg.norm(free, axis=0), penalised * np.sign(largest)])
        return replace(self, coefficients=C, scale=self.scale / size**2)


def _pieces(breaks: Floats, x: Floats) -> Ints:
    """Count the breaks up to each x. Most lie in a cell without one, and need no search."""
    if len(x) < _CELLS:
        return breaks.searchsorted(x, "right")

    def cells(values: Floats) -> Ints:
        places = (values - breaks[0]) * (_CELLS / (breaks[-1] - breaks[0]))
        return np.fmin(np.fmax(places, 0), _CELLS).astype(np.intp)

    counts = np.bincount(cells(breaks), minlength=_CELLS + 1)
    pieces = np.where(counts, -1, counts.cumsum()).take(cells(x))
    near = np.flatnonzero(pieces < 0)
    pieces[near] = breaks.searchsorted(x[near], "right")
    return pieces


def _row_products(first: csr_array, second: csr_array) -> csr_array:
    n, width = second.shape
    columns = first.indices.reshape(n, -1, 1) * width + second.indices.reshape(n, 1, -1)
    values = first.data.reshape(n, -1, 1) * second.data.reshape(n, 1, -1)
    return sparse_rows(columns.reshape(n, -1), values, first.shape[1] * width)


def _evenly(count: int, most: int) -> Any:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _through(x: Floats, values: Floats, unpenalised: int, ends: str = "natural") -> SmoothBasis:
    """Draw cubic splines through the columns of `values`."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(x, values, 3, bc_type=ends)
    return SmoothBasis([spline.t], spline.c, unpenalised, periodic=ends == "periodic")


def _curvature_gram(gaps: Floats) -> Floats:
    """Return B, for which a cubic spline's ∫f″² is γ'Bγ in its f″ at the knots, around a circle."""
    beside = np.roll(np.diag(gaps / 6), 1, axis=1)
    return np.diag((gaps + np.roll(gaps, 1)) / 3) + beside + beside.T


def cubic(knots: Floats) -> SmoothBasis:
    """Return mgcv's "cr": natural cubic splines, with the penalty ∫f″²."""
    gaps = np.diff(knots)
    gram = _curvature_gram(np.append(gaps, 0))[1:-1, 1:-1]
    curvatures = np.pad(np.linalg.inv(np.linalg.cholesky(gram)).T, ((1, 1), (0, 0)))
    # The slopes of the chords change by Bγ at the inner knots.
    chords = np.pad(np.cumsum(gram @ curvatures[1:-1], axis=0), ((1, 0), (0, 0)))
    heights = np.pad(np.cumsum(chords * gaps[:, None], axis=0), ((1, 0), (0, 0)))
    return _through(knots, np.column_stack([knots - knots[0], heights]), 1)


def cyclic(knots: Floats) -> SmoothBasis:
    """Return mgcv's "cc": the same, with ends that meet in value, slope and curvature."""
    gaps = np.diff(knots)
    chords = (np.roll(np.eye(len(gaps)), 1, axis=1) - np.eye(len(gaps))) / gaps[:, None]
    turns = chords - np.roll(chords, 1, axis=0)
    root = np.linalg.solve(np.linalg.cholesky(_curvature_gram(gaps)), turns)
    _, sizes, axes = np.linalg.svd(root)
    heights = axes[:-1].T / sizes[:-1]
    return _through(knots, np.vstack([heights, heights[:1]]), 0, "periodic")


def difference_penalised(low: float, high: float, size: int, degree: int = 3) -> SmoothBasis:
    """Return Eilers and Marx's P-splines: on even knots, with a penalty on second differences."""
    spans = size - degree
    knots = low + (high - low) * (np.arange(-degree, size + 1) / spans)
    knots[[degree, size]] = low, high
    lags = np.subtract.outer(np.arange(size), np.arange(size - 1))
    return SmoothBasis([knots], np.maximum(lags, 0.0), 1, degree)


def thin_plate(distinct: Floats, k: int) -> SmoothBasis:
    """Return mgcv's "tp" for sorted `distinct` values: Wood's best rank k of the whole spline."""
    from scipy.sparse.linalg import LinearOperator

    x = distinct[_evenly(len(distinct), _MOST_KNOTS)]
    z = (x - x[len(x) // 2]) / np.ptp(x)
    powers = np.vander(z, 4).T
    binomials = powers[::-1] * np.array([1, -3, 3, -1])[::-1, None]

    def times(weights: Floats) -> Floats:
        """Multiply by the matrix of |z − z′|³, which running sums do in linear time."""
        below = np.cumsum(powers * weights.ravel(), axis=1)
        return np.sum(binomials * (2 * below - below[:, -1:]), axis=0)

    kernel: Any = LinearOperator((len(z),) * 2, times, dtype=float)
    if len(z) <= max(4 * k, 100):
        kernel = np.abs(z - z[:, None]) ** 3
    heights = _reduced_rank(kernel, np.column_stack([np.ones(len(z)), z]), k)[1]
    grid = _grid(distinct, max(_LINE_KNOTS, 10 * k))
    return _through(grid, _through(x, np.column_stack([z, heights]), 1)(grid), 1)


def thin_surface(points: Floats, k: int) -> SmoothBasis:
    """Do the same for distinct `points` of a plane, drawn through a grid that covers them."""
    from scipy.interpolate import make_interp_spline
    from scipy.spatial.distance import cdist
    from scipy.special import xlogy

    centre, unit = points.mean(axis=0), np.ptp(points, axis=0).max()
    shuffled = np.random.default_rng(0).permutation(len(points))
    knots = (points[np.sort(shuffled[:_MOST_KNOTS])] - centre) / unit

    def kernel(places: Floats) -> Floats:
        squares = cdist(places, knots, "sqeuclidean")
        # The reduction of rank depends on the unit, so the kernel keeps that of the data.
        return xlogy(squares, squares * unit**2)

    weights = _reduced_rank(kernel(knots), np.column_stack([np.ones(len(knots)), knots]), k)[0]
    count = max(_GRID_KNOTS, int(6 * k**0.5))
    axes = [_with_margins(_grid(np.unique(x), count)) for x in points.T]
    grid = (np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2) - centre) / unit
    heights = np.hstack([grid, kernel(grid) @ weights]).reshape(*map(len, axes), -1)
    across = make_interp_spline(axes[1], heights, 3, axis=1)
    both = make_interp_spline(axes[0], across.c, 3, axis=1)
    return SmoothBasis([both.t, across.t], both.c.reshape(-1, k - 1), 2)


def _grid(distinct: Floats, count: int) -> Floats:
    """Place points closer where the values are. A saved fit holds these, and not the values."""
    distinct = distinct[_evenly(len(distinct), _MOST_KNOTS)]
    even = (distinct - distinct[0]) / np.ptp(distinct)
    return np.interp(np.linspace(0, 2, count), even + np.linspace(0, 1, len(even)), distinct)


def _with_margins(grid: Floats) -> Floats:
    margins = np.ptp(grid) * np.array([0.03, 0.06, 0.1])
    return np.r_[grid[0] - margins[::-1], grid, grid[-1] + margins]


def _reduced_rank(kernel: Any, polynomials: Floats, k: int) -> tuple[Floats, Floats]:
    """Return weights on the knots that have a penalty of 1, and the heights that they give there.

    They span the k leading eigenvectors of the `kernel`, as far as they annul the `polynomials`.
    """
    from scipy.sparse.linalg import eigsh

    if (size := len(polynomials)) <= max(4 * k, 100):
        values, vectors = np.linalg.eigh(kernel)
    else:
        values, vectors = eigsh(kernel, k, v0=np.random.default_rng(0).normal(size=size))
    leading = np.argsort(-np.abs(values))[:k]
    values, vectors = values[leading], vectors[:, leading]
    allowed = np.linalg.qr(vectors.T @ polynomials, "complete")[0][:, polynomials.shape[1] :]
    penalties, axes = np.linalg.eigh(allowed.T * values @ allowed)
    mixtures = allowed @ axes / np.sqrt(np.maximum(penalties, 1e-15 * np.abs(values[0])))
    return vectors @ mixtures, vectors * values @ mixtures
