"""Start-stop rows of new data, along which each subject's covariates change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.build import option_column
from hlikmodels.formula.design import Design
from hlikmodels.formula.grouping import own_groups
from hlikmodels.formula.scope import Scope
from hlikmodels.formula.subjects import SubjectRows
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.times import as_typed, merge_near_ties
from hlikmodels.formula.values import composed, first_few, is_dates

_GAP = "The covariates in between are unknown, so add a row for that time."


@dataclass(frozen=True)
class Paths:
    """Rows that hold over (start, stop]; `order` sorts them by subject and then by time.

    The `subjects` are numbered as they first appear, and have these `labels`.
    """

    subjects: Ints
    labels: pd.Index
    start: Floats
    stop: Floats
    order: Ints

    def refuse_incomplete(self, kept: Ints) -> None:
        """Raise unless the rows that have all their covariates, which are `kept`, are all."""
        if len(lacking := np.unique(np.delete(self.subjects, kept))):
            raise ValueError(
                f"The path of {self.labels.name} = {first_few(self.labels[lacking])} has a row "
                "with a missing covariate. Fill it in, or end the path before it."
            )


def read_paths(design: Design, data: Any, subject: str) -> Paths:
    """Read each row's `subject` and interval, which is named as in the ``Surv()`` of the fit."""
    if data is None:
        raise ValueError("id= names the subjects of newdata, which has a row for each interval.")
    scope, who = Scope(data, memory=design.right.memory), option_column("id", subject)
    ends = _interval(design, scope)
    for node in ends:
        scope.convert(node, as_typed)
    scope.require(who)
    if len(scope.kept) < scope.size:
        raise who.error(
            f"{subject} is missing in {scope.frame.rows(np.flatnonzero(~scope.complete))}."
        )
    if not scope.size:
        raise ValueError("newdata has no rows.")
    groups = own_groups(scope, (who,))
    codes, firsts = pd.factorize(groups.codes)
    start, stop = times = np.array([scope.numbers(node) for node in ends], float)
    if not any(is_dates(scope.variable(node)) for node in ends):
        known = np.isfinite(times)  # a last interval may have no end
        times[known] = _joined(times[known])
    if (bad := ~(np.isfinite(start) & (start < stop))).any():
        raise ValueError(
            f"The path of {subject} = {first_few(groups.levels[np.unique(groups.codes[bad])])} has "
            f"a row in which {ends[1].text} is not later than {ends[0].text}, or one is missing."
        )
    rows = SubjectRows(groups, start, stop)
    rows.refuse_overlaps()
    rows.refuse_gaps(_GAP)
    labels = groups.levels[firsts].rename(subject)
    return Paths(codes, labels, start, stop, np.lexsort((start, codes)))


def _joined(times: Floats) -> Floats:
    """Make one of times that differ by rounding, such as a stop and the next start."""
    return merge_near_ties(times) if len(times) else times


def _interval(design: Design, scope: Scope) -> list[Node]:
    """Return its two ends. If the fit had no start, that is ``start``, as split_follow_up has."""
    ends = list(design.reader.times)
    if len(ends) == 2:
        return ends
    present = all(composed(name.value) in scope.frame.labels for name in ends[0].names)
    stop = ends[0] if present and "stop" not in scope.frame.labels else option_column("id", "stop")
    if not {"start", *(composed(name.value) for name in stop.names)} <= {*scope.frame.labels}:
        raise ValueError(
            f"With id=, newdata needs the columns 'start' and 'stop' (or {ends[0].text!r}), "
            "between which each row holds."
        )
    return [option_column("id", "start"), stop]
