# mypy: disable-error-code="override,assignment,misc"
"""What fits with and without random effects share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import issparse

from hlikmodels._arrays import column_ranges, compress
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine import batched_refits
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.fit import Refit, impose
from hlikmodels.engine.fixed_maximum import Maximum, find_maximum, newton_search
from hlikmodels.engine.front import Front
from hlikmodels.engine.linalg import covariance_within, narrow, split_space
from hlikmodels.engine.optimise import maximise
from hlikmodels.engine.problem import Regression, RegressionPoint
from hlikmodels.engine.separation import RecessionCone, infinite_signs

WIDE = 40  # columns, from which products with X are worth batching
_LARGE = 200_000  # entries of X, likewise
_BATCH = 8
_NUDGE = 1e-7  # of the way from an edge to the middle of the range


class RegressionFit(Front):
    """What fits with and without random effects share: working coordinates and separation.

    Attributes
    ----------
    regression : Regression
        The likelihood in working coordinates, before any limit is taken.
    fixed_maximum : Maximum
        Its maximum without random effects.
    """

    _moves: tuple[int, Floats] = -1, np.empty(0)

    def __init__(
        self, regression: Regression, coordinates: Coordinates, fixed_maximum: Maximum
    ) -> None:
        self.regression, self.fixed_maximum = regression, fixed_maximum
        self.to_user, self.aliased = coordinates.to_user, coordinates.aliased
        self.separation = infinite_signs(regression, fixed_maximum.flat, self.to_user)
        involved = self.separation != 0
        self.flat = involved[:, None] * (self.to_user @ fixed_maximum.flat)
        self.directions = tuple(involved * (self.to_user @ d) for d in fixed_maximum.directions)

    def report(self, x: Floats, covariance: Floats) -> None:
        """Record working parameters and their covariance in the user's coordinates."""
        p = self.regression.p
        self.x, self.working_covariance = x, covariance
        self.coefficients = self.to_user @ x[:p]
        self.covariance = self.to_user @ covariance[:p, :p] @ self.to_user.T

    @property
    def ancillary(self) -> Floats:
        """The response's ancillary parameters."""
        return self.x[self.regression.p :]

    @cached_property
    def edge_rows(self) -> int:
        """How many rows `fixed_maximum` leaves on the edge of the range of η."""
        domain = self.fixed_maximum.regression.domain
        return 0 if domain is None else len(domain.touched(self.fixed_maximum.solution.x))

    def working_columns(self, X: Floats) -> Matrix:
        """Express rows of the user's columns in the working ones."""
        unchanged = np.array_equal(self.to_user, np.eye(len(self.to_user)))
        return compress(X) if unchanged else compress(X) @ self.to_user

    def working_rows(self, L: Floats, size: int) -> Floats:
        """Write L for `size` working parameters."""
        return np.pad(L @ self.to_user, ((0, 0), (0, size - self.regression.p)))

    def working_constraint(self, L: Floats, size: int) -> tuple[Floats, Floats]:
        """Return `working_rows`, and columns that span the parameters that L leaves free."""
        rows, p = self.working_rows(L, size), self.regression.p
        free = split_space(rows[:, :p], 0)[1]
        return rows, free if size == p else block_diag(free, np.eye(size - p))

    @numerics
    def forbids(self, L: Floats, values: Floats) -> bool:
        if self.regression.response.edges is None:
            return False
        x = self.fixed_maximum.solution.x
        rows = self.working_rows(L, len(x))
        return self.regression.forbids(impose(x, rows, values, np.eye(len(x))), rows)

    def refit_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        X = self.regression.X
        if not (self._suits_batches and (X.shape[1] >= WIDE or X.size >= _LARGE)):
            yield from super().refit_each(L, values)
            return
        finite = np.count_nonzero(L @ self.flat, axis=1) == 0
        for some in batched_refits.batches(len(L), len(X)):
            chosen = finite[some]
            refits = iter(self._refit_batch(L[some][chosen], values[some][chosen]))
            yield from (next(refits) if is_finite else None for is_finite in chosen)

    @property
    def _suits_batches(self) -> bool:
        """Whether the top is smooth and interior, so that `batched_refits` applies."""
        return False

    def _refit_batch(self, L: Floats, values: Floats) -> list[Refit | None]:
        raise NotImplementedError

    def _as_refits(
        self,
        found: Sequence[batched_refits.BatchedRefit | None],
        scores: Callable[[], Floats],
        state: Callable[[batched_refits.BatchedRefit], object],
    ) -> list[Refit | None]:
        """Wrap a batch. Its `scores` are computed together, when the first is asked for."""
        scores = cache(scores)

        def wrap(k: int, each: batched_refits.BatchedRefit) -> Refit:
            return Refit(each.value, np.array([each.slope]), lambda _: scores()[k], state(each))

        return [None if each is None else wrap(k, each) for k, each in enumerate(found)]

    def constrained_maximum(self, L: Floats, values: Floats, start: Floats | None) -> Maximum:
        """Maximise without random effects under a hypothesis, which may change the separation."""
        fixed_maximum = self._constrained_maximum(L, values, start)
        if np.isfinite(fixed_maximum.solution.value):
            return fixed_maximum
        # It may hold some means on the very edge. Then the maximum is the limit from within.
        inward = _NUDGE * (self.regression.start() - fixed_maximum.solution.x)
        limit = self._constrained_maximum(
            L, values + self.working_rows(L, len(inward)) @ inward, None
        )
        exists = np.isfinite(limit.solution.value) and limit.solution.point.gradient @ inward < 0.2
        return limit if exists else fixed_maximum

    def _constrained_maximum(self, L: Floats, values: Floats, start: Floats | None) -> Maximum:
        maximum = self.fixed_maximum.solution
        rows = self.working_rows(L, len(maximum.x))
        free: Floats | None
        if (L @ self.flat).any():
            point, p = (
                self._cold_start(rows, values, maximum.x if start is None else start),
                self.regression.p,
            )
            free = self.working_constraint(L, len(maximum.x))[1]
            if not np.isfinite(point.value):
                return find_maximum(point, free)
            # Only directions that were open before the constraint can be open under it.
            still_open = self.fixed_maximum.flat @ split_space(L @ self.flat)[1]
            escape = RecessionCone(self.regression, still_open).furthest(point.gradient[:p])
            return find_maximum(point, free, escape=escape)
        regression = self.fixed_maximum.regression
        free = (
            self.working_constraint(L, len(maximum.x))[1]
            if self.fixed_maximum.free is None
            else narrow(self.fixed_maximum.free, rows)
        )
        x = impose(
            maximum.x if start is None else start, rows, values, self._fixed_maximum_covariance
        )
        search = newton_search(regression)
        ample = 30 * search.tolerance  # for a test; a huge statistic needs fewer decimals still
        if search.secant:
            wald = (x - maximum.x) @ maximum.metric @ (x - maximum.x)
            ample = max(ample, min(1e-8 * wald, 1e-10 * regression.response.n))
        search = replace(search, tolerance=ample)
        climb = partial(maximise, regression.at, free=free, domain=regression.domain)
        solution = climb(
            regression.at(x), search, metric=maximum.point.information if search.secant else None
        )
        if not solution.convergence.converged:
            solution = climb(regression.at(self._cold_start(rows, values).x), search)
        return Maximum(solution, free, self.fixed_maximum.flat, self.fixed_maximum.directions)

    @cached_property
    def _fixed_maximum_covariance(self) -> Floats:
        return covariance_within(
            self.fixed_maximum.solution.point.information, self.fixed_maximum.free
        )

    def _cold_start(
        self, rows: Floats, values: Floats, near: Floats | None = None
    ) -> RegressionPoint:
        """Return the best of several ways to satisfy a hypothesis far from the estimate."""
        null = self.regression.at(self.regression.start())
        ways = [
            (null.x, covariance_within(null.expected_information, None)),
            (null.x, np.eye(len(null.x))),
        ]
        if near is not None:
            ways.append((near, np.eye(len(near))))
        points = (self.regression.at(impose(x, rows, values, metric)) for x, metric in ways)
        best = max(points, key=lambda point: np.nan_to_num(point.value, nan=-np.inf))
        inside = None if np.isfinite(best.value) else self.regression.inside(best.x, rows)
        return best if inside is None else self.regression.at(inside)

    def _shifts(self, directions: Floats) -> Floats:
        """Return how η moves along each row of `directions`."""
        return self.regression.shifts(directions)

    def _profile_moves(self, directions: Floats, j: int) -> Floats:
        """Return the shift of ``directions[j]``; one pass over a wide X serves the next j too."""
        size = _BATCH if len(directions) >= WIDE else 1
        first = j - j % size
        if self._moves[0] != first:
            self._moves = first, self._shifts(directions[first : first + size])
        return self._moves[1][j - first]

    def _shift_bounds(self, directions: Floats) -> Floats:
        """Bound the size of the shift of η along each row of `directions`."""
        X, ranged = self.regression.compact, self.regression.response.shift_invariant
        if issparse(X):  # a row has few entries, so only so many columns can move it
            most = np.diff(X.indptr).max()
            parts = np.sort(np.abs(directions) * abs(X).max(axis=0).toarray().ravel(), axis=1)
            return (1 + ranged) * parts[:, -most:].sum(axis=1)
        low, high = column_ranges(X)
        return np.abs(directions) @ (high - low if ranged else np.maximum(high, -low))
