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
from hlikmodels.results.curve_frames import LongFrame, numbers
from hlikmodels.results.prediction.causes import StackedRequests
from hlikmodels.results.prediction.followed import Followed
from hlikmodels.results.prediction.requests import CurveOptions, Request
from hlikmodels.results.prediction.targets import Answer, Question

_MOST_TIMES = 2_000  # of a curve whose times are not given
_EVEN_TIMES = 200  # the same where the clock is reset
_STANDARDIZED_TIMES = 50
_TIME, _PROBABILITY = ("Time in state", "Ratio of times"), ("State probability", "Risk ratio")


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
    def _followed(self) -> Followed:
        return Followed(self.labelled)

    @cached_property
    def _follow_up(self) -> Mapping[str, np.ndarray]:
        if (kept := self.labelled.summaries) is not None and not self.design.has_rows:
            return {name: kept[f"course {name}"] for name in ("origin", "ends", "start")}
        return self._followed.outline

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
        elif not (start == 1).all(axis=1).any():
            if since > origin and model.clock == "entry":
                raise ValueError("Subjects begin in several states, so give start_state= too.")
            if since > origin:
                start = self._followed.shares_at(counted_at := np.full(start.shape[1], since))
            elif self.design.has_rows:
                counted_at = self._followed.first_events
        course = Course(graph, start, since, asked.integrated, linear=model.is_nonparametric)
        if model.clock == "entry":
            return replace(course, elapsed=self._elapsed(asked, start, since - origin))
        if asked.elapsed is not None:
            raise ValueError("elapsed= matters only to a model with clock='entry'.")
        if course.linear and self.design.has_rows:
            return replace(course, spells=self._followed.spells, counted_at=counted_at)
        return course

    def _elapsed(self, asked: StateOptions, start: Floats, since_origin: float) -> float:
        """By default the stay has just begun, unless no transition leads to its state."""
        if asked.elapsed is None:
            is_entered = start[self.labelled.model.routes.graph.targets].any()
            return 0.0 if is_entered else max(since_origin, 0)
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
        rows, states = np.divmod(frame.rows[points], course.graph.size)
        return self._followed.margins(course, strata[rows], states, frame.at[points], alpha)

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
        names = _TIME if integrated else _PROBABILITY
        is_mixed = not (course.start == 1).any(axis=0).all()
        notes = {
            f"Nobody enters before {course.since:g}, so this starts then.": course.since > 0,
            "The shares of the states at the start are taken as known.": is_mixed,
        }
        target = StateCurve(course, times, ends, doubts_zeros=given is not None)
        return Answer(target, *names, LOGIT, axes, tuple(filter(notes.get, notes)), given is None)

    def survival(self, asked: CurveOptions) -> NoReturn:
        raise ValueError("A multi-state model has no one survival. Use state_probabilities().")

    def incidence(self, asked: CurveOptions, cause: Any) -> NoReturn:
        self.survival(asked)
