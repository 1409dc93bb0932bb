# mypy: disable-error-code="override,assignment,misc"
"""Double hierarchical generalised linear models: random effects in the dispersion too.

Two fits alternate. The model of the mean takes the dispersion's effects b as known, and a gamma
model of its deviances, corrected for leverage, then estimates b and their variances.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.likelihoods import Likelihoods
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solving import solve
from hlikmodels.engine.optimise import Convergence, Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.variants.extended_fit import (
    as_extended,
    exact_likelihoods,
    glm_response,
    leverages,
    with_response,
)
from hlikmodels.responses.families import GammaFamily
from hlikmodels.responses.glm import DispersedDerivatives, GLMResponse
from hlikmodels.responses.links import LOG

_MOST_ROUNDS = 500


@dataclass(frozen=True)
class _State:
    """The two fits, and how their alternation ended."""

    mean: Solution[MixedPoint]
    spread: Solution[MixedPoint]
    convergence: Convergence

    @property
    def value(self) -> float:
        """The mean model's likelihood given b, plus the log-density of b."""
        densities = self.spread.point.laplace.mode.densities
        return self.mean.value + sum(float(density.logpdf.sum()) for density in densities)


class DoubleFit(MixedFit):
    """A mixed fit whose log dispersion has the random terms `spread_effects`.

    Standard errors, tests and profiles allow for the estimation of those effects, but hold their
    variances fixed.

    Attributes
    ----------
    spread : MixedFit
        The model of the dispersion.
    """

    spread: MixedFit

    @numerics
    def __init__(
        self,
        regression: Regression,
        effects: Effects,
        spread_effects: Effects,
        method: str | None,
        quadrature: int | str | None,
    ) -> None:
        self._given = given = glm_response(regression)
        extended = str(method).upper() == "EQL"
        super().__init__(
            as_extended(regression, effects) if extended else regression,
            effects,
            method,
            quadrature,
        )
        if self.fixed_maximum.directions:
            raise ValueError(
                "Some coefficients are infinite (separation), so the rows concerned say nothing "
                "about random effects in the dispersion. Merge sparse categories or drop a term."
            )
        G = np.empty((1, 0)) if given.G is None else given.G
        G = np.ascontiguousarray(np.broadcast_to(G, (given.n, G.shape[1])))

        def fit_spread(laplace: Laplace) -> MixedFit:
            response = GLMResponse(**_deviance_data(laplace, self.method), extended=True)
            gamma = Regression(response, G, given.log_dispersion)
            return MixedFit(gamma, spread_effects, "HL(1,1)")

        self.spread = fit_spread(self.laplace)
        self._state = self._alternate(self.model, self.method, self.solution.x, None)
        self.solution, self.convergence = self._state.mean, self._state.convergence
        if not np.isfinite([self.solution.value, self._state.spread.value]).all():
            raise ValueError("The random effects of the dispersion have no mode for these data.")
        self.laplace = self.solution.point.laplace
        self.model, self.spread = self.laplace.model, fit_spread(self.laplace)
        self.parameter_count += spread_effects.theta_size
        self.report(self.solution.x, covariance_within(_information(self._state), None))

    def _alternate(
        self,
        model: MixedModel,
        method: Method,
        x: Floats,
        near: _State | None,
        free: Floats | None = None,
    ) -> _State:
        """Solve for the mean and the dispersion in turn. A refit, from `near`, holds b's law."""
        mean, spread = (near.mean, near.spread) if near else (self.solution, self.spread.solution)
        gamma = spread.point.laplace.model
        held = np.eye(len(spread.x))[:, : gamma.p] if near else None
        shifts, change, message = _shifts(spread), np.inf, "the dispersion's effects still moved"
        for rounds in range(1, _MOST_ROUNDS + 1):
            model = with_response(model, log_dispersion=self._given.log_dispersion + shifts)
            mean = solve(model, method, method.at(model, x, mean.point), free)
            if mean.convergence.converged:
                gamma = with_response(gamma, **_deviance_data(mean.point.laplace, method))
                point = self.spread.method.at(gamma, spread.x, spread.point)
                spread = solve(gamma, self.spread.method, point, held)
            if failed := [s.convergence for s in (mean, spread) if not s.convergence.converged]:
                message = failed[0].message
                break
            x, previous, shifts = mean.x, shifts, _shifts(spread)
            change = float(np.abs(shifts - previous).max())
            if change < 1e-5:
                return _State(mean, spread, Convergence(True, rounds, change))
        return _State(mean, spread, Convergence(False, rounds, change, message))

    @property
    def ancillary_covariance(self) -> Floats:
        """The covariance of the dispersion's coefficients."""
        return self.spread.covariance

    @property
    def _volume(self) -> float:
        """What Laplace's method adds to the h-likelihood when it integrates b out."""
        laplace = self._state.spread.point.laplace
        return laplace.marginal - laplace.height

    @cached_property
    def likelihoods(self) -> Likelihoods:
        given = exact_likelihoods(self, self._given)
        spread = self.spread.likelihoods
        integral = self._state.value - self.solution.value + self._volume
        return replace(
            given,
            h=given.h + spread.h - spread.conditional,
            marginal=given.marginal + integral,
            restricted=given.restricted + integral,
            effective_parameters=given.effective_parameters
            + spread.effective_parameters
            - len(self.ancillary),
        )

    @cached_property
    def _exact_model(self) -> MixedModel:
        return with_response(self.model, extended=self._given.extended, scoring=False)

    @cached_property
    @numerics
    def _maximum(self) -> _State:
        return self._alternate(self._exact_model, self.ml_method, self.solution.x, self._state)

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        maximum = self._maximum
        value = maximum.value + self._volume if maximum.convergence.converged else np.nan
        return self.to_user @ maximum.mean.x[: self.model.p], value

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        if not self._maximum.convergence.converged:
            return failed_refit(len(L))
        state, p = self._maximum if near is None or near.state is None else near.state, self.model.p
        rows, free = self.working_constraint(L, len(self.x))
        x = state.mean.x.copy()
        x[:p] = impose(x[:p], rows[:, :p], values, self.working_covariance)
        state = self._alternate(self._exact_model, self.ml_method, x, state, free)
        if not state.convergence.converged:
            return failed_refit(len(L))
        gradient = state.mean.point.gradient[:p]
        slope = np.linalg.lstsq(rows[:, :p].T, gradient)[0]
        score = partial(self._double_score, state.mean.point.laplace, gradient)
        return Refit(state.value + self._volume, slope, score, state)

    def _double_score(self, laplace: Laplace, gradient: Floats, shared: Floats) -> float:
        # Far from the estimate the observed loss of information can exceed all that there is, so
        # the share that is lost at the estimate stands in for it.
        kept = np.trace(np.linalg.solve(self.laplace.fixed_information, _information(self._state)))
        return self._score(laplace, gradient, shared) * len(gradient) / kept


