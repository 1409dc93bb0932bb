"""Robust variances of whole curves by the infinitesimal jackknife, without a rows × times array.

A curve's error at time t is Σ_k c_k(t) Σ_{s ≤ t} g_k(s) δh_k(s), where δh is the error of a hazard
increment. A cluster's influence on it is the product of a vector that depends on t alone with a
vector that changes only when one of the cluster's rows enters or leaves. So the sum of squared
influences needs only the running sums of the products of the latter.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.inference.nonparametric.sample import RiskTable
from hlikmodels.responses.timeline import Runs, ratio


class ErrorTerm(NamedTuple):
    """One term of a curve's error: c(t) Σ g(s) δh(s), for the hazard of one cause or of all."""

    gain: Floats
    cause: int | None = None
    scale: Floats | float = 1.0


class Jackknife:
    """The entries and exits of the rows of a risk table, in order within each cluster."""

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
