"""Estimated step functions as plain arrays, which can be read at any time without the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from hlikmodels._arguments import check_level
from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.timeline import Runs, Timeline

# A curve this close to a level is taken to lie on it: products such as 3/4 × 2/3 are not exact.
_ON_LEVEL = 1.5e-8


@dataclass(frozen=True)
class Tally:
    """Weights at times, on curves that are numbered from 0."""

    curve: Ints
    time: Floats
    weight: Floats

    def merged(self) -> "Tally":
        """Add up the weights that share a curve and a time."""
        line = Timeline.of(dense_rank(self.time), None, self.curve)
        return Tally(line.block, line.time, line.total(self.weight))

    def later(self, times: Floats, curves: int) -> Floats:
        """The weight at or after each time (curves × times)."""
        bins, place = self._binned(times, curves, "right")
        return np.cumsum(bins[:, ::-1], axis=1)[:, ::-1][:, place + 1]

    def between(self, times: Floats, curves: int) -> Floats:
        """The weight after the next smaller time, up to each time (curves × times)."""
        bins, place = self._binned(times, curves, "left")
        return bins[:, place]

    def _binned(
        self, times: Floats, curves: int, side: Literal["left", "right"]
    ) -> tuple[Floats, Ints]:
        """Each curve's weight between the sorted `times`, and the rank of each time."""
        grid, place = np.unique(times, return_inverse=True)
        width = len(grid) + 1
        bins = self.curve * width + np.searchsorted(grid, self.time, side)
        return np.bincount(bins, self.weight, curves * width).reshape(curves, width), place


def at_risk_at(exits: Tally, entries: Tally | None, times: Floats) -> Floats:
    """The weight that has entered before each time and not yet left (curves × times)."""
    curves = exits.curve[-1] + 1
    waiting = 0 if entries is None else entries.later(times, curves)
    return np.maximum(exits.later(times, curves) - waiting, 0)


class Limits(NamedTuple):
    """The level of pointwise limits, their scale, and the most that they can be."""

    alpha: float
    scale: str
    ceiling: float = 1.0


@dataclass(frozen=True)
class Steps:
    """An estimate and the counts behind it, at each curve's times of `exits`, in order.

    A curve starts at `initial`, and its value is known up to its entry in `known_until`.
    """

    exits: Tally
    entries: Tally | None
    at_risk: Floats
    events: Floats
    censored: Floats
    value: Floats
    se: Floats
    initial: float
    known_until: Floats

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.exits.curve)

    def read(self, times: Floats | None, extend: bool) -> tuple[Ints, dict[str, Floats]]:
        """Number the curves, and give their columns at the `times`, or else at their own."""
        curve, time, size = self.exits.curve, self.exits.time, len(self.known_until)
        counts = {"events": self.events, "censored": self.censored}
        if times is None:
            estimates = {"value": self.value, "se": self.se}
            return curve, {"time": time, "at_risk": self.at_risk} | counts | estimates
        cells = self.cells_at(times)
        known = extend | (times <= self.known_until[:, None])
        columns = {
            "time": np.tile(times, size),
            "at_risk": at_risk_at(self.exits, self.entries, times),
            **{name: Tally(curve, time, x).between(times, size) for name, x in counts.items()},
            "value": np.where(known, np.r_[self.value, self.initial][cells], np.nan),
            "se": np.where(known, np.r_[self.se, 0.0][cells], np.nan),
        }
        return np.arange(size).repeat(len(times)), {name: x.ravel() for name, x in columns.items()}

    def cells_at(self, times: Floats) -> Ints:
        """The step that each curve is on at each time, or −1 before its first (curves × times)."""
        each = Tally(self.exits.curve, self.exits.time, np.ones(len(self.value)))
        later = each.later(np.nextafter(times, np.inf), len(self.known_until))
        cells = self.runs.last[:, None] - later.astype(int)
        cells[cells < self.runs.first[:, None]] = -1
        return cells

    def limits(self, wanted: Limits) -> tuple[Floats, Floats]:
        """Those of every step."""
        return confidence_limits(self.value, self.se, *wanted)

    def table(
        self, times: Floats | None, extend: bool, wanted: Limits
    ) -> tuple[Ints, dict[str, Floats]]:
        """What `read` gives, with ``lower`` and ``upper``."""
        curve, columns = self.read(times, extend)
        lower, upper = confidence_limits(columns["value"], columns["se"], *wanted)
        return curve, columns | {"lower": lower, "upper": upper}

    def outline(self, wanted: Limits) -> tuple[Ints, dict[str, Floats]]:
        """The `table` at every time at which the curve or a limit moves."""
        return Steps.table(self, None, False, wanted)

    def crossing(self, heights: Floats, level: float, strict: bool = False) -> Floats:
        """When each curve's `heights` fall to `level`: the middle of any stretch that lies on it.

        If the curve ends on the level, that stretch ends with follow-up; if `strict`, it is NaN.
        """
        reached, passed = (
            np.fmin.reduceat(np.where(below, self.exits.time, np.nan), self.runs.first)
            for below in (heights <= level + _ON_LEVEL, heights < level - _ON_LEVEL)
        )
        if not strict:
            passed = np.fmin(passed, self.exits.time[self.runs.last])
        return (reached + passed) / 2


def confidence_limits(
    value: Floats, se: Floats, alpha: float, scale: str, ceiling: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """Pointwise limits that are symmetric on the "plain", "log" or "log-log" `scale`."""
    check_level(alpha)
    reach = -ndtri(alpha / 2) * se
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if scale == "plain":
            limits = value - reach, value + reach
        elif scale == "log":
            limits = value * np.exp(-reach / value), value * np.exp(reach / value)
        else:
            power = np.exp(-reach / (value * np.log(value)))
            limits = value**power, value ** (1 / power)
    lower, upper = (np.where(se == 0, value, np.clip(limit, 0, ceiling)) for limit in limits)
    return lower, upper
