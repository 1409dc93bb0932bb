"""Profile likelihoods and the intervals that they give."""

from functools import partial

import numpy as np

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit, Refit
from hlikmodels.inference.crossing import NEAR, Statistic, crossing, first_crossing
from hlikmodels.inference.hypotheses import Reference

_BATCH_ROUNDS = 4
_BISECTIONS = 24


class Profile:
    """The likelihood maximised over everything but coefficient `j`.

    Attributes
    ----------
    has_slope : bool
        Whether this is a likelihood, so that `lr_statistic` has a derivative and not only its sign.
    """

    has_slope = True

    def __init__(self, fit: Fit, j: int, reference: Reference | None = None) -> None:
        self.reference = reference or Reference(1, fit.residual_df)
        self.fit, self.L = fit, np.eye(1, len(fit.coefficients), j)
        coefficients, self.max_loglike = fit.at_maximum
        self.separation = fit.separation[j]
        self.estimate = float(coefficients[j])
        self.scale, self.bounds = fit.stride(j), fit.bounds(j)
        self._last: Refit | None = None

    def critical(self, alpha: float) -> float:
        """Return the statistic whose p-value is `alpha`."""
        return self.reference.lr_critical(alpha)

    def pvalue(self, statistic: float) -> float:
        """Return the p-value of a statistic from `lr_statistic`."""
        return self.reference.lr_tail(statistic)

    def lr_statistic(self, value: float) -> Statistic:
        """Return the LR statistic of ``β[j] = value``, and its derivative."""
        self._last = self.fit.refit(self.L, np.array([value]), self._last)
        slope = -2 * float(self._last.slope[0])
        return Statistic(2 * (self.max_loglike - self._last.loglike), slope, slope == 0)

    def curve(self, values: Floats) -> Floats:
        """Return the LR statistic at each of `values`."""
        return np.array([self.lr_statistic(value).value for value in values])

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the values that the test does not reject at level `alpha`."""
        return self._end(-1, alpha), self._end(1, alpha)

    def _end(self, side: int, alpha: float) -> float:
        z, bound = np.sqrt(self.critical(alpha)), self.bounds[side > 0]
        if np.isnan(self.separation) or self.separation == side or np.isinf(z):
            return bound
        self._last = None
        if np.isfinite(bound) and self.lr_statistic(bound).value < z * z:
            return bound
        self._last = None
        if self.separation:
            search = crossing if self.has_slope else first_crossing
            return search(self.lr_statistic, -side * np.inf, 0.0, side * self.scale, z)
        step = side * z * self.scale
        if not self.has_slope:
            return first_crossing(self.lr_statistic, self.estimate, self.estimate + step, step, z)
        end_before = partial(self._end_before, step, z)
        return crossing(self.lr_statistic, self.estimate, self.estimate + step, step, z, end_before)

    def _end_before(self, step: float, z: float, impossible: float) -> float | None:
        """Find the last value that a link's range allows; often the interval ends only there."""
        if not self.fit.forbids(self.L, np.array([impossible])):
            return None
        possible = self.estimate
        for _ in range(_BISECTIONS):
            middle = (possible + impossible) / 2
            forbidden = self.fit.forbids(self.L, np.array([middle]))
            possible, impossible = (possible, middle) if forbidden else (middle, impossible)
        if abs(possible - self.estimate) < NEAR * abs(step):
            return possible
        self._last, probe = None, possible + 0.01 * (self.estimate - possible)
        statistic, slope, _ = self.lr_statistic(probe)
        if statistic + 5 * slope * (possible - probe) < z * z:
            return possible
        return crossing(self.lr_statistic, self.estimate, probe, step, z)


def quick_intervals(fit: Fit, columns: Ints, critical: Floats) -> Floats:
    """Find where the `columns`' LR is `critical`, in batches; NaN for an end that needs more."""
    z, (estimates, max_loglike) = np.sqrt(critical).repeat(2), fit.at_maximum
    columns, sides = columns.repeat(2), np.tile([-1, 1], len(columns))
    values = estimates[columns] + sides * z * np.sqrt(fit.covariance.diagonal()[columns])
    ends = np.full(len(values), np.nan)
    waiting = np.flatnonzero((fit.separation[columns] == 0) & np.isfinite(values))
    for _ in range(_BATCH_ROUNDS):
        L = 1.0 * (columns[waiting, None] == np.arange(len(estimates)))
        refits, again = fit.refit_each(L, values[waiting]), []
        for k, refit in zip(progress(waiting.tolist(), "Profiling"), refits, strict=True):
            if refit is not None and sides[k] * refit.slope[0] < 0 < max_loglike - refit.loglike:
                root = np.sqrt(2 * (max_loglike - refit.loglike))
                values[k] -= root * (z[k] - root) / refit.slope[0]
                if abs(root - z[k]) < NEAR:
                    ends[k] = values[k]
                else:
                    again.append(k)
        waiting = np.array(again, np.intp)
    return ends.reshape(-1, 2)
