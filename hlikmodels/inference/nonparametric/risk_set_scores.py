"""Observed and expected events of groups, for the weighted log-rank tests."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.sparse import coo_array

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.permutation import ClusterRelabelling, SubjectRelabelling
from hlikmodels.inference.nonparametric.rank_tests import (
    Guarded,
    Question,
    check_table,
    count_groups,
)
from hlikmodels.inference.nonparametric.sample import RiskTable, SurvivalSample
from hlikmodels.inference.nonparametric.weightings import Weighting
from hlikmodels.responses.timeline import ratio

_FEW_GROUPS = 8


class RiskSetScores:
    """The scores of the log-rank family, summed over the event times of each stratum.

    Their covariance is hypergeometric or, if `robust`, the sum over clusters of products of score
    residuals. Either takes one pass along the times for each group.
    """

    def __init__(
        self, sample: SurvivalSample, group: Ints, strata: Ints | None, robust: bool = False
    ) -> None:
        self.group, self.n_groups, self.robust = group, count_groups(group), robust
        self.table = table = RiskTable(sample, strata)
        line = table.line
        # A group's number at risk is the sum of its row of `flow` from a cell to the stratum's end.
        change, owner, cell = sample.weights, group, line.exit
        if line.entry is not None:
            late = ~np.isin(line.entry, line.runs.first)
            change, owner = np.r_[change, -change[late]], np.r_[owner, owner[late]]
            cell = np.r_[cell, line.entry[late] - 1]
        self._flow = coo_array((change, (owner, cell)), (self.n_groups, len(line.time)))
        if self.n_groups > _FEW_GROUPS:  # enough passes to repay merging the entries
            self._flow = self._flow.tocsr()
        self._known: dict[tuple[str, object], Floats] = {}

    def emphasis(self, weighting: Weighting) -> Floats:
        """The weight of each cell."""
        return self._once("emphasis", weighting, lambda: weighting.of_table(self.table))

    @cached_property
    def spread(self) -> Floats:
        """What each cell adds to the variance, for each row at risk."""
        n = self.table.at_risk
        return self.table.hazard * ratio(n - self.table.events, n - 1)

    def totals(self, weighting: Weighting) -> tuple[Floats, Floats]:
        table, emphasis = self.table, self.emphasis(weighting)
        credit = table.sample.weights * table.failed(None) * emphasis[table.line.exit]
        expected = np.maximum(self._over_risk_sets(emphasis * table.hazard), 0)
        return np.bincount(self.group, credit, self.n_groups), expected

    def covariance(self, first: Weighting, second: Weighting) -> Floats:
        if self.robust:
            left, right = (
                self._once("residuals", x, partial(self._residuals, x)) for x in (first, second)
            )
            return left @ right.T
        spread = self.emphasis(first) * self.emphasis(second) * self.spread
        shared = np.zeros((self.n_groups, self.n_groups))
        for k in progress(range(1, self.n_groups), "Log-rank test"):
            shared[k, :k] = self._over_risk_sets(spread * self._share(k))[:k]
        shared += shared.T
        return np.diag(shared.sum(axis=1)) - shared

    def guarded(self, question: Question) -> Guarded | None:
        table, dealer = self.table, None
        emphases = [self.emphasis(weighting) for weighting in question.weightings]
        if self.robust:
            dealer = ClusterRelabelling.of(table, emphases, self.group)
        elif table.sample.has_whole_weights:
            dealer = SubjectRelabelling(table, emphases, self.group, self.spread)
        return None if dealer is None else dealer.judge(question)

    def _once(self, what: str, key: object, find: Callable[[], Floats]) -> Floats:
        if (what, key) not in self._known:
            self._known[what, key] = find()
        return self._known[what, key]

    def _over_risk_sets(self, values: Floats) -> Floats:
        return self._flow @ self.table.runs.accumulate(values)

    def _share(self, k: int) -> Floats:
        """That of a group in each risk set."""

        def find() -> Floats:
            changes = np.atleast_1d(self._flow.T @ (np.arange(self.n_groups) == k))
            return ratio(self.table.runs.remaining(changes), self.table.at_risk)

        return self._once("share", k, find) if self.n_groups == 2 else find()

    def _residuals(self, weighting: Weighting) -> Floats:
        """Each cluster's part of each group's score."""
        table, emphasis, group = self.table, self.emphasis(weighting), self.group
        sample, line = table.sample, table.line
        cluster = np.arange(len(group)) if sample.cluster is None else sample.cluster
        check_table(int(cluster.max()) + 1, "clusters", self.n_groups)
        credit = table.failed(None) * emphasis[line.exit]
        martingale = credit - line.exposure(emphasis * table.hazard)
        scores = np.empty((self.n_groups, cluster.max() + 1))
        for k in progress(range(self.n_groups), "Log-rank test"):
            mean = self._share(k)
            average = credit * mean[line.exit] - line.exposure(emphasis * table.hazard * mean)
            scores[k] = np.bincount(cluster, sample.weights * ((group == k) * martingale - average))
        return scores
