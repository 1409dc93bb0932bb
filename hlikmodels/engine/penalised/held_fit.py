# mypy: disable-error-code="override,assignment,misc"
"""Penalised estimates in the form of an ordinary fit, so that a model's results can predict."""

from dataclasses import replace

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.fit import Refit
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import PenalisedEstimate, Standardised, is_dispersed
from hlikmodels.engine.penalised.shrinkage import deviance
from hlikmodels.engine.regression_fit import RegressionFit


class HeldFit(RegressionFit):
    """A fit with no free coefficient: the penalised ones are in its offset, with no variance."""

    def __init__(
        self, problem: Standardised, estimate: PenalisedEstimate, ancillary_size: int
    ) -> None:
        whole, ancillary = problem.regression, estimate.rest[:ancillary_size]
        no_columns = np.empty((len(whole.X), 0))
        regression = replace(whole, X=no_columns, offset=whole.predictor(estimate.beta))
        self.point, self.x = regression.at(ancillary), ancillary
        self.loglike, self.convergence = estimate.loglike, estimate.convergence
        response = whole.response
        if is_dispersed(response) and response.G is None and not len(estimate.rest):
            self.loglike = response.profiled_loglike(deviance(self.point.derivatives) + 1e-300)
        maximum = Solution(
            self.point, ancillary, self.loglike, np.eye(ancillary_size), self.convergence
        )
        coordinates = Coordinates(np.empty((whole.p, 0)), np.zeros(whole.p, bool))
        # By name, because the constructor of a mixed fit would estimate everything again.
        RegressionFit.__init__(
            self, regression, coordinates, Maximum(maximum, None, np.empty((0, 0)))
        )
        self.coefficients = problem.coefficients(estimate.beta)
        self.covariance = np.broadcast_to(0.0, (whole.p, whole.p))
        self.working_covariance = np.zeros((ancillary_size, ancillary_size))
        self.parameter_count = round(estimate.df) + len(estimate.rest)

    @property
    def ancillary(self) -> Floats:
        """The response's ancillary parameters."""
        return self.x

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        raise ValueError("A penalised fit has no tests.")

    def se_derivative(self, j: int) -> float:
        return 0.0


class HeldMixedFit(HeldFit, MixedFit):
    """The same, with the variances and the predicted effects that go with the coefficients."""

    loglike = np.nan  # an attribute again, where MixedFit computes it

    def __init__(self, shrinker: MixedShrinker, estimate: PenalisedEstimate) -> None:
        super().__init__(shrinker.problem, estimate, shrinker.model.ancillary_size)
        self.model = model = replace(shrinker.model, regression=self.regression)
        self.effects, self.ranges = model.effects, model.ranges
        self.method, self.ml_method = shrinker.method, shrinker.ml_method
        # A mode is only as precise as the distance from its start warrants.
        rough = self.method.at(model, estimate.rest, None)
        point = self.method.at(model, estimate.rest, rough)
        self.solution = Solution(point, point.x, point.value, point.information, self.convergence)
        self.laplace = point.laplace
