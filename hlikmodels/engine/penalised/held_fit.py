"""Penalised estimates in the form of an ordinary fit, so that a model's results can predict."""

from dataclasses import replace

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Refit
from hlikmodels.engine.fixed import Ascent
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import Estimate, Standardised, is_dispersed
from hlikmodels.engine.penalised.shrinkage import deviance
from hlikmodels.engine.regression_fit import RegressionFit


class HeldFit(RegressionFit):
    """A fit with no free coefficient: the penalised ones are in its offset, with no variance."""

    def __init__(self, problem: Standardised, estimate: Estimate, own_size: int) -> None:
        whole, own = problem.regression, estimate.rest[:own_size]
        self.regression = replace(
            whole, X=np.empty((len(whole.X), 0)), offset=whole.predictor(estimate.beta)
        )
        self.point, self.x = self.regression.at(own), own
        self.loglike, self.convergence = estimate.loglike, estimate.convergence
        response = whole.response
        if is_dispersed(response) and response.G is None and not len(estimate.rest):
            self.loglike = response.profiled_loglike(deviance(self.point.local) + 1e-300)
        self.working_covariance = np.zeros((own_size, own_size))
        top = Solution(self.point, own, self.loglike, np.eye(own_size), self.convergence)
        self.ascent = Ascent(top, None, np.empty((0, 0)))
        self.coefficients = problem.coefficients(estimate.beta)
        self.to_user = self.flat = np.empty((whole.p, 0))
        self.aliased, self.separation = np.zeros(whole.p, bool), np.zeros(whole.p)
        self.parameter_count = round(estimate.df) + len(estimate.rest)

    @property
    def own(self) -> Floats:
        """The response's own parameters."""
        return self.x

    @property
    def covariance(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(0.0, (len(self.coefficients),) * 2)

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        raise ValueError("A penalised fit has no tests.")

    def error_slope(self, j: int) -> float:
        return 0.0


class HeldMixedFit(HeldFit, MixedFit):
    """The same, with the variances and the predicted effects that go with the coefficients."""

    def __init__(self, shrinker: MixedShrinker, estimate: Estimate) -> None:
        super().__init__(shrinker.problem, estimate, shrinker.model.own_size)
        self.solution = shrinker.settle(estimate)
        self.laplace = self.solution.point.laplace
        self.model = self.laplace.model
        self.effects, self.ranges = self.model.effects, self.model.ranges
        self.method, self.ml_method = shrinker.method, shrinker.ml_method

    loglike = np.nan  # an attribute again, where MixedFit computes it
