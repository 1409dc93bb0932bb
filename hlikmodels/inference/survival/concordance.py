"""Harrell's concordance for censored times, with its infinitesimal-jackknife standard error."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._kernel import kernel
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.timeline import Runs, Timeline


@dataclass(frozen=True)
class Concordance:
    """The estimate, and the weighted numbers of pairs behind it.

    Pairs of events at one time (`tied_time`, or `tied_both` if their scores are also equal) are not
    comparable. If no pair is, the estimate is NaN.
    """

    estimate: float
    se: float
    concordant: float
    discordant: float
    tied_score: float
    tied_time: float
    tied_both: float


def concordance(
    score: Floats,
    stop: Floats,
    status: Ints,
    start: Floats | None = None,
    strata: Ints | None = None,
    weights: Floats | None = None,
    cluster: Ints | None = None,
) -> Concordance:
    """The chance that a row that fails has a higher `score` than another that is still at risk.

    Equal scores count one half, and a row censored at the time of an event has outlived it. This is
    what R's ``concordance`` gives for a ``coxph`` fit. It takes O(n log n) time.

    Each row is at risk over (start, stop]. Only rows of one stratum are compared, and a pair counts
    by the product of its weights. The units of the standard error are the clusters, or the rows.
    """
    if np.isnan(score).any():
        raise ValueError("Concordance needs a score for every row, but some are missing.")
    if not status.any():
        return Concordance(np.nan, np.nan, 0, 0, 0, 0, 0)
    line = Timeline.of(dense_rank(stop), start, strata)
    # Within a cell events come first, so that a row outlives the events with a smaller key.
    key = 2 * line.exit + (status == 0)
    order = np.argsort(key)
    key, cell = key[order], line.exit[order]
    w = np.ones(len(key)) if weights is None else weights[order]
    slots = _Slots(score[order], line.block[cell])
    rows, events = np.arange(len(key)), np.flatnonzero(key % 2 == 0)

    # Columns: the weight of partners with a lower, an equal and a higher score.
    outlived = slots.earlier(events, key[events], w, rows, key)
    outliving = slots.earlier(rows[::-1], -key[::-1], w, events[::-1], -key[events[::-1]])[::-1]
    if line.entry is not None:
        # Take away the pairs in which the survivor had not yet entered.
        entry = 2 * line.entry[order]
        late = np.argsort(entry)
        outlived[late] -= slots.earlier(events, key[events], w, late, entry[late])
        late, backwards = late[::-1], events[::-1]
        outliving -= slots.earlier(late, -entry[late], w, backwards, -key[backwards])[::-1]

    concordant, tied, discordant = map(float, w[events] @ outliving)
    tied_at_all = _pairs(cell[events], w[events])
    same = dense_rank(cell[events] * slots.size + slots.slot[events])[1]
    tied_both = _pairs(same, w[events])
    counts = concordant, discordant, tied, tied_at_all - tied_both, tied_both
    if (comparable := concordant + tied + discordant) <= 0:
        return Concordance(np.nan, np.nan, *counts)

    estimate = (concordant + tied / 2) / comparable
    influence = outlived @ (np.array([0, 0.5, 1]) - estimate)
    influence[events] += outliving @ (np.array([1, 0.5, 0]) - estimate)
    influence *= w / comparable
    if cluster is not None:
        influence = np.bincount(cluster[order], influence)
    return Concordance(estimate, float(np.linalg.norm(influence)), *counts)


class _Slots:
    """A slot for each distinct score of each stratum, in order of stratum and score."""

    def __init__(self, score: Floats, stratum: Ints) -> None:
        values, rank = np.unique(score, return_inverse=True)
        # A matrix product can give equal rows scores that differ in the last bits.
        finite = np.abs(values[np.isfinite(values)])
        rounding = 1e-13 * np.median(finite) if len(finite) else 0.0
        rank = np.r_[0, np.cumsum(values[1:] > values[:-1] + rounding)][rank]
        keys, self.slot = dense_rank(stratum * len(values) + rank)
        self.size = len(keys)
        runs = Runs(keys // len(values))
        self.bounds = np.r_[runs.first, self.size]
        self.stratum = np.r_[0, np.cumsum(stratum[1:] != stratum[:-1])]

    def earlier(
        self, points: Ints, point_keys: Ints, weights: Floats, queries: Ints, query_keys: Ints
    ) -> Floats:
        """For each query row, weigh the point rows of its stratum that have a smaller key."""
        # Every sweep of one problem makes the same choice between interpreter and compiler.
        sweep = kernel(_sweep, 4 * len(self.slot) * np.log2(self.size + 1))
        due = np.searchsorted(point_keys, query_keys)
        inserted = self.slot[points], self.stratum[points], weights[points]
        return sweep(inserted, (self.slot[queries], self.stratum[queries], due), self.bounds)


def _sweep(points: tuple[Ints, Ints, Floats], queries: tuple[Ints, ...], bounds: Ints) -> Floats:
    """Add points to a Fenwick tree per stratum, answering query q after ``due[q]`` of them."""
    (slots, strata, weights), (query_slots, query_strata, due) = points, queries
    tree, equal, total = np.zeros(bounds[-1]), np.zeros(bounds[-1]), np.zeros(len(bounds))
    sums = np.empty((len(due), 3))
    added = 0
    for q in range(len(due)):
        while added < due[q]:
            slot, stratum, weight = slots[added], strata[added], weights[added]
            equal[slot] += weight
            total[stratum] += weight
            base, size = bounds[stratum], bounds[stratum + 1] - bounds[stratum]
            node = slot - base
            while node < size:
                tree[base + node] += weight
                node |= node + 1
            added += 1
        slot, stratum = query_slots[q], query_strata[q]
        base, lower = bounds[stratum], 0.0
        node = slot - base
        while node > 0:
            lower += tree[base + node - 1]
            node &= node - 1
        sums[q, 0], sums[q, 1] = lower, equal[slot]
        sums[q, 2] = total[stratum] - lower - equal[slot]
    return sums


def _pairs(labels: Ints, weights: Floats) -> float:
    """The sum of the products of weights over pairs with the same label."""
    return float(np.sum(np.bincount(labels, weights) ** 2 - np.bincount(labels, weights**2)) / 2)
