# mypy: disable-error-code="override,assignment,misc"
"""The fit of a regression without random effects."""

from functools import cached_property, partial

import numpy as np

from hlikmodels._arrays import blocks
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine import batched_refits
from hlikmodels.engine.batched_refits import BatchedRefit
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.fixed_maximum import (
    Maximum,
    find_maximum,
    newton_search,
    prepare,
    stop_early,
)
from hlikmodels.engine.linalg import ascent_root, covariance_within, narrow
from hlikmodels.engine.optimise import Search, maximise
from hlikmodels.engine.problem import FirthPoint, Regression, RegressionPoint
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.spec import Sandwich


class FixedFit(RegressionFit):
    """A maximum of the likelihood, or with `firth` of its penalised form.

    Parameters
    ----------
    regression : Regression
    cluster : ndarray of int, optional
        Independent units, for a sandwich covariance.
    firth : bool or float
        A number weighs the penalty, as the mean of sampling weights must.
    criterion : float, optional
        Stop early, by SAS's relative gradient criterion.
    guess : ndarray, optional
        Parameters near the estimates.

    Attributes
    ----------
    unit_counts : ndarray or None
        How many independent units each `cluster` stands for; None for one.
    dispersion_ratio : float
        What an estimated dispersion multiplies `model_covariance` by.
    """

    unit_counts: Floats | None = None
    dispersion_ratio = 1.0

    @numerics
    def __init__(
        self,
        regression: Regression,
        *,
        cluster: Ints | Sandwich | None = None,
        firth: float = False,
        criterion: float | None = None,
        guess: Floats | None = None,
    ) -> None:
        self.sandwich = Sandwich(cluster) if isinstance(cluster, np.ndarray) else cluster
        self.cluster = None if self.sandwich is None else self.sandwich.cluster
        self.unit_counts = None if self.sandwich is None else self.sandwich.unit_counts
        self.firth, self.robust = firth, cluster is not None
        point, metric, coordinates = prepare(regression, guess)
        regression = point.regression
        fixed_maximum = (
            _newton_penalised(regression, firth, point.x, None)
            if firth
            else find_maximum(point, None, metric)
        )
        del point
        super().__init__(regression, coordinates, fixed_maximum)
        solution = fixed_maximum.solution
        if criterion is not None and not (firth or fixed_maximum.directions or self.edge_rows):
            solution = stop_early(regression, criterion)
        self.point, self.loglike = solution.point, solution.value
        self.convergence = solution.convergence
        self.parameter_count = len(solution.x)
        self.model_covariance = covariance_within(
            self.point.expected_information, fixed_maximum.free
        )
        covariance = self.model_covariance
        if cluster is not None:
            influence = self.influence(self.point, covariance)
            covariance = influence.T @ influence
        self.report(solution.x, covariance)
        # A sandwich has no variance in what one cluster determines, and rounding may go below that.
        np.fill_diagonal(self.covariance, np.maximum(self.covariance.diagonal(), 0))

    @property
    def plain_covariance(self) -> Floats:
        if not self.robust:
            return self.covariance
        p = self.regression.p
        return self.dispersion_ratio * self.to_user @ self.model_covariance[:p, :p] @ self.to_user.T

    @cached_property
    def copies(self) -> int:
        """How many times every row is repeated within its cluster, which adds no information."""
        if self.cluster is None or np.gcd.reduce(np.bincount(self.cluster)) == 1:
            return 1
        marks = self.point.derivatives.gradient.astype(np.float32).view(np.uint32)
        keys = (self.cluster.astype(np.int64) << 32) + marks
        return int(np.gcd.reduce(np.unique(keys, return_counts=True)[1]))

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        rows = self.working_rows(L, len(self.x))
        start = None if near is None else near.state
        if self.firth:
            x = impose(self.x if start is None else start, rows, values, self.model_covariance)
            free = self.working_constraint(L, len(x))[1]
            fixed_maximum = _newton_penalised(self.regression, self.firth, x, free)
        else:
            fixed_maximum = self.constrained_maximum(L, values, start)
        solution = fixed_maximum.solution
        if not solution.convergence.converged:
            if fixed_maximum.regression.forbids(solution.x, rows):
                return Refit(-np.inf, np.full(len(L), np.nan), lambda shared: np.inf)
            return failed_refit(len(L))
        domain = fixed_maximum.regression.domain
        held = rows if domain is None else np.vstack([rows, domain.touched(solution.x)])
        slope = np.linalg.lstsq(held.T, solution.point.gradient)[0][: len(rows)]
        return Refit(
            solution.value,
            slope,
            partial(self._score, fixed_maximum, rows),
            solution.x,
            fixed_maximum,
        )

    @numerics
    def _score(self, fixed_maximum: Maximum, rows: Floats, shared: Floats) -> float:
        point = fixed_maximum.solution.point
        free = narrow(fixed_maximum.informed, self.working_rows(shared, len(self.x)))
        root = ascent_root(point.expected_information, free)
        covariance = root @ root.T
        step = covariance @ point.gradient
        if self.cluster is None:
            return float(point.gradient @ step)
        tested = rows[: len(rows) - len(shared)]
        influence = self.influence(point, covariance @ tested.T)
        return float(
            tested @ step @ covariance_within(influence.T @ influence, None) @ tested @ step
        )

    @property
    def _suits_batches(self) -> bool:
        return self.convergence.converged and not self.firth and self.regression.domain is None

    @numerics
    def _refit_batch(self, L: Floats, values: Floats) -> list[Refit | None]:
        regression, rows = self.fixed_maximum.regression, self.working_rows(L, len(self.x))
        n, maximum = regression.response.n, self.fixed_maximum.solution.point
        tolerances = 3e-14 * n, 1e-10 * n
        found = batched_refits.refit_batch(
            regression.at_each, maximum, self._fixed_maximum_covariance, (rows, values), tolerances
        )
        return self._as_refits(found, partial(self._batch_scores, found, L), lambda each: each.x)

    @numerics
    def _batch_scores(self, found: list[BatchedRefit[RegressionPoint] | None], L: Floats) -> Floats:
        done, points = [k for k, each in enumerate(found) if each], [e.point for e in found if e]
        rows, scores = self.working_rows(L[done], len(self.x)), np.full(len(L), np.nan)
        # A variance's error is of second order in the solution's; a sandwich's of first.
        tolerance, hessian_products = (
            1e-13 if self.robust else 1e-7,
            [point.hessian_product for point in points],
        )
        solutions = batched_refits.solve_informations(
            self.fixed_maximum.regression, hessian_products, rows, self.model_covariance, tolerance
        )
        for k, point, row, along in zip(done, points, rows, solutions, strict=True):
            variance = along @ row
            if self.robust:
                variance = np.sum(self.influence(point, along[:, None]) ** 2)
            scores[k] = (along @ point.gradient) ** 2 / variance
        return scores

    def influence(self, point: RegressionPoint, along: Floats) -> Floats:
        """Return each independent unit's score along each column of `along`."""
        parts = blocks(along.shape[1], point.regression.response.n, 1 << 22)
        scores = [self._unit_scores(point, along[:, columns]) for columns in parts]
        return scores[0] if len(scores) == 1 else np.hstack(scores or [np.empty((1, 0))])

    def _unit_scores(self, point: RegressionPoint, along: Floats) -> Floats:
        assert self.sandwich is not None
        return self.sandwich.scores(point, along)

    @cached_property
    def _profile_directions(self) -> Floats:
        """Row j moves the working β so that coefficient j gains one standard error."""
        p = self.regression.p
        directions = self.to_user @ self.model_covariance[:p, :p]
        errors = np.sqrt(np.einsum("ij,ij->i", directions, self.to_user))
        return directions / np.where(errors > 0, errors, 1)[:, None]

    @numerics
    def se_derivative(self, j: int) -> float:
        moves = self._profile_moves(self._profile_directions, j)
        return -self.point.derivatives.expected.third(moves) / 2

    def se_derivative_bounds(self) -> Floats:
        if self.regression.response.quadratic and not len(self.ancillary):
            return np.zeros(len(self.coefficients))
        growth = self.regression.response.curvature_growth
        if not np.isfinite(growth) or not self.regression.p:
            return super().se_derivative_bounds()
        return growth / 2 * self._shift_bounds(self._profile_directions)


def _newton_penalised(
    regression: Regression, weight: float, x: Floats, free: Floats | None
) -> Maximum:
    def evaluate(x: Floats, near: object = None) -> RegressionPoint:
        point = FirthPoint(regression, x)
        if weight != 1 and np.isfinite(point.value):
            value, gradient = (
                point.derivatives.loglike,
                point.derivatives.gradient @ regression.compact,
            )
            point.value = value + weight * (point.value - value)
            point.gradient = gradient + weight * (point.gradient - gradient)
        return point

    search = Search(newton_search(regression).tolerance, secant=True)
    return Maximum(
        maximise(evaluate, evaluate(x), search, free=free), free, np.empty((regression.p, 0))
    )
