# mypy: disable-error-code="override,assignment,misc"
"""The fit of a user's likelihood with normal random effects."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.fit import Refit, failed_refit
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.fit import MixedFit, Start
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.solving import choose_methods, solve, solve_method
from hlikmodels.engine.mixed.starts import starting_ranges
from hlikmodels.engine.surfaces.base import marginal_information
from hlikmodels.engine.user.bounded import (
    check_identified,
    feasible,
    free_space,
    on_bounds,
    pressed,
    unidentified,
)
from hlikmodels.engine.user.differences import irregular
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.engine.user.grouped import BlockSolver, GroupedResponse
from hlikmodels.engine.user.mixed_model import (
    MarginalLaplace,
    UserMixedModel,
    group_scores,
    stack_slots,
)
from hlikmodels.engine.user.point import score_statistic

_STEP = 0.02  # standard errors, for a third derivative


class UserMixedFit(MixedFit):
    """Estimates by HL(m,d) or maximum likelihood.

    Parameters
    ----------
    function : UserFunction
    blocks : list of list of str
        The effects' names; those in one block are correlated.
    codes : ndarray of int
        Each row's group.
    dispersion : ndarray of bool
        The parameters that HL(m,d) estimates from the restricted likelihood.
    method, quadrature
        As for `MixedFit`.
    """

    @numerics
    def __init__(
        self,
        function: UserFunction,
        blocks: list[list[str]],
        codes: Ints,
        dispersion: Bools,
        method: str | None,
        quadrature: int | str | None,
    ) -> None:
        order, p = np.argsort(dispersion, kind="stable"), len(dispersion)
        self.function, self._names = function, np.array(function.names)[order]
        self.response = GroupedResponse(function, [e for b in blocks for e in b], codes, order)
        self.regression, self.effects = stack_slots(self.response, blocks)
        self.to_user, self.aliased = np.eye(p)[:, order], np.zeros(p, bool)
        self.separation, self.flat, self.free = np.zeros(p), np.empty((p, 0)), None
        self._check_used(function.start[order])
        self.ranges = starting_ranges(self.regression.at(function.start[order]), self.effects)
        means, solver = np.eye(p, p - dispersion.sum()), BlockSolver(self.effects)
        self.model = model = UserMixedModel(
            self.regression, self.effects, solver, self.ranges, 0, means
        )
        self.method, self.ml_method = choose_methods(model, method, quadrature)
        if not self.method.name.startswith(("ML", "HL")):
            raise ValueError(f"method={method!r} needs a linear predictor; use 'ML' or 'HL(1,1)'.")

        start = np.concatenate([function.start[order], *(limits.start for limits in self.ranges)])
        self.parameter_count = len(start)
        self._solve(replace(model, watchful=True), start, quadrature)
        self.convergence, self.laplace = self.solution.convergence, self.solution.point.laplace
        self.fixed_maximum = Maximum(self.solution, None, self.flat)  # type: ignore[arg-type]
        self.scales = np.abs(self.solution.metric.diagonal()) ** -0.5
        self._held = on_bounds(self.solution.x, self.scales, model.domain)[:p]
        self.boundary = self.to_user @ self._held != 0
        self.report(self.solution.x, self._find_covariance())
        if message := self._flaw():
            self.convergence = replace(self.convergence, converged=False, message=message)

    def _solve(self, model: UserMixedModel, start: Floats, quadrature: int | str | None) -> None:
        """Find the method's `solution`, or raise."""
        point = methods.LAPLACE.at(model, start, None)
        if not np.isfinite(point.value):
            raise ValueError(
                "The random effects have no mode at the starting values. loglike must be smooth in "
                "them; try other starting values."
            )
        if self.method.name != "ML":  # the joint Hessian need not be positive definite far away
            start = solve(model, methods.LAPLACE, point, None, None, 0.1).x
        self.method, self.solution = solve_method(model, self.method, start, None, quadrature)
        if self.method.name == "ML":
            self.ml_method = self.method
        if np.isfinite(self.solution.value):
            return
        if self.method.name == "ML":
            raise ValueError(
                "No maximum was found: the random effects lost their mode on the way. Try other "
                "starting values."
            )
        raise ValueError(
            f"method={self.method.name!r} needs h to be concave in the effects and the mean "
            "parameters, and it is not. Name scales and loadings in dispersion=, or use "
            "method='ML'."
        )

    def _check_used(self, start: Floats) -> None:
        """Raise if an effect or a parameter changes nothing."""
        response = self.response
        slots = np.repeat(np.r_[np.zeros(response.k), start][:, None], response.levels, axis=1)
        moving = response.tune(slots).moving
        for name in np.array(response.effects)[~moving[: response.k]]:
            raise ValueError(
                f"loglike does not change with the effect {name} at the start, so its variance is "
                "not identified. Start any parameter that multiplies it away from 0."
            )
        # In general position, as a parameter may act only through an effect or another parameter.
        slots += np.outer(30 * irregular(len(slots)) * response.tune(slots).moves, 0.5)
        idle = ~(moving | response.tune(slots).moving)[response.k :]
        if idle.any():
            raise unidentified(self._names[idle][:1])

    def _find_covariance(self) -> Floats:
        """Return the covariance of all the estimates, or raise if they are not identified."""
        p, inside = self.model.p, np.r_[~self._held, self.interior]
        axes, maximum = np.diag(self.scales)[:, inside], self.maximum
        information = marginal_information(self.model, self.ml_method, maximum.point, axes)
        labels = np.r_[self._names, self._component_labels()][inside]
        check_identified(information, axes, list(labels), self._fall, 1e-7)
        self._marginal_covariance = axes @ covariance_within(information, None) @ axes.T
        covariance, means = self._marginal_covariance, np.arange(len(inside)) < self.model.mean_size
        free_means = (means & inside)[:p]
        joint = covariance_within(self.laplace.fixed_information, np.eye(p)[:, free_means])
        ratios = (joint.diagonal() / covariance.diagonal()[:p])[free_means]
        # The joint Hessian suits parameters that act like coefficients, not those like loadings.
        self._joint_is_fair = bool((np.abs(np.log(ratios)) < np.log(1.5)).all())
        if self.method.name == "ML" and not self._joint_is_fair:
            self.laplace = MarginalLaplace(self.laplace, covariance[np.ix_(means, means)])
        elif self.method.name != "ML":
            covariance = self.covariance_along(methods.RESTRICTED, axes[:, ~means[inside]])
            self.dispersion_covariance = covariance[p:, p:]
            covariance[:p, :p] += joint
        return covariance

    def _flaw(self) -> str:
        """Say why the solution is no finite maximum, if it is not."""
        p, steps = self.model.p, self.response.moves(self._slots)[self.response.k :]
        endless = ~self._held & (self.scales[:p] > 1e4 * np.abs(steps))
        if endless.any():
            return f"the estimate of {', '.join(self._names[endless])} was running to infinity"
        errors = np.sqrt(self._marginal_covariance.diagonal()[:p])
        if not np.isfinite(errors + self.covariance.diagonal()).all():
            return "it stopped where the information is not positive definite"
        return ""

    def _component_labels(self) -> list[str]:
        return [
            f"{kind}({', '.join(term.name.split()[j] for j in columns)})"
            for term, part in zip(self.effects.terms, self.components, strict=True)
            for kind, columns in part.labels
        ]

    def _fall(self, move: Floats, free: Floats) -> float:
        maximum, x = self.maximum, self.maximum.x + move
        if not self.model.domain.contains(x):
            return np.nan
        point = self.ml_method.at(self.model, x, maximum.point)
        return maximum.value - solve(self.model, self.ml_method, point, free, None, 1e-9).value

    @numerics
    def covariance_along(self, method: Method, directions: Floats) -> Floats:
        point = method.at(self.model, self.solution.x, self.solution.point)
        information = marginal_information(self.model, method, point, directions)
        return directions @ covariance_within(information, None) @ directions.T

    def bounds(self, j: int) -> tuple[float, float]:
        return float(self.function.domain.lower[j]), float(self.function.domain.upper[j])

    def stride(self, j: int) -> float:
        return super().stride(j) or float(self.to_user[j] @ self.scales[: self.model.p])

    def is_singular(self, x: Floats) -> bool:
        """Whether the user's parameters `x` are on a bound at which the likelihood vanishes."""
        return self.function.is_singular(x, **self.response.arguments(self._slots)[1])

    @property
    def _slots(self) -> Floats:
        return self.laplace.mode.eta.reshape(self.response.width, -1)

    def working_constraint(self, L: Floats, size: int) -> tuple[Floats, Floats]:
        rows = np.pad(L @ self.to_user, ((0, 0), (0, size - self.model.p)))
        return rows, free_space(rows, self.scales)

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        maximum, p = self.maximum, self.model.p
        x, v = (maximum.x, maximum.point.v) if near is None or near.state is None else near.state
        rows = self.working_constraint(L, len(x))[0]
        start = feasible(x, rows, values, self.scales, self.model.domain)
        if start is None or self.is_singular(self.to_user @ start[:p]):
            return replace(failed_refit(len(L)), loglike=-np.inf)
        refit = super().refit(L, values, replace(failed_refit(len(L)), state=(start, v)))
        tests_only_means = not rows[:, self.model.mean_size :].any()
        if refit.state is None or (self._joint_is_fair and tests_only_means):
            return refit
        return replace(refit, score=partial(self._marginal_score, *refit.state))

    def _starts(self, L: Floats, values: Floats, near: Refit | None) -> Iterator[Start]:
        """Move the estimates onto the hypothesis within the bounds, and then the user's start."""
        maximum, model = self.maximum, self.model
        rows, free = self.working_constraint(L, len(maximum.x))
        assert near is not None
        x, v = near.state
        yield self._start(model, x, v, free, maximum.metric)
        given = self.function.start @ self.to_user
        for x in (maximum.x, np.concatenate([given, *(limits.start for limits in self.ranges)])):
            if (start := feasible(x, rows, values, self.scales, model.domain)) is not None:
                yield self._start(model, start, None, free)

    @numerics
    def _marginal_score(self, x: Floats, v: Floats, shared: Floats) -> float:
        """Scale by the marginal information: the joint Hessian says little of a dispersion."""
        point = MixedPoint(self.ml_method, self.model, x, v)
        held = pressed(x, point.gradient, self.scales, self.model.domain)
        free = free_space(
            np.vstack([self.working_constraint(shared, len(x))[0], held]), self.scales
        )
        information = marginal_information(self.model, self.ml_method, point, free)
        return score_statistic(
            point.gradient @ free, information, lambda: group_scores(point.laplace).T @ free
        )

    @numerics
    def se_derivative(self, j: int) -> float:
        row = np.pad(self.to_user[j], (0, self.effects.theta_size))
        direction = self._marginal_covariance @ row
        direction, point = _STEP * direction / np.sqrt(row @ direction), self.maximum.point
        above, below = (
            self.ml_method.at(self.model, point.x + side * direction, point) for side in (1, -1)
        )
        bend = above.gradient + below.gradient - 2 * point.gradient
        return float(bend @ direction / _STEP**3 / 2)
