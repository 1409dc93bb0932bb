"""The stratified G-rho family of log-rank tests, and what every rank test shares."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.special import chdtrc

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.sample import RiskTable, SurvivalSample
from hlikmodels.responses.timeline import ratio

MOST_GROUPS = 2_000
MOST_ENTRIES = 50_000_000  # entries of an array with a column per group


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
    sample: SurvivalSample, group: Ints, strata: Ints | None, rho: float = 0.0, robust: bool = False
) -> RankTest:
    """Harrington and Fleming's test, which weights each time by S(t-)**rho within its stratum.

    The variance is hypergeometric or, if `robust`, the sum over clusters of squared score
    residuals. Either takes one pass along the times for each group.
    """
    n_groups = count_groups(group)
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
        for k in progress(range(1, n_groups), "Log-rank test"):
            shared[k, :k] = over_risk_sets(spread * share(k))[:k]
        shared += shared.T
        return RankTest.of(observed, expected, np.diag(shared.sum(axis=1)) - shared)

    cluster = np.arange(len(group)) if sample.cluster is None else sample.cluster
    check_table(int(cluster.max()) + 1, "clusters", n_groups)
    martingale = credit - line.exposure(emphasis * table.hazard)
    scores = np.empty((n_groups, cluster.max() + 1))
    for k in progress(range(n_groups), "Log-rank test"):
        mean = share(k)
        average = credit * mean[line.exit] - line.exposure(emphasis * table.hazard * mean)
        scores[k] = np.bincount(cluster, sample.weights * ((group == k) * martingale - average))
    return RankTest.of(observed, expected, scores @ scores.T)


def count_groups(group: Ints) -> int:
    if (n_groups := int(group.max()) + 1) > MOST_GROUPS:
        raise ValueError(f"A test compares at most {MOST_GROUPS:,} groups, not {n_groups:,}.")
    return n_groups


def check_table(length: int, what: str, n_groups: int) -> None:
    if length * n_groups > MOST_ENTRIES:
        raise ValueError(
            f"The test needs a table of {length:,} {what} by {n_groups:,} groups, above the limit "
            f"of {MOST_ENTRIES:,} entries. Compare fewer groups."
        )
