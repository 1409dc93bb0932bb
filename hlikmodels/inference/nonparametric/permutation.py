"""Permutation p-values of rank tests, for groups that are too small for the normal law.

Each permutation recomputes the variance as well as the score. The test is then exact if the groups
are censored alike, and still right in large samples if they are not (Neuhaus, 1993).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks, dense_rank, group_sums, parents
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.rank_tests import Guarded, Question
from hlikmodels.inference.nonparametric.sample import RiskTable
from hlikmodels.responses.timeline import ratio

TOLERATED_SIZE = 0.07  # of a 5% test
_NOISE = 0.01  # in the size that the first permutations give
_LARGE_P = 0.1
_FIRST, _MOST = 2_000, 20_000  # permutations
_MOST_WORK = 40_000_000  # permutations × rows moved × scores
_SUSPECT, _GRAVE = 0.012, 0.04  # by how much the size may exceed 5%, going by moments
_MANY_CLUSTERS = 100  # with events, in every group


class Relabelling(ABC):
    """Deal the groups out afresh among the units of each stratum.

    Each unit has a `stratum` and a `group`, and stands for so many `copies`. The largest group
    takes whoever is left. `emphases` weight the cells of the `table`, one for each weighting.
    """

    def __init__(
        self,
        table: RiskTable,
        emphases: Sequence[Floats],
        stratum: Ints,
        group: Ints,
        copies: Floats,
    ) -> None:
        self.table, self.emphases, self.copies = table, emphases, copies
        self.n_groups = int(group.max()) + 1
        pairs, place = dense_rank(stratum * self.n_groups + group.astype(np.intp))
        self.strata, self.groups = np.divmod(pairs, self.n_groups)
        self.counts = np.bincount(place, copies).astype(np.intp)
        self.sizes = np.bincount(self.strata, self.counts).astype(np.intp)
        self.largest = np.bincount(self.groups, self.counts).argmax()

    @abstractmethod
    def _risk(self) -> float:
        """Roughly the most by which the size of a 5% test could exceed that."""

    @abstractmethod
    def _rows_moved(self) -> int:
        """The rows that one permutation has to pass over."""

    @abstractmethod
    def _order(self) -> Ints:
        """The units by stratum, in an order that owes nothing to the data's."""

    @abstractmethod
    def _scores(self, units: Ints, values: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For each weighting, the scores and their variances if these `units` get the `values`."""

    @numerics
    def judge(self, question: Question) -> Guarded | None:
        """Give the permutation p-value if, over permutations, the usual test rejects too often."""
        if (risk := self._risk()) < _SUSPECT:
            return None
        width = self.n_groups - 1 if question.contrast is None else 1
        work = self._rows_moved() * width * len(self.emphases)
        if (most := min(_MOST_WORK // work, _MOST)) < _FIRST:
            doubt = "A group is so small that the p-value may be too low."
            return Guarded(question.tail(question.statistic), doubt) if risk > _GRAVE else None
        rng, bar = np.random.default_rng(0), question.statistic - 1e-6 * abs(question.statistic)

        def draw(count: int) -> Floats:
            batches = (len(range(count)[part]) for part in blocks(count, work, 1 << 17))
            return np.concatenate(
                [[], *(self._statistics(question, self._draw(n, rng)) for n in batches)]
            )

        def rejects(share: float) -> bool:
            return question.tail(np.quantile(drawn, 1 - share, method="higher")) < 0.05

        # More permutations are worth their time only where they could change the verdict.
        drawn, tolerated = draw(_FIRST), TOLERATED_SIZE + _NOISE
        if rejects(TOLERATED_SIZE - _NOISE) and np.mean(drawn >= bar) < _LARGE_P:
            drawn, tolerated = np.r_[drawn, draw(most - _FIRST)], TOLERATED_SIZE
        if not rejects(tolerated):
            return None
        reason = f"The p-value is from {len(drawn):,} permutations, since a group is small."
        if not (reached := np.count_nonzero(drawn >= bar)):
            reason += " None was as extreme, so it is an upper bound."
        return Guarded((1 + reached) / (1 + len(drawn)), reason)

    @cached_property
    def _labels(self) -> Ints:
        """The groups that are dealt, by stratum; the largest is left out of the numbering."""
        dealt = self.groups != self.largest
        return (self.groups - (self.groups > self.largest))[dealt].repeat(self.counts[dealt])

    @cached_property
    def _dealt(self) -> Ints:
        """How many are dealt in each stratum."""
        return np.bincount(self.strata, self.counts * (self.groups != self.largest)).astype(np.intp)

    @cached_property
    def _queue(self) -> tuple[Ints, Floats]:
        """The units in their order, and the running count of their copies."""
        order = self._order()
        return order, np.cumsum(self.copies[order])

    def _draw(self, count: int, rng: np.random.Generator) -> Ints:
        """Choose the unit that gets each of the labels (permutations × labels)."""
        sizes, dealt, starts = self.sizes, self._dealt, np.cumsum(self.sizes) - self.sizes
        if sizes.sum() <= 10 * dealt.sum() + 300 * np.count_nonzero(dealt):
            stratum = np.arange(len(sizes)).repeat(sizes)
            taken = np.arange(len(stratum)) < (starts + dealt)[stratum]
            places = np.argsort(stratum + rng.random((count, len(stratum))))[:, taken]
        else:
            places = np.hstack(
                [
                    starts[s]
                    + np.array([rng.choice(sizes[s], dealt[s], False) for _ in range(count)])
                    for s in np.flatnonzero(dealt)
                ]
            )
        order, running = self._queue
        if running[-1] == len(order):
            return order[places]
        return order[np.searchsorted(running, places, "right")]

    def _statistics(self, question: Question, units: Ints) -> Floats:
        """Test the permutations that give the labels to these `units`."""
        if (contrast := question.contrast) is None:
            values = np.eye(self.n_groups - 1)[self._labels]
        else:
            values = np.delete(contrast - contrast[self.largest], self.largest)[self._labels, None]
        found = []
        for u, variance in self._scores(units, values):
            # The ridge lets a group that is in no risk set drop out.
            variance += (1e-11 * variance.max() + 1e-300) * np.eye(values.shape[1])
            if contrast is None:
                return (u * np.linalg.solve(variance, u[..., None])[..., 0]).sum(axis=1)
            found.append(u[:, 0] / np.sqrt(np.abs(variance[:, 0, 0])))
        return question.extreme(np.array(found))


def _strata(table: RiskTable) -> Ints:
    return table.runs.numbers[table.line.exit]


def _martingales(table: RiskTable, emphasis: Floats) -> Floats:
    line = table.line
    return table.failed(None) * emphasis[line.exit] - line.exposure(emphasis * table.hazard)


class SubjectRelabelling(Relabelling):
    """For the hypergeometric variance, of which each row at risk in a cell has the `spread`.

    Weights count subjects, and the work depends only on how many are outside the largest group.
    """

    def __init__(
        self, table: RiskTable, emphases: Sequence[Floats], group: Ints, spread: Floats
    ) -> None:
        super().__init__(table, emphases, _strata(table), group, table.sample.weights)
        self.spread = spread

    def _risk(self) -> float:
        return max(map(self._excess, self.emphases))

    def _excess(self, emphasis: Floats) -> float:
        """That of one weighting, from the third and fourth moments of the groups' scores.

        The two constants cover what simulations of uncensored groups show, which is the worst case.
        """
        share = self.counts / self.sizes[self.strata]
        terms, moments = self.spread * self.table.at_risk * emphasis, []
        for factor in (1, 1 - 2 * share, 1):
            terms = terms * emphasis
            totals = np.add.reduceat(terms, self.table.runs.first)[self.strata]
            moments.append(np.bincount(self.groups, share * (1 - share) * factor * totals))
        second, third, fourth = moments
        each = 0.08 * ratio(fourth, second**2) + 0.25 * ratio(third**2, second**3)
        return max(each.max(), each.sum() / np.sqrt(2 * len(each)))

    def _rows_moved(self) -> int:
        return self._dealt.sum() * (1 + (self.table.line.entry is not None))

    def _order(self) -> Ints:
        line = self.table.line
        entry = () if line.entry is None else (line.entry,)
        return np.lexsort((*entry, self.table.failed(None), line.exit))

    @cached_property
    def _sums(self) -> list[tuple[Floats, Floats, Floats]]:
        """For each weighting: the rows' scores and variances, and what two share by each cell."""
        table, line = self.table, self.table.line
        return [
            (
                _martingales(table, w),
                line.exposure(w**2 * self.spread),
                table.runs.accumulate(ratio(w**2 * self.spread, table.at_risk)),
            )
            for w in self.emphases
        ]

    def _scores(self, units: Ints, values: Floats) -> Iterator[tuple[Floats, Floats]]:
        # If the rows have values x, the variance is the sum of spread × (Σx² − (Σx)²/n) over the
        # risk sets. Taking the dealt rows in order of time gives that without forming the sets.
        line, count = self.table.line, len(units)
        cells, lengths = line.exit[units], self._dealt
        changes = np.broadcast_to(values, (count, *values.shape))
        if line.entry is not None:  # a late row is taken out again in the cell before its entry
            entry = line.entry[units]
            late = ~np.isin(entry, line.runs.first)
            cells, lengths = np.hstack([cells, entry - late]), 2 * lengths
            changes = np.hstack([changes, -changes * late[..., None]])
        order, each = np.argsort(cells), np.arange(count)[:, None]
        cells, changes = cells[each, order], changes[each, order]
        running = np.cumsum(changes, axis=1)
        onward = running[:, (np.cumsum(lengths) - 1).repeat(lengths)] - running + changes / 2

        for score, own, shared in self._sums:
            half = (changes * shared[cells][..., None]).swapaxes(1, 2) @ onward
            whole = (values.T * own[units][:, None]) @ values
            yield score[units] @ values, whole - half - half.swapaxes(1, 2)


class ClusterRelabelling(Relabelling):
    """For the robust variance. Each row has a `cluster`, which moves whole, with its weights."""

    def __init__(
        self,
        table: RiskTable,
        emphases: Sequence[Floats],
        cluster: Ints,
        stratum: Ints,
        group: Ints,
    ) -> None:
        super().__init__(table, emphases, stratum, group, np.ones(len(group)))
        self.cluster, self.stratum, self.group = cluster, stratum, group

    @classmethod
    def of(cls, table: RiskTable, emphases: Sequence[Floats], group: Ints) -> "Relabelling | None":
        """None if a cluster spans groups or strata, as a pair of eyes may."""
        given = table.sample.cluster
        cluster = np.arange(len(group)) if given is None else dense_rank(given)[1]
        stratum, own = parents(cluster, _strata(table)), parents(cluster, group)
        return (
            None if stratum is None or own is None else cls(table, emphases, cluster, stratum, own)
        )

    def _risk(self) -> float:
        table = self.table
        events = np.bincount(self.cluster, table.sample.weights * table.failed(None))
        clusters = np.bincount(self.group) * events.mean() ** 2 / np.mean(events**2)
        return _SUSPECT * _MANY_CLUSTERS / max(clusters.min(), 1)

    def _rows_moved(self) -> int:
        return 3 * len(self.cluster)  # they take about so many times the passes

    def _order(self) -> Ints:
        weights = self.table.sample.weights / self.table.sample.weights.mean()
        keys = weights, weights * _martingales(self.table, np.ones(len(self.table.hazard)))
        return np.lexsort((*(np.bincount(self.cluster, x).round(9) for x in keys), self.stratum))

    def _scores(self, units: Ints, values: Floats) -> Iterator[tuple[Floats, Floats]]:
        table, line, weights = self.table, self.table.line, self.table.sample.weights
        dealt = np.zeros((len(self.group), len(units), values.shape[1]))
        dealt[units, np.arange(len(units))[:, None]] = values
        x, cells = dealt.reshape(len(dealt), -1)[self.cluster], len(line.time)
        changes = group_sums(line.exit, x, cells, weights)
        if line.entry is not None:
            late = ~np.isin(line.entry, line.runs.first)
            changes -= group_sums(line.entry - late, x, cells, weights * late)
        mean = ratio(line.runs.remaining(changes), table.at_risk[:, None])
        centred = x - mean[line.exit]
        for emphasis in self.emphases:
            steps = emphasis * table.hazard
            residuals = (table.failed(None) * emphasis[line.exit])[:, None] * centred
            residuals += line.exposure(steps[:, None] * mean) - line.exposure(steps)[:, None] * x
            sums = group_sums(self.cluster, residuals, len(dealt), weights).reshape(dealt.shape)
            yield sums.sum(axis=0), sums.transpose(1, 2, 0) @ sums.swapaxes(0, 1)
