"""The EM algorithm for variances, with β and the effects as the missing data."""

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import covariance_within, narrow
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel

_MOST_STEPS = 50
_SLOW = 1e-2  # a rise of the restricted likelihood below which EM has begun to crawl


def em_steps(model: MixedModel, method: Method, x: Floats, free: Floats | None) -> Floats:
    """Take EM steps from `x` while they make headway.

    EM never reaches a variance of 0, and crawls where the data say little about each effect. Its
    fixed point solves the method's equations, so the caller finishes by quasi-Newton steps.
    """
    point = method.at(model, x, None)
    for _ in range(_MOST_STEPS):
        if not np.isfinite(point.value):
            break
        following = method.at(model, em_update(model, point, free), point)
        if not following.value > point.value:
            break
        point, rise = following, following.value - point.value
        if rise < _SLOW:
            break
    return point.x


def em_update(model: MixedModel, point: MixedPoint, free: Floats | None) -> Floats:
    """Replace each variance by the posterior mean square of what it describes.

    By Fisher's identity that is a step along the score, scaled by the complete data's information.
    A correlation ρ, or a dispersion that varies by row, stays as it is.
    """
    x, p, response = point.x.copy(), model.p, model.regression.response
    only_beta = narrow(free, np.eye(len(x))[p:])
    x += covariance_within(point.information, only_beta) @ point.gradient
    if response.quadratic and model.ancillary_size == 1:
        x[p] += np.log1p(
            2 * point.gradient[p] / np.count_nonzero(point.laplace.derivatives.weights)
        )
    parts = zip(model.effects.laws, model.thetas(x), model.thetas(point.gradient), strict=True)
    for law, theta, score in parts:
        if law.is_unstructured:
            covariance = law.covariance(theta)
            slopes = score[law.positions] * (1 + np.eye(law.width))
            theta[law.positions] = covariance + covariance @ slopes @ covariance / law.levels
        else:
            theta[0] += 2 * theta[0] ** 2 * score[0] / (law.levels * law.width - law.nullity)
    return model.domain.project(x)
