"""Turnbull's curves as steps, with limits that allow for what intervals leave unknown."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.landmarks import check_estimates, root_of
from hlikmodels.inference.nonparametric.steps import Limits, Steps, Tally
from hlikmodels.inference.nonparametric.turnbull import Turnbull
from hlikmodels.responses.timeline import Runs


@dataclass(frozen=True)
class IntervalSample:
    """Events in (lower, upper], or at that time if the two are equal; weights count rows."""

    lower: Floats
    upper: Floats
    weights: Floats

    @cached_property
    def earliest(self) -> float:
        """When a left-censored event can first have been: at 0, unless some times are negative."""
        negative = np.any(self.upper < 0) or np.any(np.isfinite(self.lower) & (self.lower < 0))
        return self.lower.min() if negative else 0.0

    def fits(self, block: Ints) -> list[tuple[Ints, Turnbull]]:
        """The rows of each block, with their estimate."""
        order = np.argsort(block, kind="stable")
        found = []
        for rows in np.split(order, Runs(block[order]).first[1:]):
            fit = Turnbull.of(self.lower[rows], self.upper[rows], self.weights[rows])
            found.append((rows, replace(fit, left=np.maximum(fit.left, self.earliest))))
        return found


@dataclass(frozen=True)
class IntervalSteps(Steps):
    """Steps that fall in the middle of intervals, anywhere in which the events could lie.

    So each step has the `least` and the `most` that the estimate could be, and each of those is as
    precise as a share of so many subjects. Some steps are only where a limit moves.
    """

    least: Floats
    least_size: Floats
    most: Floats
    most_size: Floats

    def limits(self, wanted: Limits) -> tuple[Floats, Floats]:
        """Clopper and Pearson's. A curve cannot rise, so each is the best that others imply."""
        check_level(wanted.alpha)
        lower = _binomial_limit(self.least, self.least_size, wanted.alpha)
        failed = _binomial_limit(1 - self.most, self.most_size, wanted.alpha)
        for run in map(slice, self.runs.first, self.runs.last + 1):
            lower[run] = np.maximum.accumulate(lower[run][::-1])[::-1]
            failed[run] = np.maximum.accumulate(failed[run])
        return lower, 1 - failed

    def table(
        self, times: Floats | None, extend: bool, wanted: Limits
    ) -> tuple[Ints, dict[str, Floats]]:
        curve, columns = self.read(times, extend)
        if times is None:
            cells = np.flatnonzero(self.exits.weight + self.runs.previous(self.most, 1) - self.most)
            curve, columns = curve[cells], {name: x[cells] for name, x in columns.items()}
        else:
            cells = self.cells_at(times).ravel()
        limits = np.array([np.r_[each, self.initial][cells] for each in self.limits(wanted)])
        limits[:, np.isnan(columns["value"])] = np.nan
        return curve, columns | {"lower": limits[0], "upper": limits[1]}

    def outline(self, wanted: Limits) -> tuple[Ints, dict[str, Floats]]:
        (curve, columns), (lower, upper) = self.read(None, False), self.limits(wanted)
        finite, columns = np.isfinite(self.exits.time), columns | {"lower": lower, "upper": upper}
        return curve[finite], {name: x[finite] for name, x in columns.items()}

    def crossing(self, heights: Floats, level: float, strict: bool = False) -> Floats:
        # A limit that moves just after a time is said to cross at that time.
        time = self.exits.time
        before = self.runs.previous(time, np.nan)
        plain = replace(self.exits, time=np.where(time == _after(before), before, time))
        return Steps.crossing(replace(self, exits=plain), heights, level, strict)


def _binomial_limit(share: Floats, size: Floats, alpha: float) -> Floats:
    """Clopper and Pearson's lower limit, found once for each run of equal values."""
    new = np.r_[True, (np.diff(share) != 0) | (np.diff(size) != 0)]
    count, size = (share * size)[new], size[new]
    limit = betaincinv(np.where(count > 0, count, 1), size - count + 1, alpha / 2)
    return np.where(count > 0, limit, 0)[np.cumsum(new) - 1]


def _after(times: Floats) -> Floats:
    return np.where(np.isinf(times), times, np.nextafter(times, np.inf))


def middles(fit: Turnbull) -> Floats:
    """Where each mass is put. An interval with no lower end has it at its upper."""
    return np.where(np.isneginf(fit.left), fit.right, (fit.left + fit.right) / 2)


