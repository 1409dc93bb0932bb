"""Drawing event times, and the censoring that hides some of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hlikmodels._arrays import Segments, blocks, dense_rank
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.responses.base import Predictors, take_rows
from hlikmodels.responses.follow_up import FollowUp
from hlikmodels.responses.partial import Denominators
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import RiskSets

_CERTAIN = 1 - 1e-15


def _pairs(strata: Ints, values: Floats) -> NDArray[np.complex128]:
    """Return keys that sort by stratum, then by value, as complex numbers do."""
    return np.column_stack([strata, values]).astype(float).view(complex)[:, 0]


def _widths(data: FollowUp, sets: RiskSets, order: Ints) -> Floats:
    """Return the time before each lone event, in `order`, since the one before; 0 for a tie."""
    runs, times = sets.event_strata[order], sets.times[order]
    origin = min(0, times.min()) if data.start is None else data.start.min()
    before = np.where(np.diff(runs, prepend=-1) == 0, np.roll(times, 1), origin)
    return (times - before) * (sets.deaths[order] == 1)


class Clock:
    """When the rows of some `data` have their event, by its estimated hazard.

    With `eta`, that is Efron's estimate for η = 0, and the hazard of a lone event is spread over
    the time since the one before, so that ties arise only where the data have them. Without, it is
    Kaplan and Meier's.
    """

    def __init__(self, data: FollowUp, eta: Floats | None = None) -> None:
        self.strata = np.zeros(len(data.stop), np.intp) if data.strata is None else data.strata
        risks = np.zeros(len(data.stop)) if eta is None else eta
        sizes = np.bincount(self.strata)
        self.centre = np.bincount(self.strata, risks)[self.strata] / sizes[self.strata]
        sets = RiskSets(data, split_ties=eta is not None)
        _, at_risk, shift = expose(sets, risks - self.centre)
        ties = None if eta is None else sets.deaths
        below = Denominators(sets.event_cells, sets.size, 1.0 * sets.deaths, ties)
        jumps = below.added(below.count / below.interpolate(at_risk)) * np.exp(-shift)
        order = np.lexsort((sets.times, sets.event_strata))
        runs, times, jumps = sets.event_strata[order], sets.times[order], jumps[order]
        if eta is None:
            jumps, widths = -np.log1p(-np.minimum(jumps, _CERTAIN)), np.zeros(len(times))
        else:
            widths = _widths(data, sets, order)
        totals = Segments(np.bincount(dense_rank(runs)[1])).cumsum(jumps)
        self.by_time, self.by_total = _pairs(runs, times), _pairs(runs, totals)
        # A last cell, of no stratum, takes the searches that run off the end.
        self.runs, self.times, self.totals, self.jumps, self.widths = (
            np.append(column, -1) for column in (runs, times, totals, jumps, widths)
        )

    def spent(self, times: Floats) -> Floats:
        """Return each row's cumulative baseline hazard; infinite after the last event."""
        k = self.by_time.searchsorted(_pairs(self.strata, times), "right")
        ahead, widths = self.times[k] - times, self.widths[k]
        left = np.divide(ahead, widths, out=np.ones(len(k)), where=(ahead < widths) & (widths > 0))
        return np.where(self.runs[k] == self.strata, self.totals[k] - left * self.jumps[k], np.inf)

    def draw(self, spent: Floats | None, eta: Floats | float, rng: np.random.Generator) -> Floats:
        """Draw the times, given that so much hazard is `spent`; infinite after the last event."""
        target = rng.exponential(size=len(self.strata)) * np.exp(self.centre - eta)
        target = target if spent is None else spent + target
        k = self.by_total.searchsorted(_pairs(self.strata, target))
        early = np.clip((self.totals[k] - target) / self.jumps[k], 0, 1) * self.widths[k]
        return np.where(self.runs[k] == self.strata, self.times[k] - early, np.inf)


