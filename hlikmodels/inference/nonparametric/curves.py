"""Kaplan-Meier, Nelson-Aalen and Aalen-Johansen curves, for all groups at once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, zeta

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.nonparametric.sample import RiskTable, SurvivalSample, tie_factor
from hlikmodels.inference.nonparametric.steps import Steps, Tally
from hlikmodels.responses.timeline import Runs, ratio

SCALES = ("log", "log-log", "plain")
ESTIMATORS = ("kaplan-meier", "nelson-aalen", "fleming-harrington")


class ErrorTerm(NamedTuple):
    """One term of a curve's error: c(t) Σ g(s) δh(s), for the hazard of one cause or of all."""

    gain: Floats
    cause: int | None = None
    scale: Floats | float = 1.0


class Jackknife:
    """Robust variances of curves by the infinitesimal jackknife, without a rows × times array.

    A curve's error at time t is Σ_k c_k(t) Σ_{s ≤ t} g_k(s) δh_k(s), where δh is the error of a
    hazard increment. A cluster's influence on it is the product of a vector that depends on t alone
    with a vector that changes only when one of the cluster's rows enters or leaves. So the sum of
    squared influences needs only the running sums of the products of the latter.
    """

    def __init__(self, table: RiskTable) -> None:
        self.table = table
        line, sample = table.line, table.sample
        self.entry = line.entry
        if line.entry is None:
            self.entry = line.runs.first[line.runs.numbers[line.exit]]
        cells = np.r_[self.entry, line.exit]
        if sample.cluster is None:
            self.order = np.arange(len(cells)).reshape(2, -1).T.ravel()
            owners = np.arange(len(cells)) // 2
        else:
            clusters = np.tile(sample.cluster.astype(np.int64), 2)
            self.order = np.argsort(clusters * len(line.time) + cells)
            # A cluster with rows in several groups starts afresh in each.
            owners = (clusters * (line.block[-1] + 1) + line.block[cells])[self.order]
        self.cells = cells[self.order]
        self.owners = Runs(owners)

    def variance(self, parts: Sequence[ErrorTerm]) -> Floats:
        """The variance, in each cell, of the sum of `parts`."""
        table, runs, exit = self.table, self.table.runs, self.table.line.exit
        weights = table.sample.weights
        jumps, loadings, exposure = [], [], np.zeros(len(table.events))
        for gain, cause, scale in parts:
            per_event = ratio(gain, table.at_risk)
            expected = runs.accumulate(per_event * ratio(table.events_of(cause), table.at_risk))
            on_entry = runs.previous(expected)[self.entry]
            on_exit = table.failed(cause) * per_event[exit] - expected[exit]
            jumps.append(np.r_[weights * on_entry, weights * on_exit])
            loadings.append(scale)
            exposure -= scale * expected
        jumps.append(np.r_[weights, -weights])
        loadings.append(exposure)

        after = [self.owners.accumulate(jump[self.order]) for jump in jumps]
        variance = np.zeros(len(exposure))
        for j, k in combinations_with_replacement(range(len(after)), 2):
            steps = self.owners.differences(after[j] * after[k])
            change = np.bincount(self.cells, steps, len(variance))
            variance += (1 + (j != k)) * loadings[j] * loadings[k] * runs.accumulate(change)
        return np.maximum(variance, 0)


