"""The baseline hazard of a Cox model, and the cumulative hazard of any row with its variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks, compress, dense_rank, row_dots
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.base import Response
from hlikmodels.responses.cox import Breslow, Efron, RiskSetResponse, levels_within
from hlikmodels.responses.marginal_ties import MarginalTies
from hlikmodels.responses.partial import PartialDerivatives, RiskSetDerivatives
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.timeline import Runs


class Hazard:
    """The risk sets of a `response` at the fitted linear predictor `eta`.

    The exact likelihoods have no hazard of their own. The marginal one borrows Efron's, which
    approximates it, and the discrete one Breslow's, as in R and SAS.
    """

    def __init__(self, response: Response, eta: Floats) -> None:
        assert isinstance(response, RiskSetResponse)
        self.likelihood = response
        if not isinstance(response, Efron):
            nearest = Efron if isinstance(response, MarginalTies) else Breslow
            response = nearest(response.follow_up)
        self.response, self.eta = response, eta
        self.sets, self.follow_up = response.sets, response.follow_up
        self.exposure, totals, self.shift = expose(self.sets, response.layers, eta)
        self.derivatives = PartialDerivatives(
            self.exposure, totals, response.denominators, response.events, 0.0
        )

    @cached_property
    def own(self) -> RiskSetDerivatives:
        """The fitted likelihood's derivatives, even where `derivatives` is borrowed."""
        own = self.derivatives if self.likelihood is self.response else self.likelihood.at(self.eta)
        assert isinstance(own, RiskSetDerivatives)
        return own

    def unweighted(self, values: Floats) -> Floats:
        """Divide each row's values by its case weight; NaN for a row of weight 0."""
        if (weights := self.follow_up.weights) is None:
            return values
        return (values.T / np.where(weights > 0, weights, np.nan)).T

    @property
    def expected(self) -> Floats:
        """The events that each row was expected to have over its own follow-up."""
        return self.unweighted(self.derivatives.weights)


@dataclass(frozen=True)
class Subjects:
    """Rows whose hazard is wanted.

    Attributes
    ----------
    eta : ndarray of shape (m,)
        The finite part of the linear predictor, from the same origin as the fit's.
    strata : ndarray of int, shape (m,)
    X : ndarray of shape (m, p)
    variance : ndarray of shape (m,) or float
        Any variance of `eta` that is independent of the fit's coefficients and hazard.
    """

    eta: Floats
    strata: Ints
    X: Floats
    variance: Floats | float = 0.0


