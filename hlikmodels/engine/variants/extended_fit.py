# mypy: disable-error-code="override,assignment,misc"
"""Lee and Nelder's extended quasi-likelihood for a hierarchical generalised linear model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.likelihoods import Likelihoods
from hlikmodels.engine.mixed.methods import MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.engine.variants.recast_fit import RecastFit
from hlikmodels.responses.glm import GLMResponse


def glm_response(regression: Regression) -> GLMResponse:
    assert isinstance(regression.response, GLMResponse)
    return regression.response


def as_extended(regression: Regression, effects: Effects | None = None) -> Regression:
    """Estimate any dispersion from the deviance, and use expected information.

    That is infinite on the edge of a link's range, so `effects` that come near it get the observed.
    """
    response = glm_response(regression)
    response = replace(response, extended=response.is_dispersed)
    regression = replace(regression, response=response)
    if response.edges is not None and effects is not None:
        fit, (lower, upper) = MixedFit(regression, effects, "EQL"), response.edges
        etas = np.array(
            [fit.laplace.mode.eta, fit.regression.predictor(fit.fixed_maximum.solution.x)]
        )
        if np.minimum(etas - lower, upper - etas).min() < 3 * response.overshoot:
            return regression
    return replace(regression, response=replace(response, scoring=True))


def with_response(model: MixedModel, **changes: Any) -> MixedModel:
    """Change some fields of the model's response."""
    response = replace(glm_response(model.regression), **changes)
    regression = replace(model.regression, response=response)
    return replace(model, regression=regression, solver=choose_solver(response, model.effects))


def leverages(laplace: Laplace, restricted: bool = True) -> Floats:
    """Return each row's leverage: in the effects, and if `restricted` in β too."""
    inverse = laplace.joint_inverse if restricted else laplace.inverse
    return np.clip(laplace.derivatives.weights * inverse.by_row, 0, 1)


@numerics
def exact_likelihoods(fit: MixedFit, given: GLMResponse) -> Likelihoods:
    """Evaluate the likelihoods of the `given` response at estimates that EQL found."""
    model = with_response(fit.model, extended=given.extended, scoring=False)
    point = MixedPoint(fit.ml_method, model, fit.solution.x, fit.solution.point.v)
    if not np.isfinite(point.value):
        return Likelihoods(*[np.nan] * 5)
    return fit.likelihoods_at(point.laplace, point.value)


class ExtendedFit(RecastFit):
    """Estimates by EQL. Its likelihoods and tests are still those of the exact response."""

    @numerics
    def __init__(self, regression: Regression, effects: Effects) -> None:
        super().__init__(as_extended(regression, effects), effects, "EQL")
        self._given = regression

    @property
    @numerics
    def ancillary_covariance(self) -> Floats:
        """That of a gamma regression of the rows' deviances, with shapes of (1 − leverage) / 2."""
        response = glm_response(self.model.regression)
        assert response.G is not None
        G = np.broadcast_to(response.G, (response.n, len(self.ancillary)))
        shapes = (1 - leverages(self.laplace)) / 2 * (self.laplace.derivatives.weights > 0)
        return covariance_within((G.T * shapes) @ G, None)

    @cached_property
    def likelihoods(self) -> Likelihoods:
        return exact_likelihoods(self, glm_response(self._given))
