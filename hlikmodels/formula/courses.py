"""Each subject's course through some states, from start-stop rows that say where they lead."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula.grouping import kept_factor, own_groups
from hlikmodels.formula.rows import Grouping, Survival
from hlikmodels.formula.scope import Scope
from hlikmodels.formula.spelling import plain, refuse_twins
from hlikmodels.formula.subjects import SubjectRows
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import Factor, as_factor, first_few, label, match, missing

INITIAL = "entry"
_DEATH = re.compile(r"dead|death|died|deceased")
_GAP = (
    "The state in between is unknown. Add a row for that time; or give the later rows another id, "
    "and their states in state=."
)


@dataclass(frozen=True, kw_only=True)
class Courses(Survival):
    """Rows that are in one of the `states`, and whose `status` leads to another.

    Attributes
    ----------
    sources : ndarray
        The state of each row, as a position in `states`.
    targets : ndarray
        The same for the state that each of the `causes` leads to.
    entered : ndarray
        When each row's stay in its state began, or for a subject's first stay its follow-up.
    is_first, is_lost : ndarray
        The rows with which subjects begin, and those with which they end without a transition.
    is_whole : bool
        Whether each subject has all its rows, or none.
    """

    states: tuple[Any, ...]
    absorbing: tuple[Any, ...]
    subjects: Grouping
    sources: Ints
    targets: Ints
    entered: Floats
    is_first: Bools
    is_lost: Bools
    is_whole: bool = True


class CourseReader:
    """Follows each `subject` from the `initial` state, unless a column has the `state` of each row.

    It reads the rows before any is dropped for a covariate, since they fix the states of the rest.
    """

    def __init__(self, subject: Node, state: Node | None, initial: Any, absorbing: Any) -> None:
        self.subject, self.state, self.initial, self.absorbing = subject, state, initial, absorbing
        self._read: tuple[Ints, Courses] | None = None

    def require(self, scope: Scope, outcome: Node) -> None:
        """Drop the subjects who have no complete row. Any other must have a complete course."""
        if not scope.fitting:
            raise ValueError("A multi-state model cannot judge the outcomes of new data.")
        has_outcome = scope.complete.copy()
        for node in filter(None, [self.subject, self.state]):
            scope.require(node)
        if scope.complete.all():
            return
        who = as_factor(scope.variable(self.subject))
        if (nobody := missing(who) & has_outcome).any():
            rows = scope.frame.rows(np.flatnonzero(nobody))
            raise ValueError(f"{self.subject.text} is missing in {rows}. Fill it in, or drop them.")
        broken = np.intersect1d(who.codes[scope.complete], who.codes[~scope.complete])
        if len(broken):
            raise ValueError(
                f"{self.subject.text} = {first_few(who.levels[broken])} has a row in which "
                f"{' or '.join(scope.gaps)} is missing, so its course is unknown. Complete "
                f"{outcome.text}, or drop that row and the later ones."
            )

    def follow(self, scope: Scope, ends: Survival) -> None:
        """Work out the state of each complete row, and check the courses."""
        subjects, size = own_groups(scope, (self.subject,)), len(ends.stop)
        start = np.full(size, min(0, ends.stop.min())) if ends.start is None else ends.start
        rows = SubjectRows(subjects, start, ends.stop)
        rows.refuse_overlaps()
        states, given, targets = self._states(scope, ends.causes)
        is_first, moves = ~rows.marking(rows.after), ends.status > 0
        leads = np.append(-1, targets)[ends.status]
        goes_on, early = rows.marking(rows.before), ends.stop < ends.stop.max()
        begun = np.bincount(np.broadcast_to(given, size)[is_first]).argmax()
        absorbing = self._absorbing(states, leads[goes_on], leads[~goes_on & early], begun)
        for state in absorbing:
            rows.refuse_rows_after(leads == state, f"the absorbing state {states[state]!r}")
        rows.refuse_gaps(_GAP)
        opening = _opening_rows(rows, moves)
        previous = np.full(size, -1)
        previous[rows.after] = leads[rows.before]
        sources = np.where(is_first, given, previous)[opening]
        faults = {
            "begin in an absorbing state. Correct the state, or absorbing=": (
                np.isin(sources, absorbing)
            ),
            "go from a state to itself. Write a row without a transition as censored": (
                leads == sources
            ),
            "are not in the state that the rows before them lead to. Correct state=": (
                (sources != given) & (self.state is not None)
            ),
        }
        for fault, bad in faults.items():
            if bad.any():
                who = first_few(subjects.levels[np.unique(subjects.codes[bad])])
                where = scope.frame.rows(scope.kept[bad])
                raise ValueError(f"Some rows of {subjects.name} = {who} ({where}) {fault}.")
        courses = Courses(
            **vars(ends),
            states=states,
            absorbing=tuple(states[k] for k in absorbing),
            subjects=subjects,
            sources=sources,
            targets=targets,
            entered=start[opening],
            is_first=is_first,
            is_lost=~goes_on & ~moves,
        )
        self._read = scope.kept, courses

    def _states(self, scope: Scope, led_to: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any, Ints]:
        """List the states; find that which is given for each row, and those that are `led_to`."""
        known = pd.Index(led_to, dtype=object)
        if self.state is None:
            given = Factor(np.zeros(1, np.intp), pd.Index([self.initial], dtype=object))
        else:
            given = kept_factor(scope, self.state)
        refuse_twins(Factor(np.arange(len(known)), known), given.levels.tolist())
        others = given.levels[match(given.levels, known) < 0].tolist()
        states = pd.Index([*others, *led_to], dtype=object)
        places = match(given.levels, states)[given.codes]
        return tuple(states), places, len(others) + np.arange(len(led_to))

    def _absorbing(
        self, states: tuple[Any, ...], passed: Ints, final: Ints, usual: Any
    ) -> list[int]:
        """Unless they are given, those named like death and those where most courses end.

        Some entries to a state are `passed` by later rows, and others are `final` before the study
        ends. The `usual` state to begin in is never taken to be absorbing for that.
        """
        if self.absorbing is not None:
            wanted = [*self.absorbing] if np.ndim(self.absorbing) else [self.absorbing]
            found = match(pd.Index(wanted, dtype=object), pd.Index(states, dtype=object))
            if (found < 0).any():
                raise ValueError(
                    f"absorbing= names {wanted[found.argmin()]!r}, but the states are "
                    f"{first_few(states, 12)}."
                )
            return found.tolist()
        left, ended = (np.bincount(x + 1, minlength=len(states) + 1)[1:] for x in (passed, final))
        is_end = (ended > left + (left > 0)) & (np.arange(len(states)) != usual)
        is_death = [bool(_DEATH.fullmatch(plain(state))) for state in states]
        return np.flatnonzero(is_end | is_death).tolist()

    def kept(self, scope: Scope) -> Courses:
        """Return the rows that `scope` still has."""
        assert self._read is not None
        (rows, courses), self._read = self._read, None
        if len(rows) > len(scope.kept):
            own, subjects = scope.complete[rows], courses.subjects
            _refuse_lost_transitions(scope, courses, own)
            is_whole = not np.intersect1d(subjects.codes[own], subjects.codes[~own]).size
            by_row = {k: x for k, x in vars(courses).items() if isinstance(x, np.ndarray)}
            cut: Any = {name: x[own] for name, x in by_row.items() if name != "targets"}
            if not cut["is_first"].any():
                cut["is_first"] = cut["entered"] == cut["entered"].min()
            used = Factor(subjects.codes, subjects.levels).take(np.flatnonzero(own))
            subjects = replace(subjects, codes=used.codes, levels=used.levels)
            courses = replace(courses, **cut | {"subjects": subjects, "is_whole": is_whole})
        return courses


def _refuse_lost_transitions(scope: Scope, courses: Courses, kept: Bools) -> None:
    """Raise if a transition that occurs has no event among the `kept` rows."""
    pairs = (courses.status > 0) * (courses.sources * len(courses.states) + courses.status)
    if len(lost := np.flatnonzero(~np.isin(pairs, np.append(0, pairs[kept])))):
        source = courses.states[courses.sources[lost[0]]]
        target = courses.causes[courses.status[lost[0]] - 1]
        why = " or ".join([*(f"a missing {name}" for name in scope.gaps), *scope.idle])
        raise ValueError(
            f"Every row that ends in the transition {label(source)} -> {label(target)} has {why}. "
            "A covariate that only other transitions use needs a value, any value, in these rows."
        )


def _opening_rows(rows: SubjectRows, moves: Bools) -> Ints:
    """Find for each row the first of its stay."""
    opening, same = np.arange(len(moves)), ~moves[rows.before]
    # The pairs come in order, so a stay is a run of them.
    joins = same & np.r_[False, same[:-1] & (rows.after[:-1] == rows.before[1:])][: len(same)]
    first = np.maximum.accumulate(np.where(joins, 0, np.arange(len(same))))
    opening[rows.after[same]] = rows.before[first[same]]
    return opening
