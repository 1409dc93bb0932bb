"""The exact conditional likelihood of tied events, by recursion over the risk set.

Rows are added one by one along a *chain*. The recursion keeps the ratios e(j) / e(j − 1) of the
elementary symmetric polynomials, which cannot overflow, and from them the chance that a subset of j
of the rows so far holds the newest. Without late entry the risk sets of a stratum are nested, so
one chain serves all its times.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hlikmodels._arrays import as_dense, blocks, group_sums, weighted_gram
from hlikmodels._kernel import kernel
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses import subset_sums
from hlikmodels.responses.base import Predictors
from hlikmodels.responses.cox import RiskSetResponse
from hlikmodels.responses.follow_up import FollowUp
from hlikmodels.responses.partial import Denominators, PartialDerivatives, RiskSetDerivatives
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import RiskSets

MOST_STATES = 200_000_000
_STEPS_PER_LINK = 170  # what one pass of the interpreter over a link costs, in scalar steps


@dataclass(frozen=True)
class _Chains:
    rows: Ints  # the row at each link
    deaths: Ints  # the events whose risk set is complete at this link, or 0
    cells: Ints  # the cell of those events
    bounds: Ints  # where each chain starts
    states: Ints  # where each link's chances are stored

    def walk(self, loop: Callable[..., Any], *arrays: Floats) -> Any:
        """Run one of the loops of `subset_sums`."""
        run = kernel(loop, _STEPS_PER_LINK * len(self.rows))
        return run(*arrays, (self.deaths, self.bounds, self.states))


class ExactTies(RiskSetResponse):
    """The chance that these rows fail, given that so many of the risk set do."""

    ties_compete = False

    def __init__(self, follow_up: FollowUp) -> None:
        super().__init__(follow_up)
        sets = self.sets
        self.single = sets.deaths == 1
        count = np.ones(self.single.sum())
        self.denominators = Denominators(sets.event_cells[self.single], sets.size, count)
        self.chains = _link(sets)

    @property
    def why_no_sample(self) -> str:
        return (
            "ties='exact' conditions on the number of events at each time, and estimates no "
            "baseline. Use ties='marginal', or bootstrap(kind='cases') or kind='cluster'"
        )

    def derivatives(self, predictors: Predictors) -> RiskSetDerivatives:
        derivatives = _ExactDerivatives(self, predictors[0])
        derivatives.draw(np.ones(len(self.chains.rows)))
        return derivatives


class _ExactDerivatives(RiskSetDerivatives):
    """It has its value at once, and its derivatives after `draw`."""

    def __init__(self, response: ExactTies, eta: Floats) -> None:
        self.response, self.eta, self.chains = response, eta, response.chains
        chains = self.chains
        exposure, totals, shift = expose(response.sets, eta)
        self.untied = PartialDerivatives(exposure, totals, response.denominators, response.events)
        self.untied.loglike += response.events @ eta - np.sum(response.single * shift)
        centre = (eta.max() + eta.min()) / 2
        self.chances = np.empty(chains.states[-1])
        risk = np.exp(eta - centre)[chains.rows]
        log_sums = chains.walk(subset_sums.add_rows, risk, self.chances)
        self.loglike = self.untied.loglike - log_sums - centre * chains.deaths.sum()

    def draw(self, emphasis: Floats) -> None:
        """Find each row's chance of being drawn, summed over the tied sets with this emphasis."""
        self.emphasis, self.flows = emphasis, np.empty_like(self.chances)
        self.included = self.chains.walk(subset_sums.draw_rows, emphasis, self.chances, self.flows)
        self.drawn = expected = np.bincount(self.chains.rows, self.included, len(self.eta))
        self.weights = self.untied.weights + expected
        self.gradient = self.untied.gradient - expected

    def information(self, X: Matrix) -> Floats:
        linked = as_dense(X[self.chains.rows])
        earlier, means = self.chains.walk(subset_sums.sum_earlier, linked, self.chances, self.flows)
        pairs = linked.T @ earlier
        tied = weighted_gram(linked, self.included) + pairs + pairs.T
        return self.untied.information(X) + tied - (means.T * self.emphasis) @ means

    def curvature(self, U: Floats) -> Floats:
        linked = U.reshape(len(U), -1)[self.chains.rows]
        earlier, means = self.chains.walk(subset_sums.sum_earlier, linked, self.chances, self.flows)
        later = self.chains.walk(subset_sums.sum_later, linked, means, self.chances, self.flows)
        tied = linked * self.included[:, None] + earlier + later
        by_row = group_sums(self.chains.rows, tied, len(U))
        return self.untied.curvature(U) + by_row.reshape(U.shape)

    def trace_gradient(self, F: Floats) -> Floats:
        linked, tied = F[self.chains.rows], np.zeros(len(self.chains.rows))
        for columns in blocks(F.shape[1], len(self.chances), 1 << 22):
            part = np.ascontiguousarray(linked[:, columns])
            tied += self.chains.walk(subset_sums.skew_rows, part, self.chances, self.flows)
        return self.untied.trace_gradient(F) + np.bincount(self.chains.rows, tied, len(F))

    def third(self, direction: Floats) -> float:
        step = 5e-3 / np.abs(direction).max()
        nearby = (self.eta + h * direction for h in (step, -step))
        above, below = (_ExactDerivatives(self.response, eta).loglike for eta in nearby)
        return float(6 * step * direction @ self.gradient - 3 * (above - below)) / step**3

    def weighted(self, by_cell: Floats) -> "_ExactDerivatives":
        other = copy(self)
        other.untied = self.untied.weighted(by_cell)
        other.draw(by_cell[self.chains.cells])
        return other

    def _expected_sums(self, X: Floats, fewer: int = 0) -> Floats:
        """Return by cell the expected sum of X over a tied set, or over one with `fewer` events."""
        chains, by_cell = self.chains, np.zeros((self.response.sets.size, X.shape[1]))
        ends, smaller = chains.deaths > 0, replace(chains, deaths=(chains.deaths - fewer).clip(0))
        _, sums = smaller.walk(subset_sums.sum_earlier, X[chains.rows], self.chances, self.flows)
        by_cell[chains.cells[ends]] = sums[ends]
        return by_cell

    def schoenfeld_residuals(self, X: Floats, events: Ints) -> Floats:
        join = self.response.sets.join
        deaths = np.bincount(join, self.response.events)[join[events], None]
        means = self._expected_sums(X)[join[events]] / deaths
        return self.untied.schoenfeld_residuals(X, events) - means

    def score_residuals(self, X: Floats) -> Floats:
        # Over the times, (failed − chance of failing) × (X − what the last event adds to the
        # expected sum). About the events' own mean, the sandwich would be too wide.
        residuals = self.untied.score_residuals(X) - X * self.drawn[:, None]
        for j, means in enumerate((self._expected_sums(X) - self._expected_sums(X, 1)).T):
            residuals[:, j] -= self.response.events * means[self.response.sets.join]
            residuals[:, j] += self.weighted(means).drawn
        return residuals


