"""Where Wald's statistic stops growing with the effect."""

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit

# Below this slope of the standard error, z must be so large that no conclusion is at stake.
_NOTICEABLE_SLOPE = 0.1


def hauck_donner(fit: Fit, exempt: Bools, bounds: Floats | float) -> Bools:
    """Flag coefficients for which a larger effect would give a smaller Wald statistic.

    With s′ the derivative of the standard error along the coefficient's profile, that is where
    z · s′ > 1. Infinite estimates are always flagged; `exempt` ones, such as intercepts, only then.
    A sandwich's error is taken to stay in proportion to the model's. `bounds` on |s′| spare work.
    """
    flagged = fit.separation != 0
    errors = np.sqrt(fit.covariance.diagonal())
    candidates = np.flatnonzero(~flagged & ~exempt & (errors > 0))
    z = fit.coefficients[candidates] / errors[candidates]
    ratios = errors[candidates] / np.sqrt(fit.plain_covariance.diagonal()[candidates])
    bounds = np.broadcast_to(bounds, len(errors))[candidates] * ratios
    possible = (bounds > _NOTICEABLE_SLOPE) & (
        np.abs(z) > 1 / np.maximum(bounds, _NOTICEABLE_SLOPE)
    )
    for j, statistic, ratio in zip(
        candidates[possible], z[possible], ratios[possible], strict=True
    ):
        slope = fit.likelihood.se_derivative(j) * ratio
        flagged[j] = statistic * slope > 1 and abs(slope) > _NOTICEABLE_SLOPE
    return flagged
