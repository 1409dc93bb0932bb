"""The fit of a regression with random effects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._arrays import row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, Ints, lazy
from hlikmodels.engine import lockstep
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.fixed import Ascent, ascend, prepare
from hlikmodels.engine.linalg import ascent_root, covariance_within, narrow
from hlikmodels.engine.lockstep import Settled
from hlikmodels.engine.mixed import errors, methods
from hlikmodels.engine.mixed.approach import approach, highest_peak
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.estimation import choose_methods, solve, solve_method
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.likelihoods import Likelihoods
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import Hierarchy
from hlikmodels.engine.mixed.starts import refuse_absorbed, starting_ranges
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import WIDE, RegressionFit
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.latent.base import Components
from hlikmodels.latent.normal import Normal

_REFIT_TOLERANCE = 1e-7  # a ten-thousandth of a standard error, which changes LR by 1e-7


class MixedFit(RegressionFit):
    """Estimates by one of the h-likelihood methods. Tests and profiles use maximum likelihood.

    Parameters
    ----------
    regression : Regression
    effects : Effects
    method : str, optional
        By default ML where the marginal has a closed form, else HL(1,1).
    quadrature : int or "auto", optional
        Nodes for ML; "auto" takes as many as it needs, where the model allows any.
    """

    @numerics
    def __init__(
        self,
        regression: Regression,
        effects: Effects,
        method: str | None = None,
        quadrature: int | str | None = None,
    ) -> None:
        point, metric, coordinates = prepare(regression)
        super().__init__(point.regression, coordinates, ascend(point, None, metric))
        del point
        plain = self.ascent.solution
        self.effects = effects
        # The limit under separation may have lost the rows that show the effects' scale.
        whole = self.regression.at(self.regression.start()) if self.directions else plain.point
        refuse_absorbed(whole, effects)
        self.ranges = starting_ranges(whole, effects)
        if self.directions:  # and it may say nothing at all about their variances
            self.ranges = tuple(replace(r, damping=1e-3 / r.start[0] ** 2) for r in self.ranges)
        self.model = model = self._hierarchy(self.ascent)
        start = near = np.concatenate([plain.x, *(limits.start for limits in self.ranges)])
        self.free = self._with_theta(self.ascent.free)
        if self.directions and plain.value > -1e-9:  # a perfect fit needs no random effects
            start = near = model.domain.project(np.pad(plain.x, (0, effects.theta_size)))
            self.free = np.empty((len(start), 0))
        self.method, self.ml_method = choose_methods(model, method, quadrature)
        if any(law.is_structured for law in effects.laws):
            model, near = approach(model, start, self.free)
            self.model, self.ranges = model, model.ranges
        self.method, found = solve_method(model, self.method, near, self.free, quadrature)
        self.solution = highest_peak(model, self.method, found, start, self.free)
        if self.method.name == "ML":
            self.ml_method = self.method
        self.convergence, self.parameter_count = self.solution.convergence, len(start)
        if not np.isfinite(self.solution.value):
            message = "The random effects have no mode, even at the starting values."
            if regression.response.edges is not None:
                message += " This link puts some means on the edge of their range; use another."
            raise ValueError(message)

        self.laplace: Laplace = self.solution.point.laplace
        covariance = covariance_within(self.laplace.fixed_information, model.free)
        if self._uses_marginal_hessian:
            covariance = self._marginal_covariance
        self.report(self.solution.x, covariance)

    def _hierarchy(self, ascent: Ascent, like: Hierarchy | None = None) -> Hierarchy:
        regression, informed = ascent.regression, ascent.informed
        if like is not None and like.regression is regression:
            solver = like.solver
        else:
            solver = choose_solver(regression.response, self.effects)
        own_size = len(ascent.solution.x) - regression.p
        free = (
            None if informed is None else informed[: regression.p, : informed.shape[1] - own_size]
        )
        return Hierarchy(regression, self.effects, solver, self.ranges, own_size, free)

    def _with_theta(self, free: Floats | None) -> Floats | None:
        return None if free is None else block_diag(free, np.eye(self.effects.theta_size))

    @property
    def own(self) -> Floats:
        """The response's own parameters."""
        return self.x[self.model.p : self.model.theta_start]

    @property
    def is_restricted_gaussian(self) -> bool:
        """Whether this is REML, whose `loglike` is the restricted one."""
        return methods.is_linear(self.model) and self.method.name not in ("ML", "PPL")

    @lazy
    def loglike(self) -> float:
        if self.is_restricted_gaussian:
            return self.likelihoods.restricted
        return self.solution.value if self.method is self.ml_method else self.likelihoods.marginal

    @cached_property
    def components(self) -> list[Components]:
        """Each law's parameters, as they are reported."""
        parts = zip(self.effects.laws, self.model.thetas(self.solution.x), self.ranges, strict=True)
        return [law.components(theta, limits) for law, theta, limits in parts]

    @cached_property
    def interior(self) -> Bools:
        """Which of the parameters after β are not on a boundary."""
        own = self.solution.x[self.model.p : self.model.theta_start] > self.model.own_floor + 1
        return np.concatenate([own, *(~part.boundary for part in self.components)])

    @property
    def _uses_marginal_hessian(self) -> bool:
        return self.method.name == "ML" and not methods.is_linear(self.model)

    @cached_property
    def _marginal_covariance(self) -> Floats:
        p, free, metric = self.model.p, self.model.free, self.solution.metric
        root = ascent_root(metric[:p, :p], free)
        directions = block_diag(root, self.dispersion_steps[p:])
        if self.method.information is None:
            return self.covariance_along(self.method, directions)
        known = root.T @ self.method.information(self.laplace) @ root
        return errors.covariance_along(self.method, self.solution, directions, known)

    @property
    def dispersion_steps(self) -> Floats:
        """A column for each interior parameter after β, of about one standard error."""
        p, metric = self.model.p, self.solution.metric
        positions = p + np.flatnonzero(self.interior)
        return np.eye(len(metric))[:, positions] / np.sqrt(
            np.abs(metric.diagonal()[positions]) + 1e-300
        )

    def covariance_along(self, method: Method, directions: Floats) -> Floats:
        """Invert a method's curvature along `directions`."""
        return errors.covariance_along(method, self.solution, directions)

    @cached_property
    def dispersion_covariance(self) -> Floats:
        """The covariance of the parameters after β; zero for those on a boundary."""
        p = self.model.p
        if self._uses_marginal_hessian:
            return self._marginal_covariance[p:, p:]
        return self.covariance_along(methods.RESTRICTED, self.dispersion_steps)[p:, p:]

    @cached_property
    @numerics
    def component_errors(self) -> list[Floats]:
        """The standard errors of `components`; NaN on a boundary."""
        own = self.model.own_size
        found = []
        for term, (part, law) in enumerate(zip(self.components, self.effects.laws, strict=True)):
            if self.method is methods.LEVERAGE and type(law) is Normal and law.width == 1:
                variances = 2 * part.estimates**2 / errors.squared_resolution(self.laplace, term)
            else:
                span = self.effects.theta_spans[term]
                covariance = self.dispersion_covariance[own:, own:][span, span]
                variances = (part.jacobian @ covariance @ part.jacobian.T).diagonal()
            found.append(np.where(part.boundary, np.nan, np.sqrt(variances)))
        return found

    @cached_property
    def predicted_effects(self) -> list[tuple[Floats, Floats]]:
        """Each term's effects and their prediction errors."""
        return errors.predict_effects(self.laplace, self.components)

    @cached_property
    def likelihoods(self) -> Likelihoods:
        known = self.solution.value if self.method is self.ml_method else None
        return self.likelihoods_at(self.laplace, known)

    @numerics
    def likelihoods_at(self, laplace: Laplace, marginal: float | None = None) -> Likelihoods:
        """Evaluate the likelihoods at a mode; the `marginal` one may be known already."""
        marginal = self.ml_method.equations(laplace)[0] if marginal is None else marginal
        units = np.linalg.slogdet(self.to_user[~self.aliased])[1]
        return Likelihoods.at(laplace, self.components, marginal, units)

    @cached_property
    @numerics
    def maximum(self) -> Solution[MixedPoint]:
        """The maximum-likelihood fit."""
        if self.method is self.ml_method:
            return self.solution
        point = self.ml_method.at(self.model, self.solution.x, self.solution.point)
        metric = self.solution.metric
        return solve(self.model, self.ml_method, point, self.free, metric, _REFIT_TOLERANCE)

    @property
    def summit(self) -> tuple[Floats, float]:
        top = self.maximum
        value = top.value if top.convergence.converged else np.nan
        return self.to_user @ top.x[: self.model.p], value

    @property
    def ml_fit(self) -> "MixedFit":
        """The fit whose `maximum` tests and profiles refer to."""
        return self

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        top, model, p = self.maximum, self.model, self.model.p
        free: Floats | None
        rows, free = self.working_constraint(L, len(top.x))
        x, v = (top.x, top.point.v) if near is None or near.state is None else near.state
        metric: Floats | None = top.metric
        if self.ascent.directions:
            start = None if near is None else x[: model.theta_start]
            ascent = self.constrained_ascent(L, values, start)
            model = self._hierarchy(ascent, model)
            free, metric = self._with_theta(ascent.free), None
            x = np.concatenate([ascent.solution.x, top.x[model.theta_start :]])
        else:
            only_beta = np.zeros_like(top.metric)
            only_beta[:p, :p] = covariance_within(top.metric[:p, :p], None)
            x = impose(x, rows, values, only_beta)
        point = MixedPoint(self.ml_method, model, x, v)
        if top.value - point.value > 100 and not all(
            law.independent_levels for law in self.effects.laws
        ):
            # So far from the top, as for an intercept of 0, the variances must be found afresh.
            x, metric = model.domain.project(approach(model, x, free)[1]), None
            point = MixedPoint(self.ml_method, model, x, v)
        solution = solve(model, self.ml_method, point, free, metric, _REFIT_TOLERANCE)
        if not solution.convergence.converged:
            return failed_refit(len(L))
        # The gradient after the last step, which was not evaluated.
        gradient = (solution.point.gradient - solution.metric @ (solution.x - solution.point.x))[:p]
        slope = np.linalg.lstsq(rows[:, :p].T, gradient)[0]
        score = partial(self._score, solution.point.laplace, gradient)
        return Refit(solution.value, slope, score, (solution.x, solution.point.v))

    @numerics
    def _score(self, laplace: Laplace, gradient: Floats, shared: Floats) -> float:
        free = narrow(laplace.model.free, shared @ self.to_user)
        return float(np.sum((gradient @ ascent_root(laplace.fixed_information, free)) ** 2))

    @property
    def _suits_batches(self) -> bool:
        # Beside a boundary a refit may have to leave it, which takes the optimiser.
        top, floors = self.maximum, self.model.domain.lower
        plain = type(self.model) is Hierarchy and self.interior.all() and (top.x > floors).all()
        return bool(plain and top.convergence.converged and self.model.p >= WIDE)

    @cached_property
    def _maximum_covariance(self) -> Floats:
        return covariance_within(self.maximum.point.information, self.free)

    @numerics
    def _refit_batch(self, L: Floats, values: Floats) -> list[Refit | None]:
        model, top = self.model, self.maximum.point

        def evaluate(xs: Floats, near: Sequence[MixedPoint]) -> list[MixedPoint]:
            inside = map(model.domain.project, xs)
            return list(map(partial(self.ml_method.at, model), inside, near))

        constraints = self.working_rows(L, len(top.x)), values
        tolerances = _REFIT_TOLERANCE, 10 * _REFIT_TOLERANCE
        found = lockstep.settle(evaluate, top, self._maximum_covariance, constraints, tolerances)
        scores = partial(self._batch_scores, found, L)
        return self._as_refits(found, scores, lambda each: (each.x, each.point.v))

    @numerics
    def _batch_scores(self, found: list[Settled[MixedPoint] | None], L: Floats) -> Floats:
        regression, done = self.model.regression, [k for k, each in enumerate(found) if each]
        settled = [each for each in found if each]

        def times(steps: Floats, which: Ints) -> Floats:
            parts = zip(which, regression.shifts(steps), strict=True)
            by_row = [settled[k].point.laplace.bend(shift) for k, shift in parts]
            return np.array(by_row) @ regression.compact

        rows, root = L[done] @ self.to_user, self.maximum.point.laplace.fixed_root[: self.model.p]
        variances = row_dots(rows, lockstep.solve_each(times, rows, root @ root.T, 1e-7))
        scores = np.full(len(L), np.nan)
        scores[done] = np.array([each.slope for each in settled]) ** 2 * variances
        return scores

    @cached_property
    def _profile_directions(self) -> Floats:
        """Row j moves the working β so that coefficient j gains one standard error."""
        root = self.laplace.fixed_root
        along = self.to_user @ root[: self.model.p]
        return along / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-300) @ root.T

    def _shifts(self, directions: Floats) -> Floats:
        return np.ascontiguousarray(self.laplace.projection.roots(directions.T)[1].T)

    def error_slope_bounds(self) -> Floats:
        response, count = self.model.regression.response, len(self.coefficients)
        if methods.is_linear(self.model):
            return np.zeros(count)
        if not (np.isfinite(response.curvature_growth) and self.model.p):
            return np.full(count, np.inf)
        directions = self._profile_directions
        effects = np.abs(self.laplace.projection.absorbed @ directions.T).max(axis=0)
        reach = sum(np.abs(slot).max() for slot in self.laplace.mode.loaded.slots)
        sizes = self._shift_bounds(directions[:, : self.model.p]) + 2 * reach * effects
        return response.curvature_growth / 2 * sizes

    @numerics
    def error_slope(self, j: int) -> float:
        laplace, directions = self.laplace, self._profile_directions
        third = laplace.local.third(self._profile_moves(directions, j))
        effects = self.effects.split(-laplace.projection.absorbed @ directions[j])
        for density, moves in zip(laplace.mode.densities, effects, strict=True):
            if density.precision_slopes is not None:
                third += density.precision_slopes @ moves[0] ** 3
        return -third / 2
