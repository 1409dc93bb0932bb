"""Limits of predictions: averaged over poorly fixed variances, or by the coefficients' t law."""

import numpy as np

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats
from hlikmodels.inference.mixtures import Mixture


def limits_around(estimates: Floats, mixture: Mixture, alpha: float) -> Floats:
    """Return the mixture's equal-tailed limits, stretched if need be to hold the `estimates`."""
    check_level(alpha)
    with np.errstate(all="ignore"):
        lower, upper = mixture.interval(alpha).T
    return np.column_stack([np.minimum(lower, estimates), np.maximum(upper, estimates)])
