"""What can be asked of a multi-state model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Rows
from hlikmodels.inference.estimates.scales import LOGIT
from hlikmodels.inference.mixtures import ProbabilityScale
from hlikmodels.inference.nonparametric.curves import SCALES
from hlikmodels.inference.quantities.increments import StackedPredictionModel
from hlikmodels.inference.quantities.occupancy import Course, occupancy
from hlikmodels.inference.standardized.states import StateCurve
from hlikmodels.inference.states.jackknife import Spells
from hlikmodels.results.curve_frames import LongFrame, numbers
from hlikmodels.results.prediction.causes import StackedRequests
from hlikmodels.results.prediction.requests import CurveOptions, Request
from hlikmodels.results.prediction.targets import Answer, Question

_MOST_TIMES = 2_000  # of a curve whose times are not given
_EVEN_TIMES = 200  # the same where the clock is reset
_STANDARDIZED_TIMES = 50


@dataclass(frozen=True, kw_only=True)
class StateOptions(CurveOptions):
    """Adds where subjects start. If `integrated`, the `times` end the spans of a time in state."""

    start_state: Any = None
    elapsed: Any = None
    integrated: bool = False
    alpha: float = 0.05


@dataclass(frozen=True)
class _StateFrame(LongFrame):
    """Gives limits to shares of 0 or 1, and turns shares of the time since any `origin` into times.

    The delta method sees no error where nobody has been seen in a state, or seen to leave it. The
    `margins` of such points say how far the truth may still be from them.
    """

    origin: float | None = None
    margins: Callable[[Ints], Floats] | None = None

    def label(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        if self.margins and "se" in columns:
            estimate, lower, upper = (columns[x].copy() for x in ("estimate", "lower", "upper"))
            points = np.flatnonzero((np.abs(estimate - 0.5) > 0.5 - 1e-12) & (columns["se"] < 1e-7))
            margins = self.margins(points) if len(points) else 0
            lower[points] = np.maximum(estimate[points] - margins, 0)
            upper[points] = np.minimum(estimate[points] + margins, 1)
            columns = {**columns, "lower": lower, "upper": upper}
        spans = 1.0 if self.origin is None else self.at - self.origin
        return super().label({name: x * spans for name, x in columns.items()})


def _counted(times: Floats, counts: Floats, at: Floats) -> Floats:
    """Add up the `counts` whose `times` come before each of those `at` which they are wanted."""
    grid, places = np.unique(at, return_inverse=True)
    some = np.flatnonzero(counts)
    cells = np.searchsorted(grid, times[some], "right")
    return np.cumsum(np.bincount(cells, counts[some], len(grid) + 1))[places]


def _spread(times: Floats, most: int) -> Floats:
    """Keep at `most` so many of some sorted `times`, the first and the last among them."""
    places = np.linspace(0, len(times) - 1, min(most, len(times)))
    return times[places.round().astype(np.intp)]


class StateRequests(StackedRequests):
    """Those of the hazards of transitions, each of which has the rows that are in its state."""

    @cached_property
    def model(self) -> StackedPredictionModel:
        found = super().model
        return replace(found, breslow=True) if self.labelled.model.is_nonparametric else found

    @cached_property
    def _spells(self) -> Spells:
        self.labelled.require_rows()
        design = self.labelled.model.design
        ends, subjects = design.outcome, design.outcome.subjects.codes
        weights = np.ones(len(subjects)) if design.weights is None else design.weights
        units, counts = subjects if design.cluster is None else design.cluster.codes, weights
        if self.fit.spec.frequencies is None or self.stacking.stack.leaders is None:
            counts = np.ones(len(units))
        start = ends.start
        if start is None:  # at risk from the origin on
            start = np.full(len(units), np.nextafter(min(0, ends.stop.min()), -np.inf))
        strata = np.zeros(len(units), np.intp) if design.strata is None else design.strata.codes
        return Spells(
            start, ends.stop, ends.sources, ends.status - 1, weights, units, counts, strata
        )

    @cached_property
    def _follow_up(self) -> Mapping[str, np.ndarray]:
        """Where time begins; and for each stratum, when it ends and where its subjects start."""
        if (kept := self.labelled.summaries) is not None and not self.design.has_rows:
            return {name: kept[f"course {name}"] for name in ("origin", "ends", "start")}
        ends, spells = self.labelled.model.design.outcome, self._spells
        first = np.zeros(len(ends.subjects.levels))
        first[ends.subjects.codes[ends.is_first]] = ends.entered[ends.is_first]
        origin, stop = ends.entered.min(), ends.stop
        if self.labelled.model.clock == "entry" and np.ptp(ends.entered[ends.is_first]):
            origin, stop = 0.0, stop - first[ends.subjects.codes]  # each has its own time 0
        last = np.full(spells.strata.max() + 1, -np.inf)
        np.maximum.at(last, spells.strata, stop)
        return {"origin": np.array([origin]), "ends": last, "start": self._start()}

    def _start(self, times: Floats | None = None) -> Floats:
        """Return the shares of the states in each stratum: those at `times`, unless all subjects
        begin in the same one. By default they are counted at its first event.
        """
        spells, size = self._spells, len(self.labelled.model.states)
        count, weights = spells.strata.max() + 1, spells.weights
        begin = spells.states[self.labelled.model.design.outcome.is_first]
        if not np.ptp(begin):
            return np.eye(size)[:, begin[:1].repeat(count)]
        if times is None and self.labelled.model.clock == "entry":
            weights = weights * self.labelled.model.design.outcome.is_first
        else:
            weights = spells.at_risk(
                (self._first_events if times is None else times)[spells.strata]
            )
        totals = np.bincount(spells.states * count + spells.strata, weights, size * count)
        with np.errstate(invalid="ignore"):
            return totals.reshape(size, count) / totals.reshape(size, count).sum(axis=0)

    @cached_property
    def _first_events(self) -> Floats:
        """The first time of each stratum at which a row ends in an event, or else at all."""
        spells = self._spells
        found = np.full((2, spells.strata.max() + 1), np.inf)
        np.minimum.at(found, (1 * (spells.kinds < 0), spells.strata), spells.stop)
        return np.where(np.isfinite(found[0]), found[0], found[1])

    def summaries(self) -> Mapping[str, np.ndarray]:
        return {**super().summaries(), **{f"course {k}": x for k, x in self._follow_up.items()}}

    def _course(self, asked: StateOptions) -> Course:
        """Say from when and where subjects go on, with a `start` for each stratum."""
        model, known = self.labelled.model, self._follow_up
        graph, origin, start = model.routes.graph, known["origin"][0], known["start"]
        since, counted_at = origin if asked.start is None else asked.start, None
        if since > known["ends"].max() and not asked.extend:
            raise ValueError(
                f"start_time={since:g} is past all follow-up, {known['ends'].max():g}."
            )
        if asked.start_state is not None:
            state = model.routes.position(asked.start_state, "start_state")
            start = np.eye(graph.size)[:, np.full(start.shape[1], state)]
        elif not (start == 1).all(axis=1).any() and (self.design.has_rows or since > origin):
            if since > origin and model.clock == "entry":
                raise ValueError("Subjects begin in several states, so give start_state= too.")
            counted_at = np.full(start.shape[1], since) if since > origin else self._first_events
            start = self._start(counted_at) if since > origin else start
        course = Course(graph, start, since, asked.integrated, linear=model.is_nonparametric)
        if model.clock == "entry":
            return replace(course, elapsed=self._elapsed(asked, start, since - origin))
        if asked.elapsed is not None:
            raise ValueError("elapsed= matters only to a model with clock='entry'.")
        if course.linear and self.design.has_rows:
            return replace(course, spells=self._spells, counted_at=counted_at)
        return course

    def _elapsed(self, asked: StateOptions, start: Floats, since_origin: float) -> float:
        """By default the stay has just begun, unless no transition leads to its state."""
        if asked.elapsed is None:
            return (
                0.0
                if start[self.labelled.model.routes.graph.targets].any()
                else max(since_origin, 0)
            )
        if len(given := numbers(asked.elapsed, "elapsed")) > 1 or given[0] < 0:
            raise ValueError(f"elapsed must be one time of 0 or more, not {asked.elapsed!r:.60}.")
        return float(given[0])

    def _times(self, course: Course, given: Any, strata: Ints, most: int) -> Floats:
        """Check the `given` times, or choose at `most` so many for these `strata`."""
        name = "horizon" if course.integrated else "times"
        if given is not None or course.integrated:
            if given is None:
                raise ValueError("Give horizon=, the time up to which the time in a state counts.")
            times = numbers(given, name)
            if course.integrated and times.min() <= course.since:
                raise ValueError(f"horizon must be above {course.since:g}, not {times.min():g}.")
            return times
        ends, baseline = self._follow_up["ends"], self.model.baseline
        last = max(ends[strata].max(initial=-np.inf), course.since)
        if course.elapsed is not None:
            return np.unique(np.linspace(course.since, last, min(most, _EVEN_TIMES) + 1))
        used = np.isin(baseline.strata % len(ends), strata)[baseline.run]
        times = baseline.times[used & (baseline.times >= course.since)]
        return _spread(np.unique(np.append(times, last)), most)

    def occupancy(self, asked: StateOptions) -> Request[LongFrame]:
        course, states = self._course(asked), self.labelled.model.states
        cases, labels, kept = self._curve_rows(asked)
        copies, each = self.labelled.unstack(np.arange(len(cases.X))), np.arange(len(states))
        strata = cases.strata[copies[0]]
        times = self._times(course, asked.times, strata, _MOST_TIMES)
        self._check_steps(len(labels))
        labels = labels.drop(columns="transition", errors="ignore")
        labels = labels.iloc[np.arange(len(labels)).repeat(len(each))]
        labels = labels.assign(state=pd.Index(states)[np.resize(each, len(labels))])
        curves = labels, (len(each) * kept[:, None] + each).ravel(), times
        names = ("mean", "horizon") if course.integrated else ("probability", "time")
        frame = _StateFrame.common(*curves, *names)
        frame = replace(frame, origin=course.since if course.integrated else None)
        if self.labelled.inference.choice != "wald":
            margins = partial(self._margins, course, strata, frame, asked.alpha)
            frame = replace(frame, margins=margins)
        ends = self._follow_up["ends"][strata][frame.rows // len(each)]
        course = replace(course, start=course.start[:, strata])
        points = frame.rows, frame.at, asked.extend | (frame.at <= ends)
        scale = ProbabilityScale(choice("conf_type", asked.conf_type, (*SCALES, "logit")), True)
        follows_t = not (course.linear or (asked.random and self.fit.is_mixed))
        quantity = replace(
            occupancy(course, copies, each, *points), scale=scale, follows_t=follows_t
        )
        return Request(quantity, cases, frame)

    def _margins(
        self, course: Course, strata: Ints, frame: LongFrame, alpha: float, points: Ints
    ) -> Floats:
        """Return Clopper and Pearson's limit for none of the subjects who are followed to `points`.

        It is 0 where the graph or the time leaves no doubt.
        """
        graph, spells, ends = course.graph, self._spells, self.labelled.model.design.outcome
        (rows, states), at = np.divmod(frame.rows[points], graph.size), frame.at[points]
        counts, found = spells.counts, np.zeros(len(points))
        for stratum in np.unique(strata[rows]):
            own, inside = np.flatnonzero(strata[rows] == stratum), spells.strata == stratum
            begins, is_first = course.start[:, stratum] > 0, ends.is_first & inside
            entered = _counted(spells.start, counts * is_first, at[own])
            lost = _counted(spells.stop, counts * (ends.is_lost & inside), at[own])
            followed = np.maximum(entered - lost, 0)
            if (
                course.since > self._follow_up["origin"][0]
                or not begins[spells.states[is_first]].all()
            ):
                there = inside & begins[spells.states] & (spells.at_risk(course.since) > 0)
                followed = np.minimum(followed / np.maximum(entered, 1), 1) * (counts @ there)
            reached = graph.reached_from(begins)
            is_open = reached[states[own]] & (reached.sum() > 1) & (at[own] > course.since)
            found[own] = is_open * -np.expm1(np.log(alpha / 2) / np.maximum(followed, 1e-3))
        return found

    def standardized(self, asked: Question, newdata: Any, rows: Rows) -> Answer:
        usual = "probability" if asked.horizon is None else "time"
        integrated = choice("kind", asked.kind or usual, ("probability", "time")) == "time"
        if asked.cause is not None or (asked.times if integrated else asked.horizon) is not None:
            raise ValueError(
                "A multi-state model takes times= for the probability of each state, or horizon= "
                "for the mean time in it, and no cause=."
            )
        course = self._course(StateOptions(None, integrated=integrated))
        given, ends = asked.horizon if integrated else asked.times, self._follow_up["ends"]
        strata = np.unique(self.labelled.unstack(self.cases(rows).strata)[0])
        if given is None and not integrated:
            strata = strata[[ends[strata].argmin()]]  # while all the rows are followed
        times = pd.unique(self._times(course, given, strata, _STANDARDIZED_TIMES))
        if integrated and course.since < 0:
            raise ValueError("A standardised time in a state needs times that are not negative.")
        axes = {"state": pd.Index(self.labelled.model.states)}
        axes["horizon" if integrated else "time"] = pd.Index(times)
        names = (
            ("Time in state", "Ratio of times")
            if integrated
            else ("State probability", "Risk ratio")
        )
        notes = {
            f"Nobody enters before {course.since:g}, so this starts then.": course.since > 0,
            "The shares of the states at the start are taken as known.": course.start.max(0).min()
            < 1,
        }
        target = StateCurve(course, times, ends)
        return Answer(target, *names, LOGIT, axes, tuple(filter(notes.get, notes)), given is None)

    def survival(self, asked: CurveOptions) -> NoReturn:
        raise ValueError("A multi-state model has no one survival. Use state_probabilities().")

    def incidence(self, asked: CurveOptions, cause: Any) -> NoReturn:
        self.survival(asked)
