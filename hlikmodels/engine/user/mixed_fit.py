"""The fit of a user's likelihood with normal random effects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.deferred import amended
from hlikmodels.engine.fit import Fit, mixed_record, parameters_of
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.likelihood import Refit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.effects import Effects, EffectTerm
from hlikmodels.engine.mixed.errors import marginal_information
from hlikmodels.engine.mixed.marginal import STEP, Attempt, MarginalLikelihood, Place
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.quadrature import adaptive, node_ladder
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.mixed.solving import choose_methods, solve, solve_method
from hlikmodels.engine.mixed.starts import starting_ranges
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.solvers.nested import NestedSolver
from hlikmodels.engine.spec import Options
from hlikmodels.engine.user import bounded
from hlikmodels.engine.user.differences import irregular
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.engine.user.grouped import GroupedResponse
from hlikmodels.engine.user.mixed_model import MarginalLaplace, UserMixedModel, group_scores
from hlikmodels.engine.user.point import score_statistic
from hlikmodels.engine.user.search import UserSearch
from hlikmodels.engine.working import Constraint
from hlikmodels.latent.normal import Normal

_AS_GOOD = 1e-5  # the gap between two rules' log-likelihoods


@numerics
def estimate_user_mixed(
    function: UserFunction,
    blocks: list[list[str]],
    codes: Ints,
    dispersion: Bools,
    options: Options,
    held: Mapping[str, float],
) -> Fit:
    """Estimate by HL(m,d) or maximum likelihood.

    The effects named in one of the `blocks` are correlated, and `codes` gives each row's group.
    HL(m,d) estimates the parameters marked as `dispersion` from the restricted likelihood. The
    variances of some effects may be `held`; each of those is a block of its own.
    """
    order, p = np.argsort(dispersion, kind="stable"), len(dispersion)
    names, given = np.array(function.names)[order], function.start[order]
    response = GroupedResponse(function, [e for b in blocks for e in b], codes, order)
    regression, effects = _stack_slots(response, blocks, held)
    _check_used(response, given, names)
    ranges, means = starting_ranges(regression.at(given), effects), np.eye(p, p - dispersion.sum())
    model = UserMixedModel(
        regression, effects, NestedSolver(effects), ranges, means, grouped=response
    )
    method, ml = choose_methods(model, options.method, options.quadrature)
    if not method.name.startswith(("ML", "HL")):
        raise ValueError(
            f"method={options.method!r} needs a linear predictor; use 'ML' or 'HL(1,1)'."
        )
    start = np.concatenate([given, *(limits.start for limits in ranges)])
    method, solution = _solve(replace(model, watchful=True), method, start, options.quadrature)
    plain = Solution(regression.at(given), given, np.nan, np.eye(p), solution.convergence)
    maximum = Maximum(plain, None, np.empty((p, 0)))  # no fit without the effects is made
    working = regression, Coordinates(np.eye(p)[:, order], np.zeros(p, bool)), maximum
    ml = method if method.is_ml else ml
    found = MixedSolution(*working, solution, model, method, ml, None, solution.point.laplace)
    likelihood = UserMixedLikelihood(found, response, start, options.quadrature in (None, "auto"))
    likelihood.check_identified(names)
    found, convergence = likelihood.with_errors(), solution.convergence
    if message := likelihood.flaw(names, found.working_covariance):
        convergence = replace(convergence, converged=False, message=message)
    parameters, back = parameters_of(found), np.argsort(order)
    boundary, bounds, strides = parameters.boundary, parameters.bounds, parameters.strides
    boundary[:p], strides[:p] = ~likelihood.inside[back], likelihood.scales[back]
    bounds[:p] = np.column_stack([function.domain.lower, function.domain.upper])
    return mixed_record(
        found,
        convergence=convergence,
        parameters=amended(parameters, boundary=boundary, bounds=bounds, strides=strides),
        loglike_error=0.0,
        likelihood=likelihood,
        user=UserSearch(function),
    )


def _stack_slots(
    response: GroupedResponse, blocks: list[list[str]], held: Mapping[str, float]
) -> tuple[Regression, Effects]:
    """Build the X and Z that copy parameters and effects into the slots of η."""
    slots = np.repeat(np.eye(response.width), response.levels, axis=0)
    codes, terms, first = np.tile(np.arange(response.levels), response.width), [], 0
    for block in blocks:
        law, values = Normal(response.levels, len(block)), slots[:, first : first + len(block)]
        variance = np.array([held[block[0]]]) if block[0] in held else None
        terms.append(EffectTerm(" ".join(block), law, codes, values, held=variance))
        first += len(block)
    return Regression(response, slots[:, first:]), Effects(terms)


def _solve(
    model: UserMixedModel, method: Method, start: Floats, quadrature: int | str | None
) -> tuple[Method, Solution[MixedPoint]]:
    """Do as `solve_method`, or raise."""
    point = methods.LAPLACE.at(model, start, None)
    if not np.isfinite(point.value):
        raise ValueError(
            "The random effects have no mode at the starting values. loglike must be smooth in "
            "them; try other starting values."
        )
    if method.name != "ML":  # the joint Hessian need not be positive definite far away
        start = solve(model, methods.LAPLACE, point, None, None, 0.1).x
    method, solution = solve_method(model, method, start, None, quadrature)
    if np.isfinite(solution.value):
        return method, solution
    if method.name == "ML":
        raise ValueError(
            "No maximum was found: the random effects lost their mode on the way. Try other "
            "starting values."
        )
    raise ValueError(
        f"method={method.name!r} needs h to be concave in the effects and the mean parameters, and "
        "it is not. Name scales and loadings in dispersion=, or use method='ML'."
    )


def _check_used(response: GroupedResponse, start: Floats, names: np.ndarray) -> None:
    """Raise if an effect or a parameter changes nothing."""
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
        raise bounded.unidentified(names[idle][:1])


class UserMixedLikelihood(MarginalLikelihood):
    """The marginal likelihood of a user's `response`, whose parameters have bounds.

    `inside` marks those that are not on one, and `covariance` inverts the information in them.
    """

    _suits_batches = False

    def __init__(
        self, fitted: MixedSolution, response: GroupedResponse, start: Floats, may_add_nodes: bool
    ) -> None:
        super().__init__(fitted, may_add_nodes)
        self.response, self.start, p = response, start, fitted.model.p
        self._slots = fitted.laplace.mode.eta.reshape(response.width, -1)
        self.scales = np.abs(fitted.solution.metric.diagonal()) ** -0.5
        held = bounded.on_bounds(fitted.x, self.scales, self.model.domain)[:p]
        self.inside = np.r_[~held, fitted.interior]
        self._axes = axes = np.diag(self.scales)[:, self.inside]
        self._information = marginal_information(self.model, *self._for_curvature, axes)
        self.covariance = axes @ covariance_within(self._information, None) @ axes.T
        self._means = np.arange(len(self.inside)) < self.model.mean_size
        free = (self._means & self.inside)[:p]
        self._joint = covariance_within(fitted.laplace.fixed_information, np.eye(p)[:, free])
        ratios = (self._joint.diagonal() / self.covariance.diagonal()[:p])[free]
        # The joint Hessian suits parameters that act like coefficients, not those like loadings.
        self._joint_is_fair = bool((np.abs(np.log(ratios)) < np.log(1.5)).all())

    @cached_property
    def _for_curvature(self) -> tuple[Method, MixedPoint]:
        """The rule of fewest nodes that is as good as the fit's own, and the maximum under it."""
        best, nodes = self._maximum.point, self.method.nodes * self.may_add_nodes
        for count in node_ladder(self.model) if nodes else ():
            if self.model.first_nodes <= count < nodes:
                point = (method := adaptive(self.model, count)).at(self.model, best.x, best)
                if abs(point.value - best.value) < _AS_GOOD:
                    return method, point
        return self.method, best

    def check_identified(self, names: np.ndarray) -> None:
        """Raise if the likelihood has a level ridge."""
        components = [
            f"{kind}({', '.join(term.name.split()[j] for j in columns)})"
            for term, part in zip(self.model.effects.terms, self.fitted.components, strict=True)
            for kind, columns in part.labels
        ]
        labels = np.r_[names, components][self.inside]
        bounded.check_identified(self._information, self._axes, labels, self._loss, 1e-7)

    def _loss(self, move: Floats, free: Floats) -> float:
        maximum, x = self._maximum, self._maximum.x + move
        if not self.model.domain.contains(x):
            return np.nan
        point = self.method.at(self.model, x, maximum.point)
        return maximum.value - solve(self.model, self.method, point, free, None, 1e-9).value

    def with_errors(self) -> MixedSolution:
        """Give the solution the covariance of all its estimates."""
        fitted, means, p = self.fitted, self._means, self.model.p
        laplace, covariance = fitted.laplace, self.covariance
        if not fitted.method.is_ml:
            axes = self._axes[:, ~means[self.inside]]
            point = methods.RESTRICTED.at(self.model, fitted.x, fitted.solution.point)
            information = marginal_information(self.model, methods.RESTRICTED, point, axes)
            covariance = axes @ covariance_within(information, None) @ axes.T
            covariance[:p, :p] += self._joint
        elif not self._joint_is_fair:
            laplace = MarginalLaplace(laplace, covariance[np.ix_(means, means)])
        return replace(fitted, laplace=laplace, known_covariance=covariance)

    def flaw(self, names: np.ndarray, reported: Floats) -> str:
        """Say why the solution, with its `reported` covariance, is no finite maximum, if so."""
        p, steps = self.model.p, self.response.moves(self._slots)[self.response.k :]
        endless = self.inside[:p] & (self.scales[:p] > 1e4 * np.abs(steps))
        if endless.any():
            return f"the estimate of {', '.join(names[endless])} was running to infinity"
        errors = np.sqrt(self.covariance.diagonal()[:p])
        if not np.isfinite(errors + reported.diagonal()[:p]).all():
            return "it stopped where the information is not positive definite"
        return ""

    def _feasible(self, x: Floats, held: Constraint) -> Floats | None:
        rows = self._padded(held.rows)
        return bounded.feasible(x, rows, held.values, self.scales, self.model.domain)

    def _forbids(self, held: Constraint) -> bool:
        x = self._feasible(self._maximum.x, held)
        effects = self.response.arguments(self._slots)[1]
        function, to_user = self.response.function, self.fitted.to_user
        return x is None or function.is_singular(to_user @ x[: self.model.p], **effects)

    def _attempts(self, held: Constraint, near: Refit[Place] | None) -> Iterator[Attempt]:
        """Move the estimates onto the hypothesis within the bounds, and then the user's start."""
        if self._forbids(held):
            return
        maximum, free = self._maximum, bounded.free_space(self._padded(held.rows), self.scales)
        ways = [
            (*self._state(near), maximum.metric),
            (maximum.x, None, None),
            (self.start, None, None),
        ]
        for x, v, metric in ways:
            if (start := self._feasible(x, held)) is not None:
                yield self._attempt(self.model, start, v, free, metric)

    def _suits_joint_score(self, rows: Floats) -> bool:
        return self._joint_is_fair and super()._suits_joint_score(rows)

    @numerics
    def _marginal_score(
        self, model: MixedModel, x: Floats, v: Floats | None, shared: Floats
    ) -> float:
        point = MixedPoint(self.method, model, x, v)
        held = bounded.pressed(x, point.gradient, self.scales, model.domain)
        rows = np.vstack([self.fitted.working_rows(shared, len(x)), held])
        free = bounded.free_space(rows, self.scales)
        return score_statistic(
            point.gradient @ free,
            self.information(point, free),
            lambda: group_scores(point.laplace, self.response).T @ free,
        )

    @numerics
    def se_derivative(self, j: int) -> float:
        gradient = partial(self._gradient_beside, *self._for_curvature)
        return self._differenced_se_derivative(j, self.covariance, gradient, STEP)
