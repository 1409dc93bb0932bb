# mypy: disable-error-code="override,assignment,misc"
"""The fit of a regression with random effects, with the refits that tests and profiles need."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hlikmodels._arrays import row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine import batched_refits
from hlikmodels.engine.batched_refits import BatchedRefit
from hlikmodels.engine.effort import Effort
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.linalg import ascent_root, covariance_within, narrow
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.base_fit import MixedEstimates
from hlikmodels.engine.mixed.correction import node_ladder
from hlikmodels.engine.mixed.degeneracy import with_residual_floor
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.quadrature import adaptive
from hlikmodels.engine.mixed.solving import solve
from hlikmodels.engine.mixed.starts import absorbing_start, starting_ranges
from hlikmodels.engine.mixed.structured_start import structured_start
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import WIDE

_REFIT_TOLERANCE = 1e-7  # a ten-thousandth of a standard error, which changes LR by 1e-7
_NEAR_ENOUGH = 0.05  # standard errors, where kinks or noise stop a refit; LR is right to 0.003
_RULE_ERROR = 0.01  # in the log-likelihood of a refit
_REFIT_EFFORT = 200, 90  # evaluations over all its starts: from the top, and from another refit
_FAR = 10.0  # a fall of the log-likelihood


class Start(NamedTuple):
    """Where a refit begins, the directions in which it may move, and perhaps its information."""

    model: MixedModel
    point: MixedPoint
    free: Floats | None
    metric: Floats | None


def _is_near(solution: Solution[MixedPoint]) -> bool:
    return solution.convergence.converged or solution.convergence.distance < _NEAR_ENOUGH


def _highest_first(starts: list[Start]) -> list[Start]:
    return sorted(starts, key=lambda start: -np.nan_to_num(start.point.value, nan=-np.inf))


class MixedFit(MixedEstimates):
    """Whatever the method of the estimates, tests and profiles use maximum likelihood."""

    _may_add_nodes = False

    def __init__(
        self,
        regression: Regression,
        effects: Effects,
        method: str | None = None,
        quadrature: int | str | None = None,
    ) -> None:
        super().__init__(regression, effects, method, quadrature)
        self._may_add_nodes = quadrature in (None, "auto")

    def _mixed_model(self, fixed_maximum: Maximum, like: MixedModel | None = None) -> MixedModel:
        model = super()._mixed_model(fixed_maximum, like)
        return with_residual_floor(model, fixed_maximum.solution.x[model.p :])

    @cached_property
    @numerics
    def maximum(self) -> Solution[MixedPoint]:
        """The maximum-likelihood fit."""
        if self.method is self.ml_method:
            return self.solution
        point = self.ml_method.at(self.model, self.solution.x, self.solution.point)
        metric, domain = self.solution.metric, self.model.degeneracy.domain(self.solution.x)
        return solve(self.model, self.ml_method, point, self.free, metric, _REFIT_TOLERANCE, domain)

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        maximum = self.maximum
        value = maximum.value if maximum.convergence.converged else np.nan
        return self.to_user @ maximum.x[: self.model.p], value

    @cached_property
    def edge_rows(self) -> int:
        """How many rows have their fixed part on the edge of the range of η."""
        return len(self.model.domain.touched(self.solution.x))

    @property
    def ml_fit(self) -> "MixedFit":
        """The fit whose `maximum` tests and profiles refer to."""
        return self

    @property
    def _is_hopeless(self) -> bool:
        """Whether kinks or poles have stopped the fit itself, as they would its refits."""
        return not (self.convergence.converged or self.regression.response.is_log_concave)

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        if self._is_hopeless or not self.maximum.convergence.converged:
            return failed_refit(len(L))
        maximum, p = self.maximum, self.model.p
        rows = self.working_rows(L, len(maximum.x))
        effort = Effort(
            _REFIT_EFFORT[near is not None] / (1 if self.regression.response.is_log_concave else 2)
        )
        for start in self._starts(L, values, near):
            solution = self._solve_from(start, effort)
            if _is_near(solution) or effort.is_spent:
                break
        if not _is_near(solution):
            if start.model.regression.forbids(start.point.x[: self.model.theta_start], rows):
                return Refit(-np.inf, np.full(len(L), np.nan), lambda shared: np.inf)
            return failed_refit(len(L))
        # The gradient after the last step, which was not evaluated.
        gradient = (solution.point.gradient - solution.metric @ (solution.x - solution.point.x))[:p]
        held = np.vstack([rows, start.model.domain.touched(solution.x)])[:, :p]
        slope = np.linalg.lstsq(held.T, gradient)[0][: len(L)]
        if start.model.degeneracy.is_at_cap(solution.x, maximum.x):
            slope = 0 * slope  # the variance would follow the hypothesis further, at no cost
        score = partial(self._score, solution.point.laplace, gradient)
        return Refit(solution.value, slope, score, (solution.x, solution.point.v))

    def _starts(self, L: Floats, values: Floats, near: Refit | None) -> Iterator[Start]:
        """Yield points that satisfy a hypothesis, in the order in which to try them."""
        maximum, model, p = self.maximum, self.model, self.model.p
        x, v = (maximum.x, maximum.point.v) if near is None or near.state is None else near.state
        if self.fixed_maximum.directions:
            yield from self._plain_starts(L, values, None if near is None else (x, v))
            return
        rows, free = self.working_constraint(L, len(x))
        only_beta = np.zeros_like(maximum.metric)
        only_beta[:p, :p] = covariance_within(maximum.metric[:p, :p], None)
        starts = [self._start(model, impose(x, rows, values, only_beta), v, free, maximum.metric)]
        if not maximum.value - starts[0].point.value < _FAR:
            # The effects may take over what is tested, such as an intercept, with a large variance.
            only_beta[:p, :p] = (from_user := np.linalg.pinv(self.to_user)) @ from_user.T
            moved = impose(x, rows, values, only_beta)
            if v is not None and (found := absorbing_start(model, x, v, moved)):
                starts.append(self._start(model, *found, free))
        yield from _highest_first(starts)
        yield from self._plain_starts(L, values, None)

    def _plain_starts(
        self, L: Floats, values: Floats, near: tuple[Floats, Floats | None] | None
    ) -> Iterator[Start]:
        """Start from a constrained fit without random effects, which decides what is infinite."""
        maximum, size = self.maximum, self.model.theta_start
        x, v = near or (maximum.x, maximum.point.v)
        fixed_maximum = self.constrained_maximum(L, values, None if near is None else x[:size])
        plain, free = fixed_maximum.solution, self._with_theta(fixed_maximum.free)
        model = (
            self._mixed_model(fixed_maximum, self.model)
            if self.fixed_maximum.directions
            else self.model
        )
        starts = [self._start(model, np.append(plain.x, x[size:]), v, free)]
        if near is not None:
            moved = impose(x, self.working_rows(L, len(x)), values, np.eye(len(x)))
            starts.append(self._start(model, moved, v, free))
        yield from _highest_first(starts)
        if np.isfinite(plain.value):
            thetas = [limits.start for limits in starting_ranges(plain.point, self.effects)]
            x = model.domain.project(np.concatenate([plain.x, *thetas]))
            yield self._start(model, x, None, free)

    def _start(
        self,
        model: MixedModel,
        x: Floats,
        v: Floats | None,
        free: Floats | None,
        metric: Floats | None = None,
    ) -> Start:
        x = model.degeneracy.domain(self.maximum.x).project(x)
        near = None if v is None else self.maximum.point.laplace.mode
        point, edges = MixedPoint(self.ml_method, model, x, v, near), model.domain.edges
        if edges is not None and not edges.contain(x):
            point.value = np.nan
        return Start(model, point, free, metric)

    def _solve_from(self, start: Start, effort: Effort) -> Solution[MixedPoint]:
        model, point, free, metric = start
        method, maximum = self.ml_method, self.maximum
        # Under a hypothesis the likelihood may rise with a variance for ever, towards a limit.
        domain = model.degeneracy.domain(maximum.x)
        linked = not all(law.independent_levels for law in self.effects.laws)
        if linked and domain.edges is None and maximum.value - point.value > 100:
            # So far from the top, as for an intercept of 0, the variances must be found afresh.
            x, metric = domain.project(structured_start(model, point.x, free, method)[1]), None
            point = MixedPoint(method, model, x, point.v)
        solution = solve(model, method, point, free, metric, _REFIT_TOLERANCE, domain, effort)
        for nodes in self._finer_rules(solution):
            method = adaptive(model, nodes)
            point = method.at(model, solution.x, solution.point)
            if not abs(point.value - solution.value) > _RULE_ERROR:
                break
            finer = solve(model, method, point, free, None, _REFIT_TOLERANCE, domain, effort)
            if _is_near(finer):
                solution = finer
        return solution

    def _finer_rules(self, refit: Solution[MixedPoint]) -> list[int]:
        """List more nodes than the fit chose, if the variances of a `refit` may need them."""
        model, nodes = self.model, self.ml_method.nodes
        if not (nodes and self._may_add_nodes and _is_near(refit)):
            return []
        before, after = (x[model.theta_start :] for x in (self.maximum.x, refit.x))
        starts = np.concatenate([limits.start for limits in self.ranges])
        if not ((starts > 0) & (after > 2 * before + starts)).any():
            return []
        return [k for k in node_ladder(model) if k > nodes][1::2]

    @numerics
    def _score(self, laplace: Laplace, gradient: Floats, shared: Floats) -> float:
        free = narrow(laplace.model.free, shared @ self.to_user)
        return float(np.sum((gradient @ ascent_root(laplace.fixed_information, free)) ** 2))

    @property
    def _suits_batches(self) -> bool:
        # Beside a boundary a refit may have to leave it, which takes the optimiser.
        maximum, floors = self.maximum, self.model.domain.lower
        plain = (
            type(self.model) is MixedModel and self.interior.all() and (maximum.x > floors).all()
        )
        return bool(
            plain
            and self.regression.edges is None
            and maximum.convergence.converged
            and self.model.p >= WIDE
        )

    @cached_property
    def _maximum_covariance(self) -> Floats:
        return covariance_within(self.maximum.point.information, self.free)

    @numerics
    def _refit_batch(self, L: Floats, values: Floats) -> list[Refit | None]:
        model, maximum = self.model, self.maximum.point

        def evaluate(xs: Floats, near: Sequence[MixedPoint]) -> list[MixedPoint]:
            inside = map(model.domain.project, xs)
            return list(map(partial(self.ml_method.at, model), inside, near))

        constraints = self.working_rows(L, len(maximum.x)), values
        tolerances = _REFIT_TOLERANCE, 10 * _REFIT_TOLERANCE
        found = batched_refits.refit_batch(
            evaluate, maximum, self._maximum_covariance, constraints, tolerances
        )
        scores = partial(self._batch_scores, found, L)
        return self._as_refits(found, scores, lambda each: (each.x, each.point.v))

    @numerics
    def _batch_scores(self, found: list[BatchedRefit[MixedPoint] | None], L: Floats) -> Floats:
        done, settled = [k for k, each in enumerate(found) if each], [e for e in found if e]
        rows, root = L[done] @ self.to_user, self.maximum.point.laplace.fixed_root[: self.model.p]
        hessian_products = [each.point.laplace.hessian_product for each in settled]
        solutions = batched_refits.solve_informations(
            self.model.regression, hessian_products, rows, root @ root.T, 1e-7
        )
        scores = np.full(len(L), np.nan)
        scores[done] = np.array([each.slope for each in settled]) ** 2 * row_dots(rows, solutions)
        return scores

    @cached_property
    def _profile_directions(self) -> Floats:
        """Row j moves the working β so that coefficient j gains one standard error."""
        root = self.laplace.fixed_root
        along = self.to_user @ root[: self.model.p]
        return along / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-300) @ root.T

    def _shifts(self, directions: Floats) -> Floats:
        return np.ascontiguousarray(self.laplace.projection.roots(directions.T)[1].T)

    @numerics
    def se_derivative_bounds(self) -> Floats:
        response, count = self.model.regression.response, len(self.coefficients)
        if methods.is_linear(self.model):
            return np.zeros(count)
        if not (np.isfinite(response.curvature_growth) and self.model.p):
            return np.full(count, np.inf)
        directions = self._profile_directions
        effects = np.abs(self.laplace.projection.absorbed @ directions.T).max(axis=0)
        reach = sum(np.abs(slot).max() for slot in self.laplace.mode.scaled_Z.slots)
        sizes = self._shift_bounds(directions[:, : self.model.p]) + 2 * reach * effects
        return response.curvature_growth / 2 * sizes

    @numerics
    def se_derivative(self, j: int) -> float:
        laplace, directions = self.laplace, self._profile_directions
        third = laplace.derivatives.third(self._profile_moves(directions, j))
        effects = self.effects.split(-laplace.projection.absorbed @ directions[j])
        for density, moves in zip(laplace.mode.densities, effects, strict=True):
            if density.precision_slopes is not None:
                third += density.precision_slopes @ moves[0] ** 3
        return -third / 2
