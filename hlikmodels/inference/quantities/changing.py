"""Cumulative hazards of rows whose relative risks change with time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from hlikmodels._arrays import blocks, dense_rank
from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.linearised import Independent, Linearised
from hlikmodels.inference.quantities.predictor import Cases

MOST_LOADINGS = 100_000_000  # points × coefficients
_BLOCK = 1 << 19
_SERIAL = count()


class Drift:
    """What the changing covariates of some `cases` add to their log relative risks.

    It is measured from the centre of each step's risk set, to which the baseline of the prediction
    `model` belongs.
    """

    def __init__(self, model: Any, cases: Cases) -> None:
        assert cases.timed is not None
        self.model, self.covariates, fit = model, cases.timed, model.fit
        self.places = cases.timed.places
        if fit.separation[self.places].any():
            raise ValueError(
                "An effect that changes with time has an infinite estimate, so the curves are not "
                "known. Use fit(firth=True), or fewer periods."
            )

    def table(self, rows: Ints, steps: Ints) -> Floats:
        """Return the covariates themselves, shaped (covariates, steps, rows)."""
        return self.covariates.table(rows, self.model.baseline.times[steps])

    def logs(self, table: Floats, steps: Ints) -> Floats:
        """Return the drift, shaped (steps, rows)."""
        gamma = self.model.fit.coefficients[self.places]
        return np.tensordot(gamma, table, 1) - self.model.drifts[steps, None]

    def slopes(self, table: Floats, steps: Ints) -> Floats:
        """Return its slopes in the coefficients at `places`."""
        return table - self.model.centres[steps].T[:, :, None]

    def root(self, width: int) -> Floats:
        """Return the loadings of those coefficients, on so many variables."""
        root = self.model.root[self.places]
        return np.pad(root, [(0, 0), (0, width - root.shape[1])])


def drifting_hazards(
    model: Any, cases: Cases, run: Ints, rows: Ints, spans: tuple[Ints, Ints], errors: bool
) -> Linearised:
    """Sum the baseline's jumps, each times the exponential of the drift of its point's row.

    A point has the jumps of its `run` between two counts of steps, as `Baseline.locate` gives
    them. The errors do not say how points covary, unless they have no step in common.
    """
    drift, (since, until) = Drift(model, cases), spans
    width = model.baseline_errors.width if errors else 0
    if len(rows) * width > MOST_LOADINGS:
        raise ValueError(
            f"The errors of {len(rows):,} points are past the limit of {MOST_LOADINGS:,} points × "
            "coefficients. Ask for fewer curves, or fewer times."
        )
    found = np.zeros((len(rows), 1 + errors * (1 + width)))
    for points, own, places in progress([*_batches(run, rows, spans, found.shape[1])], "Curves"):
        first = model.baseline.runs.first[run[points[0]]]
        ends = np.maximum(since[points], first), until[points]
        steps = np.arange(ends[0].min(), ends[1].max())
        # A function need not be defined outside a row's own span, nor is its value wanted there.
        low, high = np.full(len(own), steps[-1] + 1), np.zeros(len(own), np.intp)
        np.minimum.at(low, places, ends[0])
        np.maximum.at(high, places, ends[1])
        inside = (steps[:, None] >= low) & (steps[:, None] < high)
        table = drift.covariates.table(own, model.baseline.times[steps], inside)
        risks = np.exp(np.where(inside, drift.logs(table, steps), -np.inf))
        terms = [risks * model.jumps[steps, None]]
        if errors:
            jumps = model.errors_of_jumps
            terms.append(risks**2 * jumps.remainders[steps + 1, None])
            loadings = np.tensordot(drift.root(width).T, drift.slopes(table, steps) * terms[0], 1)
            terms += list(loadings + jumps.loadings(steps + 1).T[:, :, None] * risks)
        sums = np.pad(np.cumsum(terms, axis=1), [(0, 0), (1, 0), (0, 0)])
        found[points] = (
            sums[:, ends[1] - steps[0], places] - sums[:, ends[0] - steps[0], places]
        ).T
    if not errors:
        return Linearised(found[:, 0])
    source = Independent(found[:, 2:], found[:, 1])
    return Linearised.of(found[:, 0], **{f"baseline {next(_SERIAL)}": source})


def _batches(
    run: Ints, rows: Ints, spans: tuple[Ints, Ints], width: int
) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield the points of a few rows of one run, those rows, and each point's among them."""
    points = np.flatnonzero((run >= 0) & (spans[1] > spans[0]))
    points = points[np.lexsort((rows[points], run[points]))]
    for own in np.split(points, np.flatnonzero(np.diff(run[points])) + 1) if len(points) else ():
        distinct, places = dense_rank(rows[own])
        for some in blocks(len(distinct), int(spans[1][own].max()) * width, _BLOCK):
            here = slice(*places.searchsorted([some.start, some.stop]))
            yield own[here], distinct[some], places[here] - some.start
