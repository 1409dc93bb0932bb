"""Who was in which state when, as the curves of a multi-state model need to know."""

from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.occupancy import Course
from hlikmodels.inference.states.jackknife import Spells
from hlikmodels.results.labelled import LabelledFit


class Followed:
    """The subjects of a fit that has its rows."""

    def __init__(self, labelled: LabelledFit) -> None:
        labelled.require_rows()
        model, design = labelled.model, labelled.model.design
        self._ends = ends = design.outcome
        self._size, self._is_reset = len(model.states), model.clock == "entry"
        ones, start = np.ones(len(ends.stop)), ends.start
        weights = ones if design.weights is None else design.weights
        counted = labelled.fit.spec.frequencies is not None
        counts = weights if counted and model.stacking.stack.leaders is not None else ones
        if start is None:  # at risk from the origin on
            start = np.nextafter(ends.entered, -np.inf)
        strata = np.zeros(len(ones), np.intp) if design.strata is None else design.strata.codes
        units, course = (design.cluster or ends.subjects).codes, (ends.sources, ends.status - 1)
        self.spells = Spells(start, ends.stop, *course, weights, units, counts, strata)
        self._strata = int(strata.max()) + 1

    @cached_property
    def outline(self) -> dict[str, np.ndarray]:
        """Where time begins; and for each stratum, when it ends and where its subjects start."""
        ends, subjects = self._ends, self._ends.subjects.codes
        origin, stop, begun = ends.entered.min(), ends.stop, ends.entered[ends.is_first]
        if self._is_reset and np.ptp(begun):  # each subject has its own time 0
            first = np.full(subjects.max() + 1, np.inf)
            np.minimum.at(first, subjects, ends.entered)
            origin, stop = 0.0, stop - first[subjects]
        last = np.full(self._strata, -np.inf)
        np.maximum.at(last, self.spells.strata, stop)
        return {"origin": np.array([origin]), "ends": last, "start": self._start()}

    def _start(self) -> Floats:
        begin = self.spells.states[self._ends.is_first]
        if not np.ptp(begin):
            return np.eye(self._size)[:, begin[:1].repeat(self._strata)]
        if self._is_reset:
            return self._shares(self.spells.weights * self._ends.is_first)
        return self.shares_at(self.first_events)

    def shares_at(self, times: Floats) -> Floats:
        """Return those of the states just before a time for each stratum."""
        return self._shares(self.spells.at_risk(times[self.spells.strata]))

    def _shares(self, weights: Floats) -> Floats:
        cells = self.spells.states * self._strata + self.spells.strata
        totals = np.bincount(cells, weights, self._size * self._strata).reshape(self._size, -1)
        with np.errstate(invalid="ignore"):
            return totals / totals.sum(axis=0)

    @cached_property
    def first_events(self) -> Floats:
        """The first time of each stratum at which a row ends in an event, or else at all."""
        spells, found = self.spells, np.full((2, self._strata), np.inf)
        np.minimum.at(found, (1 * (spells.kinds < 0), spells.strata), spells.stop)
        return np.where(np.isfinite(found[0]), found[0], found[1])

    def margins(
        self, course: Course, strata: Ints, states: Ints, at: Floats, alpha: float
    ) -> Floats:
        """Return Clopper and Pearson's limit for none of the subjects who are followed to each
        point. It is 0 where the graph or the time leaves no doubt.
        """
        found = np.zeros(len(at))
        for stratum in np.unique(strata):
            own = np.flatnonzero(strata == stratum)
            reached = course.graph.reached_from(course.start[:, stratum] > 0)
            is_open = reached[states[own]] & (reached.sum() > 1) & (at[own] > course.since)
            followed = np.maximum(self._followed(course, stratum, at[own]), 1e-3)
            found[own] = is_open * -np.expm1(np.log(alpha / 2) / followed)
        return found

    def _followed(self, course: Course, stratum: int, at: Floats) -> Floats:
        """Count those who started as the `course` does, and are not lost by some times."""
        spells, ends = self.spells, self._ends
        counts = spells.counts * (spells.strata == stratum)
        begins = course.start[spells.states, stratum] > 0
        entered = _counted(spells.start, counts * ends.is_first, at)
        left = np.maximum(entered - _counted(spells.stop, counts * ends.is_lost, at), 0)
        if course.since <= self.outline["origin"][0] and begins[counts * ends.is_first > 0].all():
            return left
        there = begins & (spells.at_risk(course.since) > 0)
        return left / np.maximum(entered, 1) * (counts @ there)


def _counted(times: Floats, counts: Floats, at: Floats) -> Floats:
    """Add up the `counts` whose `times` come before each of those `at` which they are wanted."""
    (grid, places), some = np.unique(at, return_inverse=True), np.flatnonzero(counts)
    cells = np.searchsorted(grid, times[some], "right")
    return np.cumsum(np.bincount(cells, counts[some], len(grid) + 1))[places]
