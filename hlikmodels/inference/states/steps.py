"""What one time's hazards do to the probabilities of the states.

Arrays end in the axes (rows, steps). A matrix has a line only for each *live* state, which can be
left; the other states come after those, and keep what they have.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammainc

from hlikmodels._typing import Bools, Floats, Ints

_SIZES = (1 / 64, 1 / 8, 1.0, 16.0)  # of hazards, whose series are summed together
_LARGEST = 600.0  # a hazard at one time that leaves nobody, and whose exponential is still finite
_NEGLIGIBLE = 1e-15


@dataclass(frozen=True, eq=False)
class Graph:
    """Transition k leads from the state ``sources[k]`` to ``targets[k]``, of `size` states."""

    sources: Ints
    targets: Ints
    size: int

    @classmethod
    def of_causes(cls, count: int) -> "Graph":
        """Return that of competing risks, in which cause k leads to state k + 1."""
        return cls(np.zeros(count, np.intp), np.arange(1, count + 1), count + 1)

    @cached_property
    def live(self) -> int:
        return int(self.sources.max()) + 1

    def reached_from(self, states: Bools) -> Bools:
        """Mark those `states`, and all to which they lead."""
        reached = states.copy()
        for _ in range(self.size):
            reached[self.targets[reached[self.sources]]] = True
        return reached


def advance(x: Floats, matrices: Floats) -> Floats:
    """Multiply each line of `x` by the `matrices`."""
    live = len(matrices)
    moved = np.einsum("nl...,lw...->nw...", x[:, :live], matrices)
    moved[:, live:] += x[:, live:]
    return moved


def leaving(total: Floats) -> tuple[Floats, Floats]:
    """Return the share that leaves a state per unit of its `total` hazard, and the slope of that.

    The hazards of one time act together, and share the loss in proportion. What stays is
    exp(−total), so the probabilities remain in [0, 1] and add up to 1.
    """
    some = np.maximum(total, 1e-100)
    lost = np.expm1(-some)
    share = -lost / some
    return share, np.where(total > 1e-6, (1 + lost - share) / some, -0.5)


class StepMatrices:
    """The matrices of `count` steps, at which each transition in `kinds` has its `hazards`.

    A matrix is the exponential of the hazards' own, or if `linear` the identity plus that, as in
    Aalen and Johansen's estimate.
    """

    def __init__(
        self, graph: Graph, hazards: Floats, kinds: Ints, steps: Ints, count: int, linear: bool
    ) -> None:
        self.graph, self._kinds, self._steps, self._linear = graph, kinds, steps, linear
        self._sources, self._targets = graph.sources[kinds], graph.targets[kinds]
        live, states = graph.live, np.arange(graph.live)
        self._cells = self._sources * count + steps
        self._rates = np.zeros((graph.size, len(hazards), live * count))
        self._rates[self._targets, :, self._cells] = hazards.T
        total = self._rates.sum(axis=0)
        if linear:
            moved, self._stay = self._rates.copy(), np.maximum(1 - total, 0)
        else:
            (self._share, self._slope), self._stay = leaving(total), np.exp(-total)
            moved = self._rates * self._share
        self.matrices = self._by_source(moved)
        self.matrices[states, states] = self._by_source(self._stay[None])[:, 0]
        # Where one transition leads to the source of another, a subject may make both at once.
        active = np.zeros((graph.size, count), bool)
        active[self._sources, steps] = not linear
        self._chained = np.unique(steps[active[self._targets, steps]])
        if len(self._chained):
            self._series = _Series(graph, self._by_source(self._rates)[..., self._chained])
            self.matrices[..., self._chained] = self._series.matrices()

    def _by_source(self, by_cell: Floats) -> Floats:
        return np.moveaxis(by_cell.reshape(*by_cell.shape[:2], self.graph.live, -1), 2, 0)

    def slopes(self, before: Floats) -> Floats:
        """Differentiate the probabilities just after its step in each hazard, from those before."""
        cells, jumps = self._cells, np.arange(len(self._cells))
        if self._linear:
            found = np.zeros((self.graph.size, before.shape[1], len(cells)))
            found[self._targets, :, jumps], found[self._sources, :, jumps] = 1, -1
        else:
            found = self._rates.take(cells, axis=2)
            found *= self._slope.take(cells, axis=1)
            found[self._targets, :, jumps] += self._share.take(cells, axis=1).T
            found[self._sources, :, jumps] = -self._stay.take(cells, axis=1).T
        found *= before[self._sources, :, self._steps].T
        if len(self._chained):
            places = np.full(before.shape[2], -1)
            places[self._chained] = np.arange(len(self._chained))
            own = np.flatnonzero(places[self._steps] >= 0)
            each = self._series.slopes(before[: self.graph.size][..., self._chained])
            picked = each[self._kinds[own], :, :, places[self._steps[own]]]
            found[..., own] = np.moveaxis(picked, 0, 2)
        return found


class _Series:
    """Exponentials by uniformisation: Poisson mixtures of powers, whose terms do not cancel."""

    def __init__(self, graph: Graph, rates: Floats) -> None:
        self._graph, self._shape = graph, rates.shape[2:]
        rates, states = rates.reshape(*rates.shape[:2], -1), np.arange(graph.live)
        rates = rates / np.maximum(rates.sum(axis=1, keepdims=True) / _LARGEST, 1)
        total = rates.sum(axis=1)
        self._rate = np.fmin(total.max(axis=0), _LARGEST)
        rates[states, states] = self._rate - total
        self._lifted = rates

    def _groups(self) -> Iterator[tuple[Ints, Floats, Floats, range]]:
        """Yield the places, the matrices and the rates of those that take the same terms."""
        sizes = np.digitize(self._rate, _SIZES)
        for size in np.flatnonzero(np.bincount(sizes)):
            places = np.flatnonzero(sizes == size)
            rate = self._rate[places]
            tails = gammainc(np.arange(1, 20 + 2 * int(rate.max() + 8)), rate.max())
            terms = range(1, 3 + np.count_nonzero(tails > _NEGLIGIBLE))
            yield places, self._lifted.take(places, axis=2), rate, terms

    def _times(self, x: Floats, lifted: Floats, rate: Floats) -> Floats:
        x[:, len(lifted) :] *= rate
        return advance(x, lifted)

    def matrices(self) -> Floats:
        found = np.empty_like(self._lifted)
        for places, lifted, rate, terms in self._groups():
            term = np.eye(*lifted.shape[:2])[..., None] * np.exp(-rate)
            total = term.copy()
            for n in terms:
                term = self._times(term, lifted, rate) / n
                total += term
            found[..., places] = total
        return found.reshape(*found.shape[:2], *self._shape)

    def slopes(self, before: Floats) -> Floats:
        """Differentiate ``before @ matrices`` in the hazard of each transition."""
        graph, before = self._graph, before.reshape(len(before), -1)
        kinds = np.arange(len(graph.sources))
        found = np.empty((len(kinds), *before.shape))
        for places, lifted, rate, terms in self._groups():
            term = np.zeros((len(kinds) + 1, graph.size, len(places)))  # the slopes, then the value
            term[-1] = before[:, places] * np.exp(-rate)
            total = np.zeros_like(term)
            for n in terms:
                moving = term[-1, graph.sources]
                term = self._times(term, lifted, rate)
                term[kinds, graph.targets] += moving
                term[kinds, graph.sources] -= moving
                term /= n
                total += term
            found[..., places] = total[:-1]
        return found.reshape(*found.shape[:2], *self._shape)
