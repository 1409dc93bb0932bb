"""Mixed fits whose estimates come from another form of the model than their tests do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hlikmodels._arrays import as_dense
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import later
from hlikmodels.engine.fit import Fit, mixed_record
from hlikmodels.engine.likelihood import Refit, failed_refit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.fit import dispersion_likelihood, fit_mixed, solve_mixed
from hlikmodels.engine.mixed.marginal import MarginalLikelihood, Place
from hlikmodels.engine.mixed.methods import MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solution import Likelihoods, MixedSolution
from hlikmodels.engine.problem import Regression, RegressionPoint
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.engine.start import cold_maximum
from hlikmodels.responses.base import Response


@dataclass(eq=False, repr=False, kw_only=True)
class RecastLikelihood(MarginalLikelihood):
    """Tests and profiles are those of maximum likelihood for the model as it was `given`."""

    given: Spec

    @cached_property
    def ml_fit(self) -> Fit:
        return fit_mixed(self.given.but(options=Options("ML")))

    @cached_property
    def maximum(self) -> tuple[Floats, float]:
        return self.ml_fit.likelihood.maximum

    def maximise(self, L: Floats, values: Floats, near: Refit[Place] | None = None) -> Refit[Place]:
        if self._is_hopeless:
            return failed_refit(len(L))
        return self.ml_fit.likelihood.maximise(L, values, near)

    def maximise_each(self, L: Floats, values: Floats) -> Iterator[Refit[Place] | None]:
        return self.ml_fit.likelihood.maximise_each(L, values)


def _record(spec: Spec, found: MixedSolution, exact: Callable[[], Likelihoods] | None) -> Fit:
    likelihood = RecastLikelihood(found, given=spec)
    return mixed_record(
        found,
        exact,
        spec=spec,
        likelihood=likelihood,
        dispersion_likelihood=dispersion_likelihood(found),
        ml_fit=later(likelihood, "ml_fit"),
    )


@numerics
def fit_recentred(spec: Spec) -> Fit | None:
    """Fit by h-likelihood so that the unit of time does not matter; None if it never does.

    These methods estimate a hazard's shape with the coefficients held fixed. That needs the two to
    be orthogonal, so time is measured in the unit that makes the intercept orthogonal to the
    shape. The coefficients are then given in the user's unit.
    """
    regression, X, options = spec.regression, spec.regression.X, spec.options
    response, laws = regression.response, spec.effects.laws if spec.effects else []
    exact = [law.name for law in laws] == ["gamma"] and response.event_counts is not None
    method = str(options.method or ("ML" if exact else "HL(1,1)")).upper()
    by_ml = options.quadrature is not None or method in ("ML", "EP")
    if by_ml or response.orthogonal_dispersion or not (X.size and regression.ancillary_size):
        return None

    def recentre(point: RegressionPoint) -> Response | None:
        return response.recentred(point.derivatives, regression.scales(point.x[regression.p :]))

    start = regression.at(regression.start())
    if not (moved := recentre(start)) or _drift(regression, moved, start.x[regression.p :]) is None:
        return None
    moved = recentre(cold_maximum(regression)[2].solution.point) or moved
    found = solve_mixed(spec.but(regression=regression.with_response(moved)))
    return _record(spec, replace(found, drift=_drift(regression, moved, found.ancillary)), None)


def _drift(regression: Regression, moved: Response, ancillary: Floats) -> Floats | None:
    """Return `Working.drift`; None if the coefficients cannot make up for the new origin."""
    X, (gain, slopes) = regression.X, moved.drift(regression.scales(ancillary))
    pairs = zip(regression.parts[1:], slopes, strict=True)
    columns = [gain[:, None], *(-as_dense(each.spread(by)) for (each, _), by in pairs)]
    if all(len(each) == 1 for each in columns) and (X[:, 0] == 1).all():
        return np.eye(X.shape[1], 1) * np.hstack(columns)
    wanted = np.hstack([np.broadcast_to(each, (len(X), each.shape[1])) for each in columns])
    sizes = np.linalg.norm(X, axis=0) + 1e-300
    found = np.linalg.lstsq(X / sizes, wanted)[0] / sizes[:, None]
    return found if np.allclose(X @ found, wanted) else None


def fit_extended(spec: Spec) -> Fit:
    """Fit by Lee and Nelder's extended quasi-likelihood. Likelihoods are still the exact ones."""
    found, given = solve_mixed(as_extended(spec)), spec.regression.response
    if given.is_dispersed:
        found = replace(found, further_covariance=partial(_deviance_covariance, found))
    return _record(spec, found, partial(exact_likelihoods, found, given))


def as_extended(spec: Spec) -> Spec:
    """Estimate any dispersion from the deviance, and use expected information.

    That is infinite on the edge of a link's range, so effects that come near it get the observed.
    """
    regression, response = spec.regression, spec.regression.response
    observed, expected = (
        spec.but(regression=regression.with_response(response.quasi(scoring) or response))
        for scoring in (False, True)
    )
    if response.edges is None or spec.effects is None:
        return expected
    found, (lower, upper) = solve_mixed(observed), response.edges
    plain = found.regression.predictor(found.fixed_maximum.solution.x)
    etas = np.array([found.laplace.mode.eta, plain])
    room = np.minimum(etas - lower, upper - etas).min()
    return observed if room < 3 * response.overshoot else expected


def with_regression(model: MixedModel, regression: Regression) -> MixedModel:
    """Give the model another regression of the same shape."""
    solver = choose_solver(regression.response, model.effects)
    return replace(model, regression=regression, solver=solver)


def with_response(model: MixedModel, response: Response) -> MixedModel:
    return with_regression(model, model.regression.with_response(response))


@numerics
def exact_likelihoods(found: MixedSolution, given: Response) -> Likelihoods:
    """Evaluate the likelihoods of the `given` response at estimates that EQL found."""
    for direction in found.fixed_maximum.directions:
        given = given.limit(found.regression.mean_design @ direction)
    model = with_response(found.model, given)
    point = MixedPoint(found.ml_method, model, found.x, found.solution.point.v)
    if not np.isfinite(point.value):
        return Likelihoods(*[np.nan] * 5)
    return found.likelihoods_at(point.laplace, point.value)


@numerics
def _deviance_covariance(found: MixedSolution) -> Floats:
    """Return that of a gamma regression of the deviances, with shapes of (1 − leverage) / 2."""
    dispersion = found.regression.predictors["dispersion"]
    used = found.laplace.derivatives.weights > 0
    shapes = used * (1 - found.laplace.leverages().clip(0, 1)) / 2
    prior = found.regression.prior_precision(slice(found.regression.p, None))
    return covariance_within(dispersion.gram(shapes, dispersion) + prior, None)
