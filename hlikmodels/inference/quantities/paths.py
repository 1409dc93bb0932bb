"""Survival along paths of covariates: each of a subject's rows holds over an interval."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.base import Quantity
from hlikmodels.inference.quantities.cox import (
    CoxPredictor,
    Points,
    log_cumulative_hazard,
    survival_of,
)
from hlikmodels.inference.quantities.linearised import Linearised

MOST_PIECES = 20_000_000  # points × the rows that each has been through


@dataclass(frozen=True)
class Intervals:
    """Rows in order of their `subjects` and then of time; row i is ``copies[k, i]`` for cause k."""

    subjects: Ints
    start: Floats
    stop: Floats
    copies: Ints

    def current(self, subjects: Ints, at: Floats) -> Ints:
        """Find the row that holds at each time; outside a path, its first or its last."""
        keys = self.subjects + 1j * self.stop.clip(max=np.finfo(float).max)
        last = self.subjects.searchsorted(subjects, "right") - 1
        return np.minimum(keys.searchsorted(subjects + 1j * at), last)


def survival_along(intervals: Intervals, points: Points) -> Quantity:
    """The probability of no failure, where the `rows` of the `points` number the subjects.

    After the end of a path, its last row goes on.
    """
    first = intervals.subjects.searchsorted(points.rows)
    current = intervals.current(points.rows, points.at)
    bounds, causes = np.append(0, np.cumsum(current + 1 - first)), len(intervals.copies)
    if bounds[-1] * causes > MOST_PIECES:
        raise ValueError(
            f"These paths have {bounds[-1] * causes:,} pairs of a time and an earlier row, and the "
            f"limit is {MOST_PIECES:,}. Ask for fewer subjects, or fewer times."
        )
    point = np.arange(len(first)).repeat(np.diff(bounds))
    row = first[point] + np.arange(len(point)) - bounds[point]
    stop = np.where(row == current[point], points.at[point], intervals.stop[row])
    start = intervals.start[row]
    start = start if points.since is None else np.maximum(start, points.since[point])
    start, stop = (np.tile(x, causes) for x in (np.minimum(start, stop), stop))
    cases = intervals.copies[:, row].ravel()
    entries = np.ones(len(cases)), (np.tile(point, causes), np.arange(len(cases)))
    adding = csr_array(entries, (len(first), len(cases)))

    def log_hazard(eta: CoxPredictor) -> Linearised:
        logs = log_cumulative_hazard(eta, cases, stop, start)
        pieces = np.exp(logs.value)
        total = logs.chain(pieces, pieces).combine(adding)
        value = np.where(points.followed, np.log(total.value), np.nan)
        return total.chain(value, 1 / np.where(total.value > 0, total.value, np.inf))

    return survival_of(log_hazard, intervals.copies[:, current], causes == 1)