def _deviance_data(laplace: Laplace, method: Method) -> dict[str, Any]:
    """Return a gamma response whose score in log φ is that of the mean model's likelihood."""
    response, mode = glm_response(laplace.model.regression), laplace.mode
    log_phi, used = response.log_dispersions(mode.ancillary), laplace.derivatives.weights != 0
    assert isinstance(laplace.derivatives, DispersedDerivatives)
    slopes = np.where(used, laplace.derivatives.saturated[1], 0)
    shapes = -slopes - leverages(laplace, method.name not in ("ML", "PPL")) / 2
    shapes = np.where(used, np.maximum(shapes, 1e-10), 0)
    halves = response.deviances(mode.moved(mode.step).eta, mode.ancillary) / 2
    y = np.maximum(halves / np.where(used, shapes, 1), 1e-12 * np.exp(log_phi))
    return {"family": GammaFamily(LOG, y), "weights": shapes}


def _shifts(spread: Solution[MixedPoint]) -> Floats:
    """Return what b adds to each row's log dispersion."""
    mode = spread.point.laplace.mode
    return mode.scaled_Z.predictor(mode.u + mode.step)


def _information(state: _State) -> Floats:
    """Return the information on β, less what is lost because b follows the residuals."""
    mean, mode = state.mean.point.laplace, state.spread.point.laplace.mode
    p = mean.model.p
    columns = mean.projection.roots(np.eye(len(mean.projection.information), p))[1]
    cross = mode.scaled_Z.Zt_times(mean.derivatives.gradient[:, None] * columns)
    return mean.fixed_information - cross.T @ mode.factor.solve(cross)