def _link(sets: RiskSets) -> _Chains:
    tied = np.flatnonzero(sets.deaths > 1)
    cells, deaths = sets.event_cells[tied], sets.deaths[tied]
    first, last = np.searchsorted(cells, [sets.join, sets.leaving(sets.layers[0])])
    # A chain ends where a row leaves the risk set, which the end of a stratum is a case of.
    ends = np.zeros(len(cells) + 1, bool)
    ends[last[last > first]] = True
    chain_of = np.cumsum(ends)
    openings = np.flatnonzero(np.diff(chain_of[:-1], prepend=-1))
    depths = np.maximum.reduceat(deaths, openings)

    copies = np.where(last > first, chain_of[last] - chain_of[first], 0)
    depth_before = np.concatenate([[0], np.cumsum(depths + 4)])  # a link itself takes 4 numbers
    needed = int((depth_before[chain_of[first] + copies] - depth_before[chain_of[first]]).sum())
    if needed > MOST_STATES:
        raise ValueError(
            f"ties='exact' needs {needed:,} states for these data, with up to {deaths.max():,} "
            f"tied events; the limit is {MOST_STATES:,}. Use ties='efron' or ties='marginal'."
        )
    rows = np.repeat(np.arange(len(first)), copies)
    chain = chain_of[first[rows]] + np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
    time = np.maximum(first[rows], openings[chain])
    order = np.argsort(time, kind="stable")
    complete, complete_cells = np.zeros((2, len(rows)), np.intp)
    links = np.searchsorted(time[order], np.arange(len(cells)), side="right") - 1
    complete[links], complete_cells[links] = deaths, cells
    bounds = np.searchsorted(chain[order], np.arange(len(openings) + 1))
    states = np.concatenate([[0], np.cumsum(depths[chain[order]])])
    return _Chains(rows[order], complete, complete_cells, bounds, states)
