"""Special functions that scipy lacks."""

import numpy as np
from scipy.special import digamma, gammaln, zeta

from hlikmodels._typing import Floats

LOG_2PI = float(np.log(2 * np.pi))


def stirling(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the error of Stirling's formula for log Γ(x), and its first two derivatives.

    Unlike differences of log Γ, it keeps its precision for a huge x.
    """
    r, s = 1 / np.maximum(x, 50), np.minimum(x, 50)
    direct = (
        gammaln(s) - (s - 0.5) * np.log(s) + s - LOG_2PI / 2,
        digamma(s) - np.log(s) + 0.5 / s,
        zeta(2, s) - 1 / s - 0.5 / s**2,
    )
    series = (
        r / 12 - r**3 / 360 + r**5 / 1260,
        r**4 / 120 - r**2 / 12 - r**6 / 252,
        r**3 / 6 - r**5 / 30 + r**7 / 42,
    )
    error, slope, bend = np.where(x < 50, direct, series)
    return error, slope, bend


def stirling_third(x: Floats) -> Floats:
    """Return that error's third derivative."""
    r, s = 1 / np.maximum(x, 50), np.minimum(x, 50)
    return np.where(x < 50, 1 / s**2 + 1 / s**3 - 2 * zeta(3, s), r**6 / 6 - r**4 / 2 - r**8 / 6)
