"""Profile likelihoods and the intervals that they give."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit, Refit

_MOST_STEPS = 80
_BATCH_ROUNDS = 4
_NEAR = 1e-4  # standard errors from an end, from which one more Newton step is exact enough
_MOST_FAILURES = 6  # each costs as much as many refits that converge


class Profile:
    """The likelihood maximised over everything but coefficient `j`."""

    def __init__(self, fit: Fit, j: int) -> None:
        self.fit, self.L = fit, np.eye(1, len(fit.coefficients), j)
        coefficients, self.top = fit.summit
        self.separation = fit.separation[j]
        self.estimate = float(coefficients[j])
        self.scale, self.bounds = fit.stride(j), fit.bounds(j)
        self._last: Refit | None = None

    def fall(self, value: float) -> tuple[float, float]:
        """Return the LR statistic of ``β[j] = value``, and its derivative."""
        self._last = self.fit.refit(self.L, np.array([value]), self._last)
        return 2 * (self.top - self._last.loglike), -2 * float(self._last.slope[0])

    def curve(self, values: Floats) -> Floats:
        """Return the LR statistic at each of `values`."""
        return np.array([self.fall(value)[0] for value in values])

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the values that the LR test does not reject at level `alpha`."""
        return self._end(-1, alpha), self._end(1, alpha)

    def _end(self, side: int, alpha: float) -> float:
        z, bound = -ndtri(alpha / 2), self.bounds[side > 0]
        if np.isnan(self.separation) or self.separation == side:
            return bound
        self._last = None
        if np.isfinite(bound) and self.fall(bound)[0] < z * z:
            return bound
        self._last = None
        if self.separation:
            return crossing(self.fall, -side * np.inf, 0.0, side * self.scale, z)
        step = side * z * self.scale
        return crossing(self.fall, self.estimate, self.estimate + step, step, z)


def quick_intervals(fit: Fit, columns: Ints, alpha: float) -> Floats:
    """Find the `columns`' intervals by refits in batches; NaN for an end that needs `Profile`."""
    z, (estimates, top) = -ndtri(alpha / 2), fit.summit
    columns, sides = columns.repeat(2), np.tile([-1, 1], len(columns))
    values = estimates[columns] + sides * z * np.sqrt(fit.covariance.diagonal()[columns])
    ends, waiting = np.full(len(values), np.nan), np.flatnonzero(fit.separation[columns] == 0)
    for _ in range(_BATCH_ROUNDS):
        L = 1.0 * (columns[waiting, None] == np.arange(len(estimates)))
        refits, again = fit.refit_each(L, values[waiting]), []
        for k, refit in zip(progress(waiting.tolist(), "Profiling"), refits, strict=True):
            if refit is not None and sides[k] * refit.slope[0] < 0 < top - refit.loglike:
                root = np.sqrt(2 * (top - refit.loglike))
                values[k] -= root * (z - root) / refit.slope[0]
                if abs(root - z) < _NEAR:
                    ends[k] = values[k]
                else:
                    again.append(k)
        waiting = np.array(again, np.intp)
    return ends.reshape(-1, 2)


def crossing(
    fall: Callable[[float], tuple[float, float]], inside: float, value: float, step: float, z: float
) -> float:
    """Find where an LR statistic reaches z², starting at `value`; NaN if refits fail.

    The statistic is below z² at `inside` and rises from there in the direction of `step`. Newton's
    method works on its square root, which is nearly straight.
    """
    side, reach = np.sign(step), abs(step)
    outside = proved = side * np.inf
    failures = 0
    for _ in range(_MOST_STEPS):
        statistic, slope = fall(value)
        failures += np.isnan(statistic)
        if failures > _MOST_FAILURES and np.isinf(proved):
            return np.nan
        root = np.sqrt(max(statistic, 0))
        if root < z:
            inside = value
        else:  # a refit that fails is taken to be too far out
            outside, proved = value, proved if np.isnan(statistic) else value
        move = 2 * root * (z - root) / slope if side * slope > 0 and root > 0 else np.nan
        if abs(root - z) < _NEAR and np.isfinite(move):
            return float(value + move)
        reach *= 2
        value += np.clip(move, -reach, reach)
        if not side * inside < side * value < side * outside:
            if np.isfinite(inside) and np.isfinite(outside):
                value = (inside + outside) / 2
                if abs(outside - inside) < 1e-9 * abs(step):
                    near = abs(proved - value) < 1e-3 * (abs(value) + abs(step))
                    return float(value) if near else np.nan
            else:
                value = inside + side * reach if np.isfinite(inside) else outside - side * reach
    return float(outside) if np.isinf(outside) else np.nan
