"""Searches for the value at which a test statistic reaches its critical value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

NEAR = 1e-3  # standard errors from an end, from which one more Newton step is exact enough
_MOST_STEPS = 40
_SMOOTH_STEPS = 8
_ENDLESS = 1e6  # first steps, beyond which an interval counts as open
_OUT_OF_REACH = np.log(100)  # an end so many times further than a far probe counts as infinite
_FAR_OUT = 10  # first steps, beyond which refits that fail leave the interval open
_MOST_FAILURES = 2  # each costs as much as many refits that converge
_MOST_PROBES = 12  # each half as far again, to a hundred times the reach of Wald's interval


class Statistic(NamedTuple):
    """A chi-square at one value of a parameter, which is NaN if the refit failed.

    It `is_flat` if the other parameters can make up for any further move, at no cost.
    """

    value: float
    slope: float
    is_flat: bool = False


@dataclass
class _Bracket:
    """The values known to lie `inside` and `outside` an interval, on one `side` of its `peak`.

    A refit that fails is taken to be outside; `proved` is the nearest that did not fail. `low` and
    `high` are the roots of the statistic at the two ends.
    """

    side: float
    peak: float
    inside: float
    outside: float
    proved: float
    low: float = 0.0
    high: float = np.nan
    failures: int = 0

    @property
    def is_open(self) -> bool:
        return bool(np.isinf(self.outside))

    def add(self, value: float, root: float, z: float, first: float) -> None:
        self.failures += bool(np.isnan(root))
        if root < z:
            if abs(self.outside - value) < abs(value - first) / 4:
                self.outside = self.proved  # from so near, a refit that failed may succeed
            self.inside, self.low = value, root
        else:
            self.outside, self.high = value, root
            self.proved = self.proved if np.isnan(root) else value

    def trial(self, value: float, z: float, reach: float) -> float:
        """Return `value` if it is within the bracket, or else one that is."""
        side, inside, outside = self.side, self.inside, self.outside
        if side * inside < side * value < side * outside:
            return value
        if np.isinf(inside) or np.isinf(outside):
            return inside + side * reach if np.isfinite(inside) else outside - side * reach
        share = 0.25 if inside == self.peak else 0.5
        if np.isfinite(self.high):
            share = np.clip((z - self.low) / (self.high - self.low), 0.1, 0.9)
        return inside + share * (outside - inside)

    def jump(self, step: float) -> float:
        """Return the end in a bracket that has closed: at a jump, or NaN where refits fail."""
        is_proved = abs(self.proved - self.inside) < 1e-2 * (abs(self.inside) + abs(step))
        return float(self.inside + self.outside) / 2 if is_proved else np.nan


def _levels_off(found: Statistic, distance: float, before: tuple[float, float], gap: float) -> bool:
    """Whether a statistic rises too slowly to gain `gap` with each unit of log distance.

    Where a variance can make up for the coefficient, it grows only as a logarithm. `before` has the
    distance from the peak and the statistic of the last probe.
    """
    if (ratio := distance / before[0]) <= 1.5:
        return False
    growth = max(abs(found.slope * distance), (found.value - before[1]) / np.log(ratio))
    return growth < min(found.value / 2, gap)


def crossing(
    statistic: Callable[[float], Statistic],
    inside: float,
    value: float,
    step: float,
    z: float,
    end_before: Callable[[float], float | None] = lambda value: None,
    bound: tuple[float, float] | None = None,
    patient: bool = False,
) -> float:
    """Find where an LR statistic reaches z², starting at `value`; NaN if refits fail.

    The statistic is below z² at `inside` and rises from there in the direction of `step`. Newton's
    method works on its square root, which is nearly straight. For a value that the data rule out,
    `end_before` gives the end; for any other, None. A `bound` is a value that is known to lie
    outside, with its statistic. A `patient` search suits a variance: it follows a statistic that
    only crawls, and finds an end that is far smaller than `step`.
    """
    side, reach, peak, first = np.sign(step), abs(step), inside, value
    bracket = _Bracket(side, peak, inside, side * np.inf, side * np.inf)
    if bound:
        bracket.outside, bracket.proved, bracket.high = bound[0], bound[0], np.sqrt(bound[1])
        value = bracket.trial(value, z, reach)
    for count in range(_MOST_STEPS):
        if (end := end_before(value)) is not None:
            return end
        found, last, low = statistic(value), bracket.inside, bracket.low
        if found.value < -z * z:  # the likelihood has a far higher peak than the fit's
            return np.nan
        root = np.sqrt(np.maximum(found.value, 0))
        allowed = _MOST_FAILURES * (1 if np.isinf(bracket.proved) else 2) - (last == peak)
        if bracket.failures + np.isnan(root) > allowed:
            is_far = np.isinf(bracket.proved) and side * (last - first) > _FAR_OUT * abs(step)
            return float(side * np.inf) if is_far else np.nan
        bracket.add(value, root, z, first)
        rises = side * found.slope > 0 and root > 0
        move = 2 * root * (z - root) / found.slope if rises else np.nan
        # Newton's method needs few steps, unless the statistic is too rough for such precision.
        near = NEAR if count < _SMOOTH_STEPS else 10 * NEAR
        if abs(root - z) < near:
            return float(value + np.nan_to_num(move))
        unit = min(abs(step), abs(bracket.outside)) if patient else abs(step)
        if abs(bracket.outside - bracket.inside) < near * unit:
            return bracket.jump(unit)
        if not patient and np.isfinite(peak) and 0 < root < z:
            # Two probes say less than three.
            gap = (z * z - found.value) / _OUT_OF_REACH / (4 if count == 1 else 1)
            before = last - peak, low * low
            if found.is_flat or (
                count and bracket.is_open and _levels_off(found, value - peak, before, gap)
            ):
                return float(side * np.inf)
        if bracket.is_open and abs(value - first) > _ENDLESS * abs(step):
            break
        if bracket.is_open and count >= _SMOOTH_STEPS:  # a rough slope keeps the steps too short
            move = side * max(abs(move), 2 * abs(value - last))
        reach *= 2 if count < 2 else 4
        value = bracket.trial(value + np.clip(move, -reach, reach), z, reach)
    return float(bracket.outside) if bracket.is_open else np.nan


def first_crossing(
    statistic: Callable[[float], Statistic], inside: float, value: float, step: float, z: float
) -> float:
    """Do as `crossing`, for a statistic that has no derivative and may level off or fall again.

    The end is infinite if the statistic stays below z² as far out as there are refits.
    """

    @cache
    def excess(value: float) -> float:
        return float(np.clip(np.sqrt(max(statistic(value).value, 0)) - z, -z, 100 * z))

    side, outside, step = np.sign(step), np.sign(step) * np.inf, step / 2
    for _ in range(_MOST_PROBES):
        if np.isnan(excess(value)):
            break
        inside, outside = (value, outside) if excess(value) < 0 else (inside, value)
        if np.isfinite(inside) and np.isfinite(outside):
            # Refits fail beside values that the data rule out, and then count as too far out.
            failed = excess(outside) if excess(outside) == 100 * z else np.nan
            return _root_between(
                lambda x, nan=failed: np.nan_to_num(excess(x), nan=nan), inside, outside, abs(step)
            )
        value, step = value + (step if np.isinf(outside) else -step), 1.5 * step
    return side * np.inf if np.isinf(outside) else float(outside)


def descend_to_zero(
    function: Callable[[float], float], start: float, step: float, bounds: tuple[float, float]
) -> float:
    """Find the root of a function that falls by about 1 over a `step`.

    It is a bound if there is none, and NaN if refits fail.
    """
    function = cache(function)
    side = np.sign(function(start))
    if not abs(side):
        return start
    bound = bounds[int(side > 0)]
    reach = step * np.clip(1.1 * abs(function(start)), 0.01, 2.5)
    for _ in range(60):
        value = start + side * min(reach, 0.75 * abs(bound - start))
        if np.isnan(side) or reach < 1e-6 * step:
            return np.nan
        if np.isnan(function(value)):
            reach = abs(value - start) / 4
        elif side * function(value) > 0:
            start, reach = value, 2 * reach
            if abs(bound - start) < 1e-9 * step:
                break
        else:
            return _root_between(function, start, value, min(step, abs(bound - start)))
    return bound


def _root_between(function: Callable[..., float], a: float, b: float, unit: float) -> float:
    from scipy.optimize import brentq

    try:
        return brentq(function, a, b, xtol=1e-7 * unit)
    except ValueError:  # a refit in between failed
        return np.nan
