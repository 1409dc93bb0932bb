"""Profile likelihoods and the intervals that they give."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit, Refit
from hlikmodels.inference.hypotheses import Reference

_MOST_STEPS = 40
_BATCH_ROUNDS = 4
_NEAR = 1e-3  # standard errors from an end, from which one more Newton step is exact enough
_SMOOTH_STEPS = 8
_ENDLESS = 1e6  # first steps, beyond which an interval counts as open
_OUT_OF_REACH = np.log(100)  # an end so many times further than a far probe counts as infinite
_BISECTIONS = 24
_FAR_OUT = 10  # first steps, beyond which refits that fail leave the interval open
_MOST_FAILURES = 2  # each costs as much as many refits that converge
_MOST_PROBES = 12  # each half as far again, to a hundred times the reach of Wald's interval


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

    def lr_statistic(self, value: float) -> tuple[float, float]:
        """Return the LR statistic of ``β[j] = value``, and its derivative."""
        self._last = self.fit.refit(self.L, np.array([value]), self._last)
        return 2 * (self.max_loglike - self._last.loglike), -2 * float(self._last.slope[0])

    def curve(self, values: Floats) -> Floats:
        """Return the LR statistic at each of `values`."""
        return np.array([self.lr_statistic(value)[0] for value in values])

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the values that the test does not reject at level `alpha`."""
        return self._end(-1, alpha), self._end(1, alpha)

    def _end(self, side: int, alpha: float) -> float:
        z, bound = np.sqrt(self.critical(alpha)), self.bounds[side > 0]
        if np.isnan(self.separation) or self.separation == side or np.isinf(z):
            return bound
        self._last = None
        if np.isfinite(bound) and self.lr_statistic(bound)[0] < z * z:
            return bound
        self._last = None
        if self.separation:
            search = crossing if self.has_slope else first_crossing
            return search(self.lr_statistic, -side * np.inf, 0.0, side * self.scale, z)
        step = side * z * self.scale
        if not self.has_slope:
            return first_crossing(self.lr_statistic, self.estimate, self.estimate + step, step, z)
        try:
            return crossing(
                self._lr_statistic_if_possible, self.estimate, self.estimate + step, step, z
            )
        except _Impossible as beyond:
            return self._end_before(beyond.args[0], step, z)

    def _lr_statistic_if_possible(self, value: float) -> tuple[float, float]:
        if self.fit.forbids(self.L, np.array([value])):
            raise _Impossible(value)
        return self.lr_statistic(value)

    def _end_before(self, impossible: float, step: float, z: float) -> float:
        """Find the last value that a link's range allows; often the interval ends only there."""
        possible = self.estimate
        for _ in range(_BISECTIONS):
            middle = (possible + impossible) / 2
            forbidden = self.fit.forbids(self.L, np.array([middle]))
            possible, impossible = (possible, middle) if forbidden else (middle, impossible)
        if abs(possible - self.estimate) < _NEAR * abs(step):
            return possible
        self._last, probe = None, possible + 0.01 * (self.estimate - possible)
        statistic, slope = self.lr_statistic(probe)
        if statistic + 5 * slope * (possible - probe) < z * z:
            return possible
        return crossing(self.lr_statistic, self.estimate, probe, step, z)


class _Impossible(Exception):
    """A value of the coefficient under which the data could not have arisen."""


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
                if abs(root - z[k]) < _NEAR:
                    ends[k] = values[k]
                else:
                    again.append(k)
        waiting = np.array(again, np.intp)
    return ends.reshape(-1, 2)