class IntervalCurves:
    """Turnbull's estimate for each `curve`, whose rows are numbered from 0."""

    origin = 0.0

    def __init__(self, sample: IntervalSample, curve: Ints) -> None:
        self.sample = sample
        found = sample.fits(curve)
        self.rows, self.fits = [rows for rows, _ in found], [fit for _, fit in found]

    @cached_property
    def event_free(self) -> IntervalSteps:
        each = [self._columns(*pair) for pair in zip(self.rows, self.fits, strict=True)]
        columns = {name: np.concatenate([x[name] for x in each]) for name in each[0]}
        curve = np.arange(len(each)).repeat([len(x["time"]) for x in each])
        exits = Tally(curve, columns.pop("time"), columns["events"] + columns["censored"])
        ends = [fit.left[-1] if np.isinf(fit.right[-1]) else np.inf for fit in self.fits]
        at_risk = Runs(curve).remaining(exits.weight)
        return IntervalSteps(exits, None, at_risk, **columns, initial=1, known_until=np.array(ends))

    def _columns(self, rows: Ints, fit: Turnbull) -> dict[str, Floats]:
        """One curve's steps. Events are shared out over their intervals by the estimate."""
        lower, upper, middle = self.sample.lower[rows], self.sample.upper[rows], middles(fit)
        starts = np.where(fit.left < fit.right, _after(fit.left), fit.left)
        censored, early, late = np.isinf(upper), fit.rows.low == 0, fit.rows.high == fit.rows.size
        # At 1 the curve has no variance, but the rows that are known to outlast a time say how fast
        # the likelihood falls as mass is put before it. Likewise at 0.
        opening = np.where(lower < upper, _after(lower), lower)[early]
        knots = np.r_[starts, middle, fit.right, lower[censored], opening, upper[late]]
        time = np.unique(np.r_[self.sample.earliest, knots[np.isfinite(knots)]])
        time = time[time <= fit.left[-1]] if np.isinf(fit.right[-1]) else time

        def total(at: Floats, values: Floats) -> Floats:
            return np.bincount(np.searchsorted(time, at), values, len(time) + 1)[:-1]

        outlasting = fit.pulls[early].sum() - np.cumsum(total(opening, fit.pulls[early]))
        ended = np.cumsum(total(upper[late], fit.pulls[late]))
        survival, sizes = 1 - fit.cdf, np.r_[np.inf, fit.sizes, np.inf]
        safe = np.r_[0, fit.safe_sizes, 0]
        least, now, most = (np.searchsorted(x, time, "right") for x in (starts, middle, fit.right))
        events = fit.masses * np.maximum(fit.rows.covering(fit.pulls * ~censored), 0)
        return {
            "time": time,
            "events": total(middle, events),
            "censored": total(lower[censored], self.sample.weights[rows][censored]),
            "value": survival[now],
            "se": np.sqrt(survival * fit.cdf / sizes)[now],
            "least": survival[least],
            "least_size": np.where(least == 0, outlasting, safe[least]),
            "most": survival[most],
            "most_size": np.where(most == fit.rows.size, ended, safe[most]),
        }

    def restricted_mean(self, horizon: Floats) -> tuple[Floats, Floats]:
        """The area under each curve from 0 to its `horizon`, and its error."""
        found = []
        for fit, end in zip(self.fits, horizon, strict=True):
            worth = np.minimum(middles(fit), end)
            found.append((worth @ fit.masses, np.linalg.norm(fit.loadings(worth))))
        mean, se = np.transpose(found)
        return mean, se


class IntervalLandmarks:
    """Each group's incidence or time lost, as `Landmarks` gives them for exact times."""

    def __init__(
        self, curves: IntervalCurves, groups: Ints, shares: Floats, times: Floats, areas: bool
    ) -> None:
        sample, count, points = curves.sample, int(groups.max()) + 1, len(times)
        check_estimates(points, count, len(sample.lower), len(sample.lower))
        self.groups, self.areas, at = groups, areas, times[:, None]
        self.ranges = at if areas else np.ones_like(at)
        self.subjects = np.zeros(count)
        self.clusters = np.full(count, np.inf), np.inf
        values, self.events, self.followed = np.zeros((3, points, count))
        covariance = np.zeros((points, count) * 2)
        for fit, rows, group, share in zip(curves.fits, curves.rows, groups, shares, strict=True):
            middle, weights = middles(fit), sample.weights[rows]
            worth = share * (np.maximum(at - middle, 0) if areas else middle <= at)
            loadings = fit.loadings(worth)
            if not areas:  # the mass of an interval that holds the time could lie on either side
                unknown = share * fit.masses / 2 * ((fit.left < at) & (at < fit.right))
                wider = np.r_[1, np.sqrt(fit.sizes / fit.safe_sizes), 1][(middle <= at).sum(axis=1)]
                loadings = np.hstack([wider[:, None] * loadings, unknown[:, unknown.any(axis=0)]])
            values[:, group] += worth @ fit.masses
            covariance[:, group, :, group] += loadings @ loadings.T
            # Allowances for small groups count the complete observations that the rows are worth.
            size = fit.safe_sizes.mean() if len(fit.sizes) else weights.sum()
            self.subjects[group] += size
            self.events[:, group] += size * ((middle <= at) @ fit.masses)
            self.followed[:, group] += (
                (sample.upper[rows] <= at) | (sample.lower[rows] >= at)
            ) @ weights
        self.values = np.where(values > self.ranges * (1 - 1e-12), self.ranges, values)
        self.root = root_of(covariance, self.values, self.ranges)