class Curves(RiskTable):
    """The curves of each group, with a value at each of the group's stop times.

    `variance` is "greenwood" (the delta method, with weights that count rows), "robust" (the
    infinitesimal jackknife) or, for incidence, "aalen". Unless the `estimator` is Kaplan and
    Meier's, survival is exp(-cumulative hazard). A row that is `continued` by another of its
    subject is no censoring. Areas under the curves start at the `origin`.
    """

    def __init__(
        self,
        sample: SurvivalSample,
        group: Ints,
        variance: str = "greenwood",
        estimator: str = "kaplan-meier",
        continued: Bools | None = None,
        origin: float = 0.0,
    ) -> None:
        super().__init__(sample, group)
        self.variance, self.origin, self._continued = variance, origin, continued
        self.product_limit = estimator == "kaplan-meier"
        self._splits_ties = estimator == "fleming-harrington"

    @cached_property
    def _jackknife(self) -> Jackknife:
        return Jackknife(self)

    @cached_property
    def censored(self) -> Floats:
        leaves = self.sample.status == 0
        if self._continued is not None:
            leaves &= ~self._continued
        return self.line.total(self.sample.weights * leaves)

    @cached_property
    def _event_free(self) -> Floats:
        if self.product_limit:
            return self.survival
        return np.exp(-self.runs.accumulate(self._increments(None)[0]))

    def _increments(self, cause: int | None) -> tuple[Floats, Floats]:
        """The steps of the cumulative hazard, and their slopes in the share that fails.

        Fleming and Harrington let d tied events leave one by one: 1/n + ... + 1/(n − d + 1). Under
        sampling weights, each of the tied rows takes their mean weight with it.
        """
        events = self.events_of(cause)
        steps, slopes = ratio(events, self.at_risk), np.ones(len(events))
        if self._splits_ties:
            counts = (
                events if self.sample.has_whole_weights else self.line.total(self.failed(cause))
            )
            tied = counts > 1
            d, n = counts[tied], counts[tied] / steps[tied]
            steps[tied] = digamma(n + 1) - digamma(n - d + 1)
            slopes[tied] = (zeta(2, n - d + 1) - zeta(2, n + 1)) * n**2 / d
        return steps, slopes

    @cached_property
    def steepness(self) -> Floats:
        """The slope of each step of −log survival in the share that fails."""
        return ratio(1.0, 1 - self.hazard) if self.product_limit else self._increments(None)[1]

    @cached_property
    def event_free(self) -> Steps:
        """The probability of having had no event."""
        value = self._event_free
        se = value * np.sqrt(self._log_survival_variance(np.ones(len(value))))
        return self._steps(value, np.where(value > 0, se, np.nan), None, initial=1.0)

    def cumulative_hazard(self, cause: int | None = None) -> Steps:
        """The estimate for one cause, or for all together."""
        steps, slopes = self._increments(cause)
        if self.variance == "robust":
            variance = self._jackknife.variance([ErrorTerm(slopes, cause)])
        else:
            variance = self.runs.accumulate(ratio(slopes * self.events_of(cause), self.at_risk**2))
        return self._steps(self.runs.accumulate(steps), np.sqrt(variance), cause)

    def incidence(self, cause: int | None) -> Steps:
        """The Aalen-Johansen estimate; events of all causes at one time share their risk set."""
        n, own, before = self.at_risk, self.events_of(cause), self.survival_before
        value = np.minimum(self.runs.accumulate(before * ratio(own, n)), 1)
        # The error at t is the sum over s ≤ t of S(s-) δh_own - (F(t) - F(s)) δh_all / (1 - h_all).
        carried = ratio(1.0, 1 - self.hazard)
        if self.variance == "robust":
            parts = [ErrorTerm(before, cause), ErrorTerm(value * carried)]
            parts.append(ErrorTerm(carried, scale=-value))
            return self._steps(value, np.sqrt(self._jackknife.variance(parts)), cause)

        if self.variance == "aalen":
            var_own, var_other = (
                ratio(d * tie_factor(d, n), n**2) for d in (own, self.events - own)
            )
            var_all, covariance = var_own + var_other, var_own
        else:
            cube = n * n * n
            var_own = ratio(own * (n - own), cube)
            var_all = ratio(self.events * (n - self.events), cube)
            covariance = ratio(own * (n - self.events), cube)
        square, cross = carried**2 * var_all, before * carried * covariance
        total = self.runs.accumulate
        variance = (
            total(before**2 * var_own + 2 * value * cross + value**2 * square)
            - 2 * value * total(cross + value * square)
            + value**2 * total(square)
        )
        return self._steps(value, np.sqrt(np.maximum(variance, 0)), cause)

    def restricted_mean(self, horizon: Floats) -> tuple[Floats, Floats]:
        """The area under each survival curve up to its `horizon`, past its end if need be."""
        time = np.clip(self.line.time, self.origin, horizon[self.line.block])
        following = np.roll(time, -1)
        following[self.runs.last] = horizon
        area = self.runs.remaining(self._event_free * (following - time))
        first, last = self.runs.first, self.runs.last
        mean = time[first] - self.origin + area[first]
        return mean, np.sqrt(self._log_survival_variance(area)[last])

    def _steps(self, value: Floats, se: Floats, cause: int | None, initial: float = 0.0) -> Steps:
        """Put an estimate beside its counts. It is known for ever once survival has reached 0."""
        counts, last = (self.at_risk, self.events_of(cause), self.censored), self.runs.last
        known_until = np.where(self._event_free[last] > 0, self.line.time[last], np.inf)
        return Steps(*self.flows, *counts, value, se, initial, known_until)

    @cached_property
    def flows(self) -> tuple[Tally, Tally | None]:
        """Who leaves the risk set, and who enters it."""
        line, start, weights = self.line, self.sample.start, self.sample.weights
        if start is None:
            return Tally(line.block, line.time, self.events + self.censored), None
        exits = Tally(line.block, line.time, line.total(weights))
        # Those who enter at the origin count as at risk there, as they do without start times.
        start = np.where(start == start.min(), np.nextafter(start.min(), -np.inf), start)
        return exits, Tally(line.block[line.exit], start, weights)

    def first_dead_end(self) -> float | None:
        """The first time at which delayed entry lets a curve fall to 0 before its last row."""
        early = self.survival == 0
        early[self.runs.last] = False
        return float(self.line.time[early].min()) if early.any() else None

    def _log_survival_variance(self, gain: Floats) -> Floats:
        """The variance of the running sum of `gain` times the steps of log survival."""
        if self.variance == "robust":
            return self._jackknife.variance([ErrorTerm(gain * self.steepness)])
        return self.runs.accumulate(gain**2 * self.steepness * ratio(self.hazard, self.at_risk))
