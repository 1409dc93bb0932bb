"""Penalised estimates in the form of an ordinary fit, so that a model's results can predict.

Their solution has no free coefficient: the penalised ones are in its offset, with no variance.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.fit import Fit, mixed_record, record
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.mixed.methods import Method
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.optimise import Solution
from hlikmodels.engine.penalised.penalty import PenalisedEstimate, Standardised
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options
from hlikmodels.engine.working import FixedSolution


def held_fit(problem: Standardised, estimate: PenalisedEstimate) -> Fit:
    """Describe an `estimate` without random effects."""
    regression, coordinates, maximum = _held(problem, estimate, estimate.rest)
    found = FixedSolution(regression, coordinates, maximum, maximum.solution, Options())
    fields, response = _fields(problem, estimate), regression.response
    if response.is_dispersed and not len(estimate.rest):
        fields["loglike"] = response.profiled_loglike(found.point.derivatives.deviance + 1e-300)
    return record(found, fixed=found, **fields)


def held_mixed_fit(
    problem: Standardised,
    estimate: PenalisedEstimate,
    model: MixedModel,
    method: Method,
    ml_method: Method,
) -> Fit:
    """Add the variances and the predicted effects that go with the coefficients."""
    held = _held(problem, estimate, estimate.rest[: model.ancillary_size])
    model = replace(model, regression=held[0])
    # A mode is only as precise as the distance from its start warrants.
    point = method.at(model, estimate.rest, method.at(model, estimate.rest, None))
    solution = Solution(point, point.x, point.value, point.information, estimate.convergence)
    found = MixedSolution(*held, solution, model, method, ml_method, None, point.laplace)
    return mixed_record(found, **_fields(problem, estimate))


def _held(
    problem: Standardised, estimate: PenalisedEstimate, ancillary: Floats
) -> tuple[Regression, Coordinates, Maximum]:
    whole = problem.regression
    regression = replace(whole, X=whole.X[:, :0], offset=whole.predictor(estimate.beta))
    point, metric = regression.at(ancillary), np.eye(len(ancillary))
    solution = Solution(point, ancillary, estimate.loglike, metric, estimate.convergence)
    coordinates = Coordinates(np.empty((whole.p, 0)), np.zeros(whole.p, bool))
    return regression, coordinates, Maximum(solution, None, np.empty((0, 0)))


def _fields(problem: Standardised, estimate: PenalisedEstimate) -> dict[str, Any]:
    p = problem.regression.p
    return {
        "coefficients": problem.coefficients(estimate.beta),
        "covariance": np.broadcast_to(0.0, (p, p)),
        "loglike": estimate.loglike,
        "convergence": estimate.convergence,
        "parameter_count": round(estimate.df) + len(estimate.rest),
    }
