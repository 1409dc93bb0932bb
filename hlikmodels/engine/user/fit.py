# mypy: disable-error-code="override,assignment,misc"
"""The maximum of a log-likelihood that the user wrote."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.front import Front
from hlikmodels.engine.linalg import ascent_root, covariance_within
from hlikmodels.engine.optimise import Search, Solution, maximise
from hlikmodels.engine.user.bhhh import BHHHPoint, bhhh_maximum, is_regular
from hlikmodels.engine.user.bounded import (
    check_identified,
    feasible,
    free_space,
    on_bounds,
    pressed,
    unidentified,
)
from hlikmodels.engine.user.differences import Differences
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.engine.user.point import UserPoint, score_statistic

# Squared distances from the top, in standard errors.
_ROUGH, _CLOSE, _FINE = 1e-4, 1e-6, 1e-11
_TOLERANCES = (1.0, 1e-2, _ROUGH, _CLOSE)
_ROWS_FOR_BHHH = 5  # for each parameter, so that the rows' scores estimate the information
_COLLAPSE = 0.05  # of the information, between two of those: it does not happen near a finite top


@dataclass(frozen=True)
class _Run:
    """A run to infinity: the directions that it loses and keeps, and its last `stretch`."""

    lost: Floats
    kept: Floats
    stretch: Floats

    def leads_to(
        self, last: Solution[UserPoint], stage: Solution[UserPoint], goes_on: bool
    ) -> bool:
        """Whether the next `stage` is free of noise: it `goes_on`, or finds a top nearby."""
        if not stage.convergence.converged:
            return False
        ratios = np.linalg.eigvalsh(self.kept.T @ stage.point.information @ self.kept)
        involved = self.stretch != 0
        reach = np.abs((stage.point.x - last.point.x)[involved] / self.stretch[involved]).max()
        gain, left = stage.value - last.value, last.convergence.distance**2
        if gain > 10 * max(left, _ROUGH) and reach < 100:
            return True  # that was a plateau, as a run would have had less to give
        nearby = reach < 10 and max(gain, left) > _ROUGH
        return bool(((ratios > -_COLLAPSE) & (ratios < 3)).all() and (goes_on or nearby))


class UserFit(Front):
    """The top of a user's likelihood: inside the bounds, on one, or at infinity.

    Attributes
    ----------
    boundary : ndarray of bool
        The estimates on a bound. The covariance of the others takes them as known.
    informed : ndarray
        Columns that span the parameters that are neither on a bound nor infinite.
    scales : ndarray
        For each parameter, a distance over which the likelihood changes noticeably.
    """

    @numerics
    def __init__(self, function: UserFunction) -> None:
        self.function, self.domain, p = function, function.domain, len(function.start)
        self.differences = Differences(function.rows, function.start, self.domain)
        self.differences.find_colours(function.start)
        self.parameter_count, self.aliased = p, np.zeros(p, bool)
        self.separation, self.flat = np.zeros(p), np.empty((p, 0))
        start = self.at(function.start)
        start.check_supplied()
        # The differences' own error, in standard errors, grows as the root of the rows.
        self._finish = Search(max(_FINE, 1e-13 * function.n), patience=15)
        direct = self._bhhh_solution()
        rough, close, fine = (direct,) * 3 if direct else self._approach(start)
        self.convergence = fine.convergence

        self.scales = rough.point.scales
        self.boundary = on_bounds(fine.x, self.scales, self.domain)
        x = self.coefficients = np.where(self.boundary, _nearer_bound(fine.x, self.domain), fine.x)
        if self.boundary.any() and function.is_singular(x):
            raise ValueError(
                f"The likelihood has no maximum: it grows without limit as "
                f"{', '.join(self._named(self.boundary))} nears its bound."
            )
        self.maximum = fine.point if np.array_equal(x, fine.point.x) else self.at(x)
        self.loglike = self.maximum.value
        self.maximum.check_supplied()
        if len(
            idle := self._named(~(rough.point.numerical.moving | self.maximum.numerical.moving))
        ):
            raise unidentified(idle[:1])
        inside = np.diag(self.scales)[:, ~self.boundary]
        run = self._run(rough.point, close, inside)
        # A curved ridge looks like a run, and shows that it is level only on its very crest.
        crest = self._polish(close, run.kept) if run else close
        check_identified(
            inside.T @ crest.point.information @ inside,
            inside,
            list(self._named(~self.boundary)),
            self._fall,
            1e-10 + 1e-14 * abs(self.loglike),
        )
        self._is_regular = (
            self._can_use_bhhh and not run and bool(direct or is_regular(self.maximum))
        )
        if run:
            inside = self._set_aside(run)
        self.informed, self.covariance = inside, covariance_within(self.maximum.information, inside)
        before = covariance_within(close.point.information, inside).diagonal()
        steady = np.abs(self.covariance.diagonal() - before) <= 0.9 * self.covariance.diagonal()
        if self.convergence.converged and not (steady | (self.separation != 0)).all():
            message = "it stopped where the information is singular, or the function not smooth"
            self.convergence = replace(self.convergence, converged=False, message=message)

    def at(self, x: Floats, near: object = None) -> UserPoint:
        return UserPoint(self.function, self.differences, x)

    def bounds(self, j: int) -> tuple[float, float]:
        return float(self.domain.lower[j]), float(self.domain.upper[j])

    def stride(self, j: int) -> float:
        return super().stride(j) or float(self.scales[j])

    def is_singular(self, x: Floats) -> bool:
        """Whether `x` is on a bound at which the likelihood vanishes."""
        return self.function.is_singular(x)

    def _named(self, marked: Bools) -> np.ndarray:
        return np.array(self.function.names)[marked]

    def _newton(
        self, point: UserPoint, free: Floats | None, tolerance: float
    ) -> Solution[UserPoint]:
        search = Search(max(tolerance, 1e-15 * self.function.n))
        return maximise(self.at, point, search, free=free, domain=self.domain)

    @property
    def _can_use_bhhh(self) -> bool:
        function = self.function
        return not self.differences.is_sparse and function.n >= _ROWS_FOR_BHHH * len(function.start)

    def _bhhh_solution(self) -> Solution[UserPoint] | None:
        """Return the top, if it is a regular one that cheap steps can find."""
        function, differences, x = self.function, self.differences, self.function.start
        if not self._can_use_bhhh:
            return None
        bhhh = bhhh_maximum(BHHHPoint(function, x, np.where(x == 0, 1, np.abs(x))))
        if not bhhh.convergence.converged:
            return None
        before = differences.steps, differences.collinear
        differences.expect(bhhh.point.scales, bhhh.point.rows)
        point = self.at(bhhh.x)
        if is_regular(point):
            maximum = maximise(self.at, point, self._finish, domain=self.domain)
            if maximum.convergence.converged and maximum.value < point.value + _CLOSE:
                steps = bhhh.convergence.iterations + maximum.convergence.iterations
                return _counted(replace(maximum, x=maximum.point.x), steps)
        differences.steps, differences.collinear = before
        return None

    def _approach(self, start: UserPoint) -> tuple[Solution[UserPoint], ...]:
        """Return the last three stages of the climb, each much nearer the top than the one before.

        Far out on a run to infinity the function's own rounding takes over, so a run ends at the
        last stage that can be trusted.
        """
        stages, run = [self._newton(start, None, _TOLERANCES[0])], None
        for tolerance in _TOLERANCES[1:]:
            if not (last := stages[-1]).convergence.converged:
                break
            stage = self._leave_saddles(self._newton(last.point, None, tolerance))
            scales = last.point.scales
            inside = np.diag(scales)[:, ~on_bounds(stage.point.x, scales, self.domain)]
            found = self._run(last.point, stage, inside)
            if run and not run.leads_to(last, stage, bool(found)):
                break
            stages, run = [*stages, stage], found
        rough, close = stages[-2:] if len(stages) > 1 else stages * 2
        fine = replace(close, x=close.point.x) if run else self._polish(close, None)
        steps = sum(stage.convergence.iterations for stage in stages)
        if fine.point is not close.point:
            steps += fine.convergence.iterations
        return rough, close, _counted(fine, steps)

    def _polish(self, close: Solution[UserPoint], free: Floats | None) -> Solution[UserPoint]:
        """Go on from a thousandth of a standard error, as far as the function's rounding allows."""
        if not close.convergence.converged:
            return close
        fine = maximise(self.at, close.point, self._finish, free=free, domain=self.domain)
        return fine if fine.convergence.converged and fine.value > close.value - _CLOSE else close

    def _leave_saddles(self, solution: Solution[UserPoint]) -> Solution[UserPoint]:
        """Climb on from a saddle, such as a mixture whose components start alike."""
        for _ in range(5):
            point = solution.point
            if not solution.convergence.converged:
                break
            root = np.diag(point.scales)
            values, vectors = np.linalg.eigh(root @ point.information @ root)
            if values[0] > -1e-3:
                break
            moves = np.outer([1, -1, 0.1, -0.1], root @ vectors[:, 0])
            trials = (self.at(self.domain.project(point.x + move)) for move in moves)
            higher = next((trial for trial in trials if trial.value > solution.value + 1e-6), None)
            if higher is None:
                break
            solution = self._newton(higher, None, _ROUGH)
        return solution

    def _fall(self, move: Floats, free: Floats) -> float:
        x = self.coefficients + move
        if not self.domain.contains(x):
            return np.nan
        here, there = (
            self._polish(self._newton(point, free, _CLOSE), free)
            for point in (self.maximum, self.at(x))
        )
        return here.value - there.value

    def _run(self, rough: UserPoint, stage: Solution[UserPoint], inside: Floats) -> _Run | None:
        """Find a run along which the information collapses, and going further loses nothing."""
        close = stage.point
        if close is rough or not stage.convergence.converged:
            return None
        root = inside @ ascent_root(inside.T @ rough.information @ inside)
        ratios, vectors = np.linalg.eigh(root.T @ close.information @ root)
        lost = root @ vectors[:, np.abs(ratios) < _COLLAPSE]
        kept = root @ vectors[:, np.abs(ratios) >= _COLLAPSE]
        involved = (lost**2).sum(axis=1) > (kept**2).sum(axis=1)
        run = involved * (close.x - rough.x)
        endless = np.isinf(np.where(run > 0, self.domain.upper, self.domain.lower))
        if not (run.any() and endless[involved].all()):
            return None
        further = self._newton(self.at(self.domain.project(close.x + 2 * run)), kept, _CLOSE)
        return _Run(lost, kept, run) if further.value > close.value - _CLOSE / 10 else None

    def _set_aside(self, run: _Run) -> Floats:
        """Record the estimates that run to infinity, and span the directions that remain."""
        lost, involved = run.lost, run.stretch != 0
        self.scales = np.where(involved, self.at(self.function.start).scales, self.scales)
        shrink = (np.linalg.norm(lost, axis=1) / self.scales).max()
        self.flat, self.directions = involved[:, None] * lost / shrink, (run.stretch,)
        self.separation = np.sign(run.stretch)
        for j in np.flatnonzero(involved).tolist():
            held = self.refit(np.eye(1, len(involved), j), self.function.start[[j]])
            if held.loglike > self.loglike - _ROUGH:
                self.separation[j] = np.nan
        return run.kept

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        guesses = [self.function.start]
        if not self.directions:
            last = self.coefficients if near is None or near.state is None else near.state
            guesses += [last, impose(last, L, values, self.covariance)]
        starts = [feasible(x, L, values, self.scales, self.domain) for x in guesses]
        points = [self.at(x) for x in starts if x is not None and not self.is_singular(x)]
        if not points:
            return replace(failed_refit(len(L)), loglike=-np.inf)
        free = free_space(L, self.scales)
        points = sorted((p for p in points if np.isfinite(p.value)), key=lambda p: -p.value)
        if points and self._is_regular and free.size:
            first = BHHHPoint(self.function, points[0].x, self.scales)
            bhhh = bhhh_maximum(first, free, self.maximum.information)
            if bhhh.convergence.converged:
                points.insert(0, self.at(bhhh.x))
        for point in points:
            maximum = self._polish(self._newton(point, free, _CLOSE), free)
            if maximum.convergence.converged:
                gradient = maximum.point.gradient
                held = pressed(maximum.x, gradient, self.scales, self.domain)
                rows = np.vstack([L, held[~held[:, L.any(axis=0)].any(axis=1)]]) * self.scales
                slope = np.linalg.lstsq(rows.T, gradient * self.scales)[0][: len(L)]
                return Refit(
                    maximum.value, slope, partial(self._score, maximum.point, held), maximum.x
                )
        return failed_refit(len(L))

    @numerics
    def _score(self, point: UserPoint, held: Floats, shared: Floats) -> float:
        free = free_space(np.vstack([shared, held]), self.scales)
        gradient, information = point.gradient @ free, free.T @ point.information @ free
        return score_statistic(gradient, information, lambda: point.numerical.scores @ free)

    @numerics
    def se_derivative(self, j: int) -> float:
        direction = self.covariance[j] / np.sqrt(self.covariance[j, j])
        room = np.minimum(
            self.coefficients - self.domain.lower, self.domain.upper - self.coefficients
        )
        step = np.nanmin(np.append(room / np.abs(direction) / 4, 0.02))
        maximum, move = self.maximum, step * direction
        change = (self.function.rows(maximum.x + move) - self.function.rows(maximum.x - move)).sum()
        return float(3 * (change / 2 - maximum.gradient @ move) / step**3)


def _counted(solution: Solution[UserPoint], iterations: int) -> Solution[UserPoint]:
    return replace(solution, convergence=replace(solution.convergence, iterations=iterations))


def _nearer_bound(x: Floats, domain: Domain) -> Floats:
    return np.where(x - domain.lower < domain.upper - x, domain.lower, domain.upper)
