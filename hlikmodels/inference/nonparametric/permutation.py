"""Permutation p-values of rank tests, for groups that are too small for the normal law.

Each permutation recomputes the variance as well as the score. The test is then exact if the groups
are censored alike, and still right in large samples if they are not (Neuhaus, 1993).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks, dense_rank
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.rank_tests import Guarded, Question
from hlikmodels.inference.nonparametric.sample import RiskTable
from hlikmodels.responses.timeline import ratio

TOLERATED_SIZE = 0.07  # of a 5% test
_SAFE_SIZE = 0.06  # among the first permutations, which estimate it to about 0.005
_FIRST, _MOST = 2_000, 20_000  # permutations
_MOST_WORK = 40_000_000  # permutations × rows moved × scores
_SUSPECT, _GRAVE = 0.012, 0.04  # by how much the size may exceed 5%, going by moments


class Relabelling:
    """Deal the groups out afresh among the subjects of each stratum; weights count subjects.

    The largest group takes whoever is left, so the work depends only on the size of the others.
    `emphases` weight the cells of the `table`, and `spread` is their variance for each row at risk.
    """

    def __init__(
        self, table: RiskTable, group: Ints, emphases: Sequence[Floats], spread: Floats
    ) -> None:
        self.table, self.emphases, self.spread = table, emphases, spread
        self.n_groups = int(group.max()) + 1
        self.stratum = table.runs.numbers[table.line.exit] if len(table.runs.first) > 1 else 0
        pairs, place = dense_rank(self.stratum * self.n_groups + group.astype(np.intp))
        self.strata, self.groups = np.divmod(pairs, self.n_groups)
        self.counts = np.bincount(place, table.sample.weights).astype(np.intp)
        self.sizes = np.bincount(self.strata, self.counts).astype(np.intp)
        self.largest = np.bincount(self.groups, self.counts).argmax()

    @numerics
    def judge(self, question: Question) -> Guarded | None:
        """Give the permutation p-value if, over permutations, the usual test rejects too often."""
        if (excess := max(map(self._excess, self.emphases))) < _SUSPECT:
            return None
        work = self.counts[self.groups != self.largest].sum()
        work *= (self.n_groups - 1) * len(self.emphases) * (1 + (self.table.line.entry is not None))
        if (most := min(_MOST_WORK // work, _MOST)) < _FIRST:
            doubt = "Some groups have so few events that the p-value may be too small."
            return Guarded(question.tail(question.statistic), doubt) if excess > _GRAVE else None
        rng, drawn = np.random.default_rng(0), np.empty(0)
        for count, size in ((_FIRST, _SAFE_SIZE), (most, TOLERATED_SIZE)):
            shares = (
                len(range(count - len(drawn))[x]) for x in blocks(count - len(drawn), work, 1 << 17)
            )
            drawn = np.concatenate([drawn, *(self._statistics(question, n, rng) for n in shares)])
            if question.tail(np.quantile(drawn, 1 - size, method="higher")) >= 0.05:
                return None
        reached = np.count_nonzero(drawn >= question.statistic - 1e-7 * abs(question.statistic))
        reason = f"The p-value is from {most:,} permutations, since a group is small."
        if not reached:
            reason += " None was as extreme, so it is an upper bound."
        return Guarded((1 + reached) / (1 + most), reason)

    def _excess(self, emphasis: Floats) -> float:
        """Bound roughly the excess size, from the third and fourth moments of the groups' scores.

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
    def _rows(self) -> tuple[Ints, Floats]:
        """The rows in an order that owes nothing to the data's, and their running count."""
        line, sample = self.table.line, self.table.sample
        entry = () if line.entry is None else (line.entry,)
        order = np.lexsort((*entry, sample.status > 0, line.exit))
        return order, np.cumsum(sample.weights[order])

    def _draw(self, count: int, rng: np.random.Generator) -> Ints:
        """Choose the row that gets each of the labels (permutations × labels)."""
        sizes, dealt, starts = self.sizes, self._dealt, np.cumsum(self.sizes) - self.sizes
        if sizes.sum() <= 10 * dealt.sum() + 300 * np.count_nonzero(dealt):
            stratum = np.arange(len(sizes)).repeat(sizes)
            taken = np.arange(len(stratum)) < (starts + dealt)[stratum]
            subjects = np.argsort(stratum + rng.random((count, len(stratum))))[:, taken]
        else:
            subjects = np.hstack(
                [
                    starts[s]
                    + np.array([rng.choice(sizes[s], dealt[s], False) for _ in range(count)])
                    for s in np.flatnonzero(dealt)
                ]
            )
        order, running = self._rows
        if running[-1] == len(order):
            return order[subjects]
        return order[np.searchsorted(running, subjects, "right")]

    @cached_property
    def _sums(self) -> list[tuple[Floats, Floats, Floats]]:
        """For each weighting: the rows' scores and variances, and what two share by each cell."""
        table, line = self.table, self.table.line
        return [
            (
                table.failed(None) * w[line.exit] - line.exposure(w * table.hazard),
                line.exposure(w**2 * self.spread),
                table.runs.accumulate(ratio(w**2 * self.spread, table.at_risk)),
            )
            for w in self.emphases
        ]

    def _statistics(self, question: Question, count: int, rng: np.random.Generator) -> Floats:
        """Test so many permutations.

        With a row's value x, such as a group's indicator, the variance is Σ spread × (Σx² −
        (Σx)²/n) over risk sets. Taking the dealt rows in order of time gives that without forming
        those.
        """
        line, rows, contrast = self.table.line, self._draw(count, rng), question.contrast
        if contrast is None:
            values = np.eye(self.n_groups - 1)[self._labels]
        else:
            values = np.delete(contrast - contrast[self.largest], self.largest)[self._labels, None]
        cells, lengths = line.exit[rows], self._dealt
        changes = np.broadcast_to(values, (count, *values.shape))
        if line.entry is not None:  # a late row is taken out again in the cell before its entry
            entry = line.entry[rows]
            late = ~np.isin(entry, line.runs.first)
            cells, lengths = np.hstack([cells, entry - late]), 2 * lengths
            changes = np.hstack([changes, -changes * late[..., None]])
        order, each = np.argsort(cells), np.arange(count)[:, None]
        cells, changes = cells[each, order], changes[each, order]
        running = np.cumsum(changes, axis=1)
        onward = running[:, (np.cumsum(lengths) - 1).repeat(lengths)] - running + changes / 2

        found = []
        for score, own, shared in self._sums:
            half = (changes * shared[cells][..., None]).swapaxes(1, 2) @ onward
            whole = (values.T * own[rows][:, None]) @ values
            variance = whole - half - half.swapaxes(1, 2)
            # The ridge lets a group that is in no risk set drop out.
            variance += (1e-11 * own.max() * (values**2).max() + 1e-300) * np.eye(values.shape[1])
            u = score[rows] @ values
            if contrast is None:
                return (u * np.linalg.solve(variance, u[..., None])[..., 0]).sum(axis=1)
            found.append(u[:, 0] / np.sqrt(np.abs(variance[:, 0, 0])))
        return question.extreme(np.array(found))
