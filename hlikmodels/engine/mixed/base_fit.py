# mypy: disable-error-code="override,assignment,misc"
"""Estimating a regression with random effects."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, lazy
from hlikmodels.engine.fixed_maximum import Maximum, find_maximum, prepare
from hlikmodels.engine.linalg import ascent_root, covariance_within
from hlikmodels.engine.mixed import errors, methods
from hlikmodels.engine.mixed.chart import Chart
from hlikmodels.engine.mixed.correction import approximation_error
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.likelihoods import Likelihoods
from hlikmodels.engine.mixed.methods import Method
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solving import choose_methods, solve_method
from hlikmodels.engine.mixed.starts import refuse_absorbed, starting_ranges
from hlikmodels.engine.mixed.structured_start import highest_peak, structured_start
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.latent.base import Components
from hlikmodels.latent.normal import Normal

_NEGLIGIBLE_ERROR = 0.1  # of a log-likelihood; no choice between models turns on less


class MixedEstimates(RegressionFit):
    """Estimates by one of the h-likelihood methods.

    Parameters
    ----------
    regression : Regression
    effects : Effects
    method : str, optional
        By default ML where the marginal has a closed form, else HL(1,1).
    quadrature : int or "auto", optional
        Nodes for ML. "auto" takes as many as it needs; where the model allows none, it is the
        `most_exact` approximation that it does allow.
    """

    before_limit: Any = None  # if this is a limiting model, the fit in which ρ was free

    @numerics
    def __init__(
        self,
        regression: Regression,
        effects: Effects,
        method: str | None = None,
        quadrature: int | str | None = None,
    ) -> None:
        point, metric, coordinates = prepare(regression)
        super().__init__(point.regression, coordinates, find_maximum(point, None, metric))
        del point
        plain = self.fixed_maximum.solution
        self.effects = effects
        # The limit under separation may have lost the rows that show the effects' scale.
        whole = self.regression.at(self.regression.start()) if self.directions else plain.point
        refuse_absorbed(whole, effects)
        self.ranges = starting_ranges(whole, effects)
        if self.directions:  # and it may say nothing at all about their variances
            self.ranges = tuple(replace(r, damping=1e-3 / r.start[0] ** 2) for r in self.ranges)
        self.model = model = self._mixed_model(self.fixed_maximum)
        start = near = np.concatenate([plain.x, *(limits.start for limits in self.ranges)])
        self.free = self._with_theta(self.fixed_maximum.free)
        if self.directions and abs(plain.value) < 1e-9:  # a perfect fit needs no random effects
            start = near = model.domain.project(np.pad(plain.x, (0, effects.theta_size)))
            self.free = np.empty((len(start), 0))
        if method is None and quadrature is None and len(model.domain.touched(start)):
            quadrature = "auto"  # β cannot be integrated out around a maximum on an edge
        self.method, self.ml_method = choose_methods(model, method, quadrature)
        if any(law.is_structured for law in effects.laws):
            model, near = structured_start(model, start, self.free, self.method)
            self.model, self.ranges = model, model.ranges
        chosen = self.method
        self.method, found = solve_method(model, chosen, near, self.free, quadrature)
        if not np.isfinite(found.value):  # h may be concave only for smaller variances
            near = model.domain.project(np.append(plain.x, start[len(plain.x) :] / 30))
            self.method, found = solve_method(model, chosen, near, self.free, quadrature)
        self.solution = highest_peak(model, self.method, found, start, self.free)
        if self.method.is_ml:
            self.ml_method = self.method
        self.convergence, self.parameter_count = self.solution.convergence, len(start)
        if not np.isfinite(self.solution.value):
            raise ValueError("The random effects have no mode, even at the starting values.")

        self.laplace: Laplace = self.solution.point.laplace
        covariance = covariance_within(self.laplace.fixed_information, model.free)
        if self._uses_marginal_hessian:
            covariance = self._marginal_covariance
        self.report(self.solution.x, covariance)

    def _mixed_model(self, fixed_maximum: Maximum, like: MixedModel | None = None) -> MixedModel:
        regression, informed = fixed_maximum.regression, fixed_maximum.informed
        if like is not None and like.regression is regression:
            solver = like.solver
        else:
            solver = choose_solver(regression.response, self.effects)
        ancillary_size = len(fixed_maximum.solution.x) - regression.p
        free = (
            None
            if informed is None
            else informed[: regression.p, : informed.shape[1] - ancillary_size]
        )
        return MixedModel(regression, self.effects, solver, self.ranges, ancillary_size, free)

    def _with_theta(self, free: Floats | None) -> Floats | None:
        return None if free is None else block_diag(free, np.eye(self.effects.theta_size))

    @property
    def ancillary(self) -> Floats:
        """The response's ancillary parameters."""
        return self.x[self.model.p : self.model.theta_start]

    @property
    def is_restricted_gaussian(self) -> bool:
        """Whether this is REML, whose `loglike` is the restricted one."""
        return methods.is_linear(self.model) and not self.method.is_ml and self.method.name != "PPL"

    @lazy
    def loglike(self) -> float:
        if self.is_restricted_gaussian:
            return self.likelihoods.restricted
        return self.solution.value if self.method is self.ml_method else self.likelihoods.marginal

    @cached_property
    def loglike_error(self) -> float:
        """What criteria add to `loglike`, so that they do not depend on its approximation.

        Laplace's ML, PPL and EQL reproduce other programs, whose criteria add nothing.
        """
        method, ml = self.method, self.ml_method
        is_corrected = method is methods.EP or (
            method.name.startswith(("HL", "EM")) and ml is methods.LAPLACE
        )
        if not is_corrected or type(self.model) is not MixedModel:
            return 0.0
        value, gradient = approximation_error(ml, self.laplace.mode)
        if method is ml:  # the exact likelihood has its maximum a little way off
            value += np.nan_to_num(gradient @ self.working_covariance @ gradient / 2)
        return float(value) if abs(value) > _NEGLIGIBLE_ERROR else 0.0

    @cached_property
    def components(self) -> list[Components]:
        """Each law's parameters, as they are reported."""
        parts = zip(self.effects.laws, self.model.thetas(self.solution.x), self.ranges, strict=True)
        return [law.components(theta, limits) for law, theta, limits in parts]

    @lazy
    def interior(self) -> Bools:
        """Which of the parameters after β are not on a boundary."""
        ancillary = (
            self.solution.x[self.model.p : self.model.theta_start] > self.model.ancillary_floor + 1
        )
        return np.concatenate([ancillary, *(~part.boundary for part in self.components)])

    @property
    def _uses_marginal_hessian(self) -> bool:
        """Whether the errors of β allow for the estimation of the other parameters."""
        orthogonal = self.model.regression.response.orthogonal_dispersion
        return (self.method.is_ml or not orthogonal) and not methods.is_linear(self.model)

    @cached_property
    def _marginal_covariance(self) -> Floats:
        p, method, known = self.model.p, self.method, None
        root = ascent_root(self.solution.metric[:p, :p], self.model.free)
        if not method.is_ml:
            method, known = methods.hierarchical(1, 1, linear=False), self.laplace.fixed_information
        elif method.information is not None and self.laplace.selection is None:
            known = method.information(self.laplace)
        chart = self.chart(block_diag(root, self.dispersion_steps[p:]))
        known = None if known is None else root.T @ known @ root
        covariance = errors.covariance_along(method, self.solution, chart, known)
        if self.model.domain.edges and np.isnan(covariance).any():  # kinks spoilt the differences
            covariance = self.covariance_along(method, self.dispersion_steps)
            covariance[:p, :p] = covariance_within(self.laplace.fixed_information, self.model.free)
        return covariance

    def chart(self, straight: Floats) -> Chart:
        """Return coordinates along these columns, then along the singular covariance matrices."""
        domain, p = self.model.domain, self.model.p
        singular = [cone for cone in domain.cones if not self.interior[cone.positions[0, 0] - p]]
        return Chart(self.solution.x, domain, self.solution.metric, straight, singular)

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
        return errors.covariance_along(method, self.solution, self.chart(directions))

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
        ancillary = self.model.ancillary_size
        found = []
        for term, (part, law) in enumerate(zip(self.components, self.effects.laws, strict=True)):
            if self.method is methods.EQL and type(law) is Normal and law.width == 1:
                variances = 2 * part.estimates**2 / errors.squared_resolution(self.laplace, term)
            else:
                span = self.effects.theta_spans[term]
                covariance = self.dispersion_covariance[ancillary:, ancillary:][span, span]
                variances = (part.jacobian @ covariance @ part.jacobian.T).diagonal()
            found.append(np.where(part.boundary, np.nan, np.sqrt(variances)))
        return found

    @property
    def _user_loadings(self) -> list[Floats]:
        """What takes each term's u to the user's effects; exactly 0 for a variance of 0."""
        parts = zip(
            self.effects.laws, self.laplace.mode.scaled_Z.loadings, self.components, strict=True
        )
        return [
            law.basis @ loading * (part.estimates[: law.width].any() or law.flat > 0)
            for law, loading, part in parts
        ]

    @cached_property
    def effect_estimates(self) -> list[Floats]:
        """Each term's predicted effects."""
        parts = zip(self._user_loadings, self.laplace.mode.by_law, strict=True)
        return [loading @ u for loading, (*_, u) in parts]

    @cached_property
    def predicted_effects(self) -> list[tuple[Floats, Floats]]:
        """Each term's effects and their prediction errors."""
        found = errors.prediction_errors(self.laplace, self._user_loadings)
        return list(zip(self.effect_estimates, found, strict=True))

    @cached_property
    def likelihoods(self) -> Likelihoods:
        known = self.solution.value if self.method is self.ml_method else None
        return self.likelihoods_at(self.laplace, known)

    @numerics
    def likelihoods_at(self, laplace: Laplace, marginal: float | None = None) -> Likelihoods:
        """Evaluate the likelihoods at a mode; the `marginal` one may be known already."""
        marginal = self.ml_method.evaluate(laplace)[0] if marginal is None else marginal
        units = np.linalg.slogdet(self.to_user[~self.aliased])[1]
        return Likelihoods.at(laplace, self.components, marginal, units)
