"""The limits of one subject's own time, when the whole curve has an error."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtri, softmax

from hlikmodels._typing import Floats
from hlikmodels.responses.censored_rows import CensoredRows
from hlikmodels.responses.tails import ErrorLaw

_SPREADS = np.sinh(np.linspace(0, 3, 121))
_NODES = np.linspace(-7, 7, 141)
_ROUNDS, _HALVINGS = 5, 32


@np.errstate(all="ignore")
def predictive_time(
    response: CensoredRows,
    values: list[Floats],
    errors_at: Callable[[Floats], Floats],
    alpha: float,
    side: int,
) -> Floats:
    """Return the lower (0) or the upper limit (1) for rows whose predictors have these `values`.

    `errors_at` takes a log time for each row, and gives the standardised error there with its
    limits at the level `alpha`. The time by which a share has failed depends on that error's
    spread, and the spread on the time, so each is found from the other in turn.
    """
    level = 1 - alpha / 2 if side else alpha / 2
    quantiles = _blurred_quantiles(response.law, level)
    y = response.outcome_at(quantiles[:1], values)
    for _ in range(_ROUNDS):
        known = np.isfinite(y)
        centre, *ends = errors_at(at := np.where(known, y, 0).clip(-700, 700))
        spreads = np.abs((ends[1 - side] - centre) / ndtri(alpha / 2))
        wanted = np.interp(spreads, _SPREADS, quantiles, right=np.inf if side else -np.inf)
        moved = response.outcome_at(response.error_at(at, values).value + wanted - centre, values)
        y = np.where(known, moved, y)
    return np.exp(y)


@lru_cache(16)
def _blurred_quantiles(law: ErrorLaw, level: float) -> Floats:
    """Return the quantile of an error plus a normal one, for each of the `_SPREADS` of that."""
    weights, noise = softmax(-(_NODES**2) / 2), _SPREADS[:, None] * _NODES
    low, high = np.outer([-1, 1], 40 + 8 * _SPREADS)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        short = -np.expm1(law.log_sf(middle[:, None] + noise)[0]) @ weights < level
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return middle