def crossing(
    lr_statistic: Callable[[float], tuple[float, float]],
    inside: float,
    value: float,
    step: float,
    z: float,
) -> float:
    """Find where an LR statistic reaches z², starting at `value`; NaN if refits fail.

    The statistic is below z² at `inside` and rises from there in the direction of `step`. Newton's
    method works on its square root, which is nearly straight.
    """
    side, reach, peak, first = np.sign(step), abs(step), inside, value
    outside = proved = side * np.inf
    failures, low, high = 0, 0.0, np.nan  # the last two are the roots at `inside` and `outside`
    for count in range(_MOST_STEPS):
        statistic, slope = lr_statistic(value)
        failures += np.isnan(statistic)
        if statistic < -z * z:  # the likelihood has a far higher peak than the fit's
            return np.nan
        if failures > _MOST_FAILURES * (1 if np.isinf(proved) else 2) - (inside == peak):
            is_open = np.isinf(proved) and side * (inside - first) > _FAR_OUT * abs(step)
            return float(proved) if is_open else np.nan
        root, before, rise = np.sqrt(max(statistic, 0)), inside, statistic - low * low
        if root < z:
            if abs(outside - value) < abs(value - first) / 4:
                outside = proved  # from so near, a refit that failed may succeed
            inside, low = value, root
        else:  # a refit that fails is taken to be too far out
            outside, high, proved = value, root, proved if np.isnan(statistic) else value
        move = 2 * root * (z - root) / slope if side * slope > 0 and root > 0 else np.nan
        # Newton's method needs few steps, unless the statistic is too rough for such precision.
        near = _NEAR if count < _SMOOTH_STEPS else 10 * _NEAR
        if abs(root - z) < near:
            return float(value + np.nan_to_num(move))
        if abs(outside - inside) < near * abs(step):  # the statistic jumps, or refits begin to fail
            is_proved = abs(proved - inside) < 1e-2 * (abs(inside) + abs(step))
            return float(inside + outside) / 2 if is_proved else np.nan
        if np.isfinite(peak) and 0 < root < z:
            # Where a variance can make up for the coefficient, the statistic grows as a logarithm.
            ratio = (value - peak) / (before - peak) if count and np.isinf(outside) else 1
            growth = (
                max(abs(slope * (value - peak)), rise / np.log(ratio)) if ratio > 1.5 else np.inf
            )
            needed = _OUT_OF_REACH * (4 if count == 1 else 1)  # two probes say less than three
            crawls = growth < min(statistic / 2, (z * z - statistic) / needed)
            if slope == 0 or crawls:
                return float(side * np.inf)
        if np.isinf(outside) and abs(value - first) > _ENDLESS * abs(step):
            break
        if count >= _SMOOTH_STEPS and np.isinf(outside):  # a rough slope keeps the steps too short
            move = side * max(abs(move), 2 * abs(value - before))
        reach *= 2 if count < 2 else 4
        value += np.clip(move, -reach, reach)
        if not side * inside < side * value < side * outside:
            if np.isfinite(inside) and np.isfinite(outside):
                share = 0.25 if inside == peak else 0.5
                share = np.clip((z - low) / (high - low), 0.1, 0.9) if np.isfinite(high) else share
                value = inside + share * (outside - inside)
            else:
                value = inside + side * reach if np.isfinite(inside) else outside - side * reach
    return float(outside) if np.isinf(outside) else np.nan


def first_crossing(
    lr_statistic: Callable[[float], tuple[float, float]],
    inside: float,
    value: float,
    step: float,
    z: float,
) -> float:
    """Do as `crossing`, for a statistic that has no derivative and may level off or fall again.

    The end is infinite if the statistic stays below z² as far out as there are refits.
    """
    from scipy.optimize import brentq

    @cache
    def excess(value: float) -> float:
        return float(np.clip(np.sqrt(max(lr_statistic(value)[0], 0)) - z, -z, 100 * z))

    side, outside, step = np.sign(step), np.sign(step) * np.inf, step / 2
    for _ in range(_MOST_PROBES):
        if np.isnan(excess(value)):
            break
        inside, outside = (value, outside) if excess(value) < 0 else (inside, value)
        if np.isfinite(inside) and np.isfinite(outside):
            # Refits fail beside values that the data rule out, and then count as too far out.
            failed = excess(outside) if excess(outside) == 100 * z else np.nan
            try:
                return brentq(
                    lambda x, nan=failed: np.nan_to_num(excess(x), nan=nan),
                    inside,
                    outside,
                    xtol=1e-7 * abs(step),
                )
            except ValueError:  # any other refit in between failed
                return np.nan
        value, step = value + (step if np.isinf(outside) else -step), 1.5 * step
    return side * np.inf if np.isinf(outside) else float(outside)