class Baseline:
    """Cumulative hazards, with Tsiatis's variance.

    Parameters
    ----------
    hazard : Hazard
        Under separation, that of the limiting response.
    X : ndarray of shape (n, p)
    root : ndarray of shape (p, k)
        ``root @ root.T`` is the covariance of X's coefficients.
    strata : ndarray of int, optional
        The strata before any limit was taken.
    directions : tuple of ndarray
        Along which the leading columns' coefficients are infinite, the first foremost.
    """

    def __init__(
        self,
        hazard: Hazard,
        X: Floats,
        root: Floats,
        strata: Ints | None = None,
        directions: tuple[Floats, ...] = (),
    ) -> None:
        self.hazard, self.X, self.root, self.directions = hazard, X, root, directions
        sets = hazard.sets
        # A run is a stratum of the limiting response. Its cells come latest first.
        self._run = dense_rank(sets.event_strata)[1]
        self._runs = runs = Runs(self._run)
        self._order = (runs.first + runs.last)[self._run] - np.arange(len(self._run))
        self._times = sets.times[self._order]
        self._grid, rank = dense_rank(self._times)
        self._keys = self._run * len(self._grid) + rank
        shift = np.broadcast_to(hazard.shift, len(rank))[self._order]
        self._tops = shift[runs.first]
        self._scale = np.exp(self._tops[self._run] - shift)

        row_of = np.zeros(sets.size, np.intp)
        row_of[sets.join[sets.event]] = np.flatnonzero(sets.event)
        self._examples = row_of[sets.event_cells[runs.first]]
        self._strata = np.zeros(len(runs.first), int) if strata is None else strata[self._examples]

    def cumulative(
        self,
        subjects: Subjects,
        rows: Ints,
        stop: Floats,
        start: Floats | None = None,
        *,
        variance: bool = True,
    ) -> tuple[Floats, Floats]:
        """Return the hazard that subject ``rows[i]`` gathers over (start[i], stop[i]].

        Also returns the variance of its logarithm, or NaN if that is not asked for.
        """
        run, doom = self._place(subjects)
        risk = np.exp(np.where(run >= 0, subjects.eta - self._tops[run], 0))[rows]
        run, doom = run[rows], doom[rows]
        last = self._locate(run, stop)
        first = None if start is None else self._locate(run, start)

        def gathered(sums: Floats, part: slice = slice(None)) -> Floats:
            return sums[last[part]] if first is None else sums[last[part]] - sums[first[part]]

        base = gathered(self._hazards)
        spread = np.full(len(rows), np.nan)
        if variance:
            spread = gathered(self._variances)
            own = compress(subjects.X) @ self.root
            for part in blocks(len(rows), self.root.shape[1]):
                slopes = own[rows[part]] * base[part, None] - gathered(self._means, part)
                spread[part] += row_dots(slopes, slopes)
            spread /= np.where(base > 0, base, np.inf) ** 2
            spread += np.broadcast_to(subjects.variance, len(own))[rows]
        value = np.where(stop >= doom, np.inf, risk * base)
        if start is not None:
            value[start >= doom] = np.nan
        return value, spread

    def steps(self, subjects: Subjects, until: float) -> Iterator[tuple[Floats, ...]]:
        """Describe each subject's hazard at its event times up to `until`.

        Yields the times, the jumps, their own variances, and how they move with the errors that
        the columns of `root` stand for.
        """
        for run, eta, x in zip(self._place(subjects)[0], subjects.eta, subjects.X, strict=True):
            first = self._runs.first[run]
            times = self._times[first : self._runs.last[run] + 1 if run >= 0 else first]
            span = slice(first, first + np.searchsorted(times, until, "right"))
            risk = np.exp(eta - self._tops[run])
            hazard, variance, means = (jumps[span] for jumps in self._jumps)
            loadings = np.outer(x @ self.root, hazard)
            loadings -= means.T
            loadings *= risk
            yield self._times[span], hazard * risk, variance * risk**2, loadings

    def horizon(self, subjects: Subjects) -> float:
        """Return the first time at which separation makes one of the subjects' hazards infinite."""
        return float(self._place(subjects)[1].min())

    @cached_property
    def _jumps(self) -> list[Floats]:
        sums = (self._hazards[:-1], self._variances[:-1], self._means[:-1])
        return [np.asfortranarray(each - self._runs.previous(each)) for each in sums]

    def _accumulate(self, by_time: Floats, power: int = 1) -> Floats:
        """Running sums in order of time, then a row of zeros for "before the first event"."""
        jumps = (by_time[self._order].T * self._scale**power).T
        return np.concatenate([self._runs.accumulate(jumps), np.zeros_like(jumps[:1])])

    def _by_time(self, by_denominator: Floats) -> Floats:
        whole, survivors = self.hazard.derivatives.denominators.shares(by_denominator)
        return whole if survivors is None else whole + survivors

    @cached_property
    def _hazards(self) -> Floats:
        return self._accumulate(self._by_time(self.hazard.derivatives.increments))

    @cached_property
    def _variances(self) -> Floats:
        derivatives = self.hazard.derivatives
        return self._accumulate(self._by_time(derivatives.increments / derivatives.sizes), 2)

    @cached_property
    def _means(self) -> Floats:
        """The integral of the risk set's mean of ``X @ root`` against the hazard."""
        derivatives = self.hazard.derivatives
        sums = derivatives.exposure.sums(compress(self.X))
        means = derivatives.denominators.by_time(derivatives.increments / derivatives.sizes, sums)
        return self._accumulate(means @ self.root)

    def _locate(self, run: Ints, times: Floats) -> Ints:
        """Find the last event of each run at or before each time; -1 if there is none."""
        distinct, rank = dense_rank(times)
        keys = run * len(self._grid) + np.searchsorted(self._grid, distinct, "right")[rank]
        distinct, rank = dense_rank(keys)
        cells = np.searchsorted(self._keys, distinct)[rank] - 1
        return np.where(self._run[cells] == run, cells, -1)

    def _place(self, subjects: Subjects) -> tuple[Ints, Floats]:
        """Find each subject's run (-1 for none), and the time when its hazard becomes infinite.

        In the limit a subject shares the hazard of its own level, escapes the events of higher
        levels, and cannot outlive an event of a lower one.
        """
        count = len(self._strata)
        keys = np.concatenate([self._strata, subjects.strata])
        if self.directions:
            keys = levels(np.vstack([self.X[self._examples], subjects.X]), self.directions, keys)
        place = np.searchsorted(keys[:count], keys[count:])
        run = np.where(np.append(keys[:count], -1)[place] == keys[count:], place, -1)
        # Later strata get lower keys, so that the running minimum restarts in each.
        size = len(self._grid)
        opening = self._keys[self._runs.first] % size - self._strata * size
        doom = self._grid[np.minimum.accumulate(opening) % size][place - 1]
        outranks = (place > 0) & (self._strata[place - 1] == subjects.strata)
        return run, np.where(outranks, doom, np.inf)


def levels(X: Floats, directions: tuple[Floats, ...], keys: Ints) -> Ints:
    """Rank the rows by their `keys`, then by how far they lie along each direction in turn."""
    for direction in directions:
        keys = levels_within(keys, X[:, : len(direction)] @ direction)
    return keys
