"""Gray's test of cumulative incidence curves."""

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.nonparametric.rank_tests import RankTest, check_table, count_groups
from hlikmodels.inference.nonparametric.sample import SurvivalSample, tie_factor
from hlikmodels.responses.timeline import Runs, Timeline, ratio

MOST_STEPS = 5_000_000_000  # distinct times × groups²
_FEW_GROUPS = 8


class Gray:
    """Gray's (1988) test that groups share the cumulative incidence of a cause.

    The sample is right-censored, and its weights count rows. Arrays have a row for each cell of the
    strata's timeline and a column for each group, and are stored by column.
    """

    def __init__(self, sample: SurvivalSample, group: Ints, strata: Ints | None) -> None:
        self.sample, self.line = sample, Timeline.of(sample.stops, None, strata)
        self.n_groups, runs = count_groups(group), self.line.runs
        check_table(len(self.line.time), "distinct times", self.n_groups)
        if len(self.line.time) * self.n_groups**2 > MOST_STEPS:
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
        unfailed = uncensored * (1 - runs.earlier(before * ratio(own, n)))
        events, size = own.sum(axis=1, keepdims=True), uncensored.sum(axis=1, keepdims=True)
        step = ratio(events, size)
        spared = 1 - runs.accumulate(step)  # one minus the incidence that the groups share
        emphasis = np.maximum(spared + step, 0) ** rho
        observed = np.sum(emphasis * own, axis=0)
        per_row = ratio(emphasis * events, unfailed.sum(axis=1, keepdims=True))
        expected = np.sum(per_row * unfailed, axis=0)

        # An event moves the score at once, if it is of this cause, and later through the risk sets.
        noise_own = ratio(before * step, n) * tie_factor(events, size * before)
        noise_other = spared**2 * noise_other
        shares, reach = ratio(uncensored, size), emphasis * uncensored
        hazard, carried = ratio(step, spared + step), 1 - ratio(spared, survival)

        # With x_k(t) = (e_k − shares(t)) reach_k(t) and L_k(t) the sum of hazard × x_k after t, the
        # scores' covariance is the sum over k and t of noise_own (x + carried L)² + noise_other L².
        # Gathered by pairs of times, which takes times × groups² steps, that is H + H' for
        # H = Σ_k Σ_{t ≤ u} w_k(t, u) (e_k − shares(t)) (e_k − shares(u))', where w is same(t) if
        # t = u, and otherwise first(t) second(u).
        earlier_noise = runs.earlier(noise_own * carried**2 + noise_other)
        same = (noise_own + hazard**2 * earlier_noise) * reach**2 / 2
        first = (noise_own * carried + hazard * earlier_noise) * reach
        second = hazard * reach
        touching = 2 * same + first * runs.later(second) + second * runs.earlier(first)
        paired = _later_products(runs, first, second, shares)
        half = shares.T @ (same.sum(axis=1, keepdims=True) * shares + paired - touching)
        return RankTest.of(observed, expected, np.diag(touching.sum(axis=0)) + half + half.T)

    def _tally(self, rows: Bools | bool) -> Floats:
        size = self.n_groups * len(self.line.time)
        counts = np.bincount(self.place, self.sample.weights * rows, size)
        return counts.reshape(self.n_groups, -1).T


def _later_products(runs: Runs, first: Floats, second: Floats, values: Floats) -> Floats:
    """For each row t, the sum of ``(first[t] @ second[u]) * values[u]`` over later u of its run.

    Many columns are left to BLAS, in square blocks of rows. Within a block the pairs are formed;
    later blocks enter through their totals of ``second.T @ values``.
    """
    n, width = values.shape
    if width <= _FEW_GROUPS:
        result = np.zeros_like(values)
        for k in range(width):
            result += first[:, k, None] * runs.later(second[:, k, None] * values)
        return result
    length = min(width, n)

    def blocked(rows: Floats) -> Floats:
        return np.pad(rows, [(0, -n % length), (0, 0)]).reshape(-1, length, rows.shape[1])

    run = blocked(1 + runs.numbers[:, None])  # the padding is run 0
    first, second, values = blocked(first), blocked(second), blocked(values)
    pairs = np.triu(run == run.swapaxes(1, 2), 1)
    result = (first @ second.swapaxes(1, 2) * pairs) @ values
    if len(run) > 1:
        # Only the run that opens a block can have begun before it.
        opening = run[1:, :1]
        totals = (second[1:] * (run[1:] == opening)).swapaxes(1, 2) @ values[1:]
        onward = Runs(opening.ravel()).remaining(totals)
        result[:-1] += (first[:-1] * (run[:-1] == opening)) @ onward
    return result.reshape(-1, width)[:n]
