"""Stratified tests that groups share a curve: the G-rho family of log-rank tests, and Gray's."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.special import chdtrc

from hlikmodels._progress import progress
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.nonparametric.sample import RiskTable, Sample, tie_factor
from hlikmodels.inference.nonparametric.timeline import Runs, Timeline, ratio

MOST_GROUPS = 2_000
MOST_ENTRIES = 50_000_000  # entries of an array with a column per group
MOST_GRAY_STEPS = 5_000_000_000  # distinct times × pairs of groups


@dataclass(frozen=True)
class RankTest:
    """Observed and expected weighted events in each group, and the chi-squared test on them."""

    observed: Floats
    expected: Floats
    variance: Floats
    statistic: float
    df: int
    p: float

    @classmethod
    def of(cls, observed: Floats, expected: Floats, variance: Floats) -> "RankTest":
        """Test on as many degrees of freedom as there are groups that the data can tell apart."""
        spread = np.sqrt(np.maximum(np.diag(variance), 0))
        scale = ratio(1.0, np.where(spread > 1e-6 * np.sqrt(expected), spread, 0))
        values, vectors = np.linalg.eigh(variance * np.outer(scale, scale))
        kept = values > 1e-8
        projected = ((observed - expected) * scale) @ vectors[:, kept]
        df, statistic = int(kept.sum()), float(np.sum(projected**2 / values[kept]))
        p = float(chdtrc(df, statistic)) if df else np.nan
        return cls(observed, expected, variance, statistic if df else np.nan, df, p)


def logrank(
    sample: Sample, group: Ints, strata: Ints | None, rho: float = 0.0, robust: bool = False
) -> RankTest:
    """Harrington and Fleming's test, which weights each time by S(t-)**rho within its stratum.

    The variance is hypergeometric or, if `robust`, the sum over clusters of squared score
    residuals. Either takes one pass along the times for each group.
    """
    n_groups = _count(group)
    table = RiskTable(sample, strata)
    line, n, d = table.line, table.at_risk, table.events
    emphasis = table.survival_before**rho if rho else np.ones(len(n))
    # A group's number at risk is the sum of its row of `flow` from a cell to the stratum's end.
    change, owner, cell = sample.weights, group, line.exit
    if line.entry is not None:
        late = ~np.isin(line.entry, line.runs.first)
        change, owner = np.r_[change, -change[late]], np.r_[owner, owner[late]]
        cell = np.r_[cell, line.entry[late] - 1]
    flow = coo_array((change, (owner, cell)), (n_groups, len(n)))
    if n_groups > 8:  # enough passes to repay merging the entries
        flow = flow.tocsr()

    def over_risk_sets(values: Floats) -> Floats:
        return flow @ line.runs.accumulate(values)

    def share(k: int) -> Floats:
        return ratio(line.runs.remaining(flow.T @ (np.arange(n_groups) == k)), n)

    credit = table.failed(None) * emphasis[line.exit]
    observed = np.bincount(group, sample.weights * credit, n_groups)
    expected = np.maximum(over_risk_sets(emphasis * table.hazard), 0)
    if not robust:
        spread = emphasis**2 * table.hazard * ratio(n - d, n - 1)
        shared = np.zeros((n_groups, n_groups))
        for k in range(1, n_groups):
            shared[k, :k] = over_risk_sets(spread * share(k))[:k]
        shared += shared.T
        return RankTest.of(observed, expected, np.diag(shared.sum(axis=1)) - shared)

    cluster = np.arange(len(group)) if sample.cluster is None else sample.cluster
    _check_size(int(cluster.max()) + 1, "clusters", n_groups)
    martingale = credit - line.exposure(emphasis * table.hazard)
    scores = np.empty((n_groups, cluster.max() + 1))
    for k in range(n_groups):
        mean = share(k)
        average = credit * mean[line.exit] - line.exposure(emphasis * table.hazard * mean)
        scores[k] = np.bincount(cluster, sample.weights * ((group == k) * martingale - average))
    return RankTest.of(observed, expected, scores @ scores.T)


class Gray:
    """Gray's (1988) test that groups share the cumulative incidence of a cause.

    The sample is right-censored, and its weights count rows. Arrays have a row for each cell of the
    strata's timeline and a column for each group, and are stored by column.
    """

    def __init__(self, sample: Sample, group: Ints, strata: Ints | None) -> None:
        self.sample, self.line = sample, Timeline.of(sample.stops, None, strata)
        self.n_groups, runs = _count(group), self.line.runs
        _check_size(len(self.line.time), "distinct times", self.n_groups)
        if len(self.line.time) * self.n_groups**2 > MOST_GRAY_STEPS:
            raise ValueError(
                f"Gray's test of {self.n_groups:,} groups at {len(self.line.time):,} distinct "
                "times would take too long. Compare fewer groups, or round the times."
            )
        self.place = group * len(self.line.time) + self.line.exit
        self.at_risk = runs.remaining(self._tally(True))
        self.events = self._tally(sample.status > 0)
        self.survival = runs.accumulate(1 - ratio(self.events, self.at_risk), np.multiply)
        self.before = runs.previous(self.survival, 1.0)

    def test(self, cause: int, rho: float = 0.0) -> RankTest:
        """Test one cause, weighting each time by (1 - F(t-))**rho."""
        own = self._tally(self.sample.status == cause)
        noise_other = self.events - own
        hit = np.flatnonzero(noise_other.T > 0)
        other, n, before, survival = (
            x.T.take(hit) for x in (noise_other, self.at_risk, self.before, self.survival)
        )
        noise_other.T.put(hit, other * tie_factor(other, n) * ratio(before, n * survival) ** 2)

        # Nothing else moves between this cause's events, so keep those and the start of each run.
        moves = own.sum(axis=1) > 0
        moves[self.line.runs.first] = True
        cells = np.flatnonzero(moves)
        runs = Runs(self.line.block[cells])
        noise_other = np.add.reduceat(noise_other.T, cells, axis=1).T
        own, n, before, survival = (
            x.T.take(cells, axis=1).T for x in (own, self.at_risk, self.before, self.survival)
        )

        uncensored = ratio(n, before)  # the size of the group, less what censoring has removed
        unfailed = uncensored * (1 - runs.previous(runs.accumulate(before * ratio(own, n))))
        events, size = own.sum(axis=1, keepdims=True), uncensored.sum(axis=1, keepdims=True)
        step = ratio(events, size)
        spared = 1 - runs.accumulate(step)  # one minus the incidence that the groups share
        emphasis = np.maximum(spared + step, 0) ** rho
        observed = np.sum(emphasis * own, axis=0)
        per_row = ratio(emphasis * events, unfailed.sum(axis=1, keepdims=True))
        expected = np.sum(per_row * unfailed, axis=0)

        # An event moves the score at once, if it is of this cause, and later through the risk sets.
        noise_own = ratio(before * step, n) * tie_factor(events, size * before)
        shares, hazard = ratio(uncensored, size), ratio(step, spared + step)
        # The scores add up to 0, so the last group's follows from the others'.
        free = self.n_groups - 1
        variance, noise_other = np.zeros((free, free)), spared**2 * noise_other
        reach, carried = emphasis * uncensored, 1 - ratio(spared, survival)
        for k, unit in enumerate(progress(np.eye(self.n_groups, free), "Gray's test")):
            now = (unit - shares[:, :free]) * reach[:, k, None]
            lost = now * hazard
            later = runs.remaining(lost) - lost
            now += carried[:, k, None] * later
            variance += now.T @ (now * noise_own[:, k, None])
            variance += later.T @ (later * noise_other[:, k, None])
        whole = np.vstack([np.eye(free), -np.ones(free)])
        return RankTest.of(observed, expected, whole @ variance @ whole.T)

    def _tally(self, rows: Bools | bool) -> Floats:
        size = self.n_groups * len(self.line.time)
        counts = np.bincount(self.place, self.sample.weights * rows, size)
        return counts.reshape(self.n_groups, -1).T


def _count(group: Ints) -> int:
    if (n_groups := int(group.max()) + 1) > MOST_GROUPS:
        raise ValueError(f"A test compares at most {MOST_GROUPS:,} groups, not {n_groups:,}.")
    return n_groups


def _check_size(length: int, what: str, n_groups: int) -> None:
    if length * n_groups > MOST_ENTRIES:
        raise ValueError(
            f"The test needs a table of {length:,} {what} by {n_groups:,} groups, above the limit "
            f"of {MOST_ENTRIES:,} entries. Compare fewer groups."
        )