class ChangingClock:
    """The same where relative risks change with time, so that each row has its own hazard.

    At each event time of the `sets`, the baseline has these `log_jumps`. Given η, `log_risks` gives
    a function of some rows, some of those times, and the pairs of them that are wanted.
    """

    def __init__(
        self,
        data: FollowUp,
        sets: RiskSets,
        log_jumps: Floats,
        log_risks: Callable[[Floats], Callable[[Ints, Ints, Bools], Floats]],
    ) -> None:
        self.strata = np.zeros(len(data.stop), np.intp) if data.strata is None else data.strata
        self.sets, self.log_jumps, self.log_risks = sets, log_jumps, log_risks
        self.order = np.lexsort((sets.times, sets.event_strata))
        self.widths = _widths(data, sets, self.order)

    def spent(self, times: Floats) -> Floats:
        """Return what `draw` needs to know of rows that enter at these `times`: just those."""
        return times

    def draw(self, entry: Floats | None, eta: Floats, rng: np.random.Generator) -> Floats:
        """Go through each stratum's event times in blocks, with the rows that have not failed."""
        n, log_risks = len(self.strata), self.log_risks(eta)
        entry = np.full(n, -np.inf) if entry is None else entry
        found, left = np.full(n, np.inf), rng.exponential(size=n)
        runs, members = self.sets.event_strata[self.order], np.argsort(self.strata, kind="stable")
        strata = self.strata[members]
        for steps in np.split(np.arange(len(runs)), np.flatnonzero(np.diff(runs)) + 1):
            rows = members[slice(*strata.searchsorted(runs[steps[0]] + np.arange(2)))]
            for some in blocks(len(steps), len(rows), 1 << 17):
                events, widths = self.order[steps[some]], self.widths[steps[some], None]
                times = self.sets.times[events, None]
                inside, spans = times > entry[rows], np.minimum(widths, times - entry[rows])
                logs = log_risks(rows, events, inside) + self.log_jumps[events, None]
                shares = np.divide(spans, widths, out=np.ones(inside.shape), where=widths > 0)
                jumps = np.exp(np.where(inside, logs, -np.inf)) * shares
                beyond = np.cumsum(jumps, axis=0) - left[rows]
                failed = np.flatnonzero(beyond[-1] >= 0)
                at = (beyond[:, failed] >= 0).argmax(axis=0), failed
                found[rows[failed]] = times[at[0], 0] - beyond[at] / jumps[at] * spans[at]
                left[rows] = -beyond[-1]
                if not len(rows := np.delete(rows, failed)):
                    break
        return found


class CensoringDraws:
    """A censored row keeps its time. Another draws one no earlier than its event, or none."""

    def __init__(self, data: FollowUp) -> None:
        self.known, self.clock = np.where(data.event, np.inf, data.stop), None
        if data.event.any() and not data.event.all():
            self.clock = Clock(replace(data, event=~data.event))
            self.spent = self.clock.spent(np.nextafter(data.stop, -np.inf))

    def __call__(self, rng: np.random.Generator) -> Floats:
        if self.clock is None:
            return self.known
        return np.where(np.isinf(self.known), self.clock.draw(self.spent, 0.0, rng), self.known)


class HazardDraws:
    """Draws times and causes (0 for censored) by the `clock` of a fit; weights must be 1."""

    def __init__(self, data: FollowUp, clock: Clock | ChangingClock) -> None:
        self.clock, rows = clock, np.arange(len(data.stop) // data.causes)
        self.spent = None if data.start is None else clock.spent(data.start)
        failed, strata = data.event.reshape(data.causes, -1).any(axis=0), self.clock.strata[rows]
        self.censoring = CensoringDraws(replace(take_rows(data, rows), event=failed))
        ends = np.full(strata.max() + 1, -np.inf)
        np.maximum.at(ends, strata, data.stop[rows])
        self.ends = ends[strata]  # beyond which nothing is known of the hazard

    def __call__(self, predictors: Predictors, rng: np.random.Generator) -> tuple[Floats, Ints]:
        times = self.clock.draw(self.spent, predictors[0], rng).reshape(-1, len(self.ends))
        first, cause = times.min(axis=0), np.ones(1, np.intp)
        if len(times) > 1:  # a draw settles ties between causes
            cause = 1 + np.where(times == first, rng.random(times.shape), 1).argmin(axis=0)
        limit = np.minimum(self.censoring(rng), self.ends)
        return np.minimum(first, limit), cause * (first <= limit)
