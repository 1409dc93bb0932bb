"""P-values and limits from an estimate and its standard error."""

import numpy as np
from scipy.special import stdtr, stdtrit

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats


def two_sided(statistic: Floats, df: Floats | float) -> Floats:
    """Return the p-value of a t statistic; of a z statistic for infinite `df`."""
    return 2 * stdtr(df, -np.abs(statistic))


def wald_limits(estimate: Floats, se: Floats, alpha: float, df: Floats | float = np.inf) -> Floats:
    """Return lower and upper limits, shape (n, 2); unbounded where `se` is infinite."""
    check_level(alpha)
    reach = np.where(np.isinf(se), np.inf, -stdtrit(df, alpha / 2) * se)
    centre = np.where(np.isinf(se), 0, estimate)
    return np.column_stack([centre - reach, centre + reach])
