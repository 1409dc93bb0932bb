"""The fit of a regression with random effects."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._progress import progress
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.fixed import Ascent, ascend, prepare
from hlikmodels.engine.fixed_fit import RegressionFit
from hlikmodels.engine.linalg import ascent_root, covariance_within, narrow, numerics
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.approach import approach, highest_peak
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.estimation import choose_methods, solve, solve_method
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import Hierarchy
from hlikmodels.engine.mixed.starts import refuse_absorbed, starting_ranges
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.latent.base import Components
from hlikmodels.latent.normal import Normal

_EXACT_PROBES = 1000
_REFIT_TOLERANCE = 1e-7  # a ten-thousandth of a standard error, which changes LR by 1e-7


@dataclass(frozen=True)
class Likelihoods:
    """log f(y | v̂), h, the marginal and the restricted log-likelihood, and trace(H⁻¹H*)."""

    conditional: float
    h: float
    marginal: float
    restricted: float
    effective_parameters: float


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
            edge = " This link puts some means on the edge of their range; use another."
            raise ValueError(
                "The random effects have no mode, even at the starting values."
                + edge * (regression.response.edges is not None)
            )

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

    @property
    def loglike(self) -> float:  # type: ignore[override]
        return (
            self.likelihoods.restricted
            if self.is_restricted_gaussian
            else self.likelihoods.marginal
        )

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
        return self.covariance_along(self.method, block_diag(root, self.dispersion_steps[p:]))

    @property
    def dispersion_steps(self) -> Floats:
        """A column for each interior parameter after β, of about one standard error."""
        p, metric = self.model.p, self.solution.metric
        positions = p + np.flatnonzero(self.interior)
        return np.eye(len(metric))[:, positions] / np.sqrt(
            np.abs(metric.diagonal()[positions]) + 1e-300
        )

    @numerics
    def covariance_along(self, method: Method, directions: Floats) -> Floats:
        """Invert a method's curvature along `directions`, found by differences of its gradient."""
        centre = method.at(self.model, self.solution.x, self.solution.point)
        rows = []
        for direction in progress(directions.T, "Standard errors"):
            x = centre.x + 1e-5 * direction
            step = 1e-5 if np.array_equal(self.model.domain.project(x), x) else -1e-5
            x = self.model.domain.project(centre.x + step * direction)
            rows.append((centre.gradient - method.at(self.model, x, centre).gradient) / step)
        curvature = np.reshape(rows, (-1, len(centre.x))) @ directions
        return directions @ covariance_within((curvature + curvature.T) / 2, None) @ directions.T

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
        errors = []
        for term, (part, law) in enumerate(zip(self.components, self.effects.laws, strict=True)):
            if self.method is methods.LEVERAGE and type(law) is Normal and law.width == 1:
                variances = 2 * part.estimates**2 / self._squared_resolution(term)
            else:
                span = self.effects.theta_spans[term]
                covariance = self.dispersion_covariance[own:, own:][span, span]
                variances = (part.jacobian @ covariance @ part.jacobian.T).diagonal()
            errors.append(np.where(part.boundary, np.nan, np.sqrt(variances)))
        return errors

    @numerics
    def _squared_resolution(self, term: int) -> float:
        """Return trace((I − V)²) over one term's block of the joint inverse."""
        span, laplace = self.effects.spans[term], self.laplace
        diagonal, G = laplace.restricted_inverse.entries[term], laplace.fixed_roots[0][span]
        probes = np.eye(min(len(G), _EXACT_PROBES))
        if len(G) > _EXACT_PROBES:  # what lies off the diagonal is then a tiny part of the sum
            probes = np.random.default_rng(0).choice([-0.1, 0.1], (len(G), 100))
        padded = np.zeros((self.effects.size, probes.shape[1]))
        padded[span] = probes
        products = laplace.mode.factor.solve(padded)[span] + G @ (G.T @ probes)
        return np.sum((1 - diagonal) ** 2) + np.sum((products - diagonal[:, None] * probes) ** 2)

    @cached_property
    @numerics
    def predicted_effects(self) -> list[tuple[Floats, Floats]]:
        """Each term's effects and their prediction errors, which allow for the uncertainty of β."""
        mode, found = self.laplace.mode, []
        parts = zip(
            mode.by_law,
            mode.loaded.loadings,
            self.laplace.restricted_inverse.entries,
            self.components,
            strict=True,
        )
        for (law, _, u), loading, entries, components in parts:
            loading = (
                law.basis @ loading * (components.estimates[: law.width].any() or law.flat > 0)
            )
            if law.independent_levels:
                blocks = entries.reshape(law.width, law.width, -1)
                variances = np.einsum("ia,abl,ib->il", loading, blocks, loading)
            else:
                variances = loading**2 * entries[np.equal(*law.pattern)]
            found.append((loading @ u, np.sqrt(variances)))
        return found

    @cached_property
    @numerics
    def likelihoods(self) -> Likelihoods:
        laplace, mode = self.laplace, self.laplace.mode
        marginal = (
            self.solution.value
            if self.method is self.ml_method
            else self.ml_method.equations(laplace)[0]
        )
        h = mode.local.loglike
        parts = zip(
            mode.densities, mode.loaded.loadings, self.effects.laws, self.components, strict=True
        )
        for density, loading, law, components in parts:
            if not components.boundary[: law.width].any():  # a degenerate law has no density
                h += density.logpdf.sum() - law.levels * np.linalg.slogdet(law.basis @ loading)[1]
        # The restricted likelihood integrates over the user's coefficients, not the working ones.
        units = np.linalg.slogdet(self.to_user[~self.aliased])[1]
        restricted = laplace.marginal + laplace.restriction + units
        effective = laplace.fixed_root.shape[1] + sum(
            laplace.effective_sizes(laplace.restricted_inverse.entries)
        )
        effective += sum(law.flat for law in self.effects.laws)
        return Likelihoods(mode.local.loglike, float(h), marginal, restricted, effective)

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
        return self.to_user @ top.x[
            : self.model.p
        ], top.value if top.convergence.converged else np.nan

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
            ascent = self.constrained_ascent(
                L, values, None if near is None else x[: model.theta_start]
            )
            model, free, metric = (
                self._hierarchy(ascent, model),
                self._with_theta(ascent.free),
                None,
            )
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

    @cached_property
    def _profile_directions(self) -> Floats:
        """Row j combines the columns of `Laplace.fixed_roots` to move β[j] by one error."""
        along = self.to_user @ self.laplace.fixed_root[: self.model.p]
        return along / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-300)

    def error_slope_bounds(self) -> Floats:
        return np.full(len(self.coefficients), 0 if methods.is_linear(self.model) else np.inf)

    @numerics
    def error_slope(self, j: int) -> float:
        laplace, along = self.laplace, self._profile_directions[j]
        G, F = laplace.fixed_roots
        third = laplace.local.third(self._profile_moves(F, self._profile_directions, j))
        for density, moves in zip(
            laplace.mode.densities, self.effects.split(-G @ along), strict=True
        ):
            if density.precision_slopes is not None:
                third += density.precision_slopes @ moves[0] ** 3
        return -third / 2
