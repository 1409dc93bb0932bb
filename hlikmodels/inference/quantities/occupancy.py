"""The probability of each state, or the time spent in it, under a Cox model for each transition."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import blocks, combined_rank, dense_rank, group_sums
from hlikmodels._progress import progress
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.quantities.base import Quantity
from hlikmodels.inference.quantities.cox import CoxPredictor
from hlikmodels.inference.quantities.increments import Increments
from hlikmodels.inference.quantities.linearised import Independent, Linearised
from hlikmodels.inference.states import jackknife
from hlikmodels.inference.states.product import Chain, Markov, Stretch, advance_covariance
from hlikmodels.inference.states.renewal import Grid, Renewal
from hlikmodels.inference.states.steps import Graph

MOST_CELLS = 1 << 14  # of the grid of a semi-Markov process


@dataclass(frozen=True, eq=False)
class Course:
    """How subjects go through a `graph`, from just before the time `since`.

    Attributes
    ----------
    start : ndarray
        The probabilities of the states then, with a column for each row, or one for all.
    integrated : bool
        Whether what is wanted is the time in each state since then.
    elapsed : float, optional
        If hazards depend on the time since entry to the state, how long the first stay has lasted.
    linear : bool
        Whether the estimate is Aalen and Johansen's.
    spells, counted_at : optional
        For its errors, the rows of the fit; and when the `start` was counted in them, if it was.
    """

    graph: Graph
    start: Floats
    since: float
    integrated: bool = False
    elapsed: float | None = None
    linear: bool = False
    spells: jackknife.Spells | None = None
    counted_at: Floats | None = None  # for each stratum

    def markov(self, times: Floats, kinds: Ints, at: Floats) -> Markov:
        origin = self.since if self.integrated else None
        return Markov(self.graph, times, kinds, at, self.linear, origin)

    def renewal(self, durations: Floats, at: Floats, most: int) -> Renewal:
        """Put the process on a grid that suits the `durations` at which the baselines jump."""
        assert self.elapsed is not None
        span = max(durations.max(), at.max() - self.since + self.elapsed)
        grid = Grid.of(np.append(durations, self.elapsed), span, most)
        return Renewal(self.graph, grid, at - self.since, self.elapsed, self.integrated)


def occupancy(
    course: Course, copies: Ints, states: Ints, curves: Ints, at: Floats, followed: Bools
) -> Quantity:
    """The probability of being in a state; or the share of the time so far that is spent in it.

    Row i is the case ``copies[k, i]`` for transition k, and has a curve for each of the `states` in
    turn. Each point is `at` a time of one of the `curves`, and is unknown unless it is `followed`.
    Points come in order of their curves, and those of a stratum all have the same times.
    """
    row = curves // len(states)

    def linearise(eta: CoxPredictor) -> Linearised:
        increments, counts = Increments(eta, copies), np.bincount(row, minlength=copies.shape[1])
        firsts, found = np.cumsum(counts) - counts, np.zeros((1 + eta.errors, len(at)))
        for rows in alike(np.vstack([increments.runs, eta.cases.strata[copies[0]]])):
            if not (count := counts[rows[0]]):
                continue
            times, places = dense_rank(at[firsts[rows[0]] :][: count // len(states)])
            work = _markov if course.elapsed is None else _semi_markov
            for some, table in work(course, increments, rows, times):
                own = table[:, states].take(places, axis=3).swapaxes(1, 2)
                found[:, firsts[some, None] + np.arange(count)] = own.reshape(len(own), -1, count)
        spans = at - course.since if course.integrated else 1.0
        known = followed & (at < increments.horizons[row])
        value = np.where(known, (found[0] / spans).clip(0, 1), np.nan)
        if not eta.errors:
            return Linearised(value)
        variances = np.where(known, found[1] / spans**2, np.nan)
        return Linearised.of(value, course=_Pointwise(np.empty((len(value), 0)), variances))

    return Quantity(linearise, rows=copies[:, row])


class _Pointwise(Independent):
    """Each point's whole variance. Its slopes in all the jumps would be too many to keep."""

    def variances_of_sums(self, weights: csr_array) -> Floats:
        raise ValueError("The errors of averages of these curves come from standardize().")


def alike(keys: Ints) -> list[Ints]:
    """Group the rows that agree in every line of `keys`."""
    group = combined_rank(keys, keys.shape[1])
    order = np.argsort(group, kind="stable")
    return np.split(order, np.cumsum(np.bincount(group))[:-1]) if len(group) else []


def _batches(course: Course, rows: Ints, size: int) -> Iterator[tuple[Ints, Floats]]:
    """Yield some rows at a time, with their probabilities at the start."""
    for some in progress([*blocks(len(rows), 1, size)], "Curves"):
        yield rows[some], course.start.take(rows[some], axis=1, mode="clip")


def _markov(
    course: Course, increments: Increments, rows: Ints, at: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Yield some rows, with their values and any variances by state, row and time."""
    eta = increments.eta
    kinds, steps = increments.jumps_of(increments.runs[:, rows[0]], course.since, at[-1])
    process = course.markov(eta.model.baseline.times[steps], kinds, at)
    by_model = eta.errors and course.spells is None
    for some, start in _batches(course, rows, process.rows_at_once):

        def hazards(jumps: slice, some: Ints = some) -> Floats:
            return increments.hazards(some, kinds[jumps], steps[jumps])

        table = np.zeros((1 + eta.errors, *start.shape, len(at)))
        table[0] = process.at_start(start)
        carried, kept = _Carried(process), []
        for stretch in process.stretches(start, hazards):
            jumps, outputs = stretch.jumps, stretch.outputs
            table[0, ..., outputs] = process.at_outputs(stretch)
            if by_model:
                errors = increments.errors(some, kinds[jumps], steps[jumps])
                table[1, ..., outputs] = carried.variances(stretch, steps[jumps], *errors)
            elif eta.errors:
                kept.append(jackknife.Piece.of(stretch))
        if eta.errors and course.spells is not None:
            stratum = eta.cases.strata[increments.copies[0, rows[0]]]
            when = None if course.counted_at is None else course.counted_at[stratum]
            given = hazards(slice(None))[0], course.spells.within(stratum), when
            table[1] = jackknife.variances(process, kept, *given)[:, None]
        yield some, table


class _Carried:
    """Takes the errors of some rows' probabilities from each stretch into the next."""

    def __init__(self, process: Markov) -> None:
        self._process, self._errors = process, tuple[Floats, ...]()

    def variances(self, stretch: Stretch, steps: Ints, loadings: Floats, noise: Floats) -> Floats:
        """Return those at the stretch's outputs, given the errors of its jumps at these `steps`."""
        slopes, chain, read = stretch.slopes, Chain(stretch.matrices), self._process.read
        noisy, (distinct, places) = slopes * noise, dense_rank(steps)
        partners = noisy
        if len(distinct) < len(steps):  # transitions that share a baseline have the same noise
            sums = group_sums(places, noisy.reshape(-1, len(steps)).T, len(distinct))
            partners = sums[places].T.reshape(noisy.shape)
        added = [stretch.products(loadings, slopes), stretch.products(partners, noisy)]
        before = self._errors or [np.zeros(each.shape[:-1]) for each in added]
        shared = chain.run(before[0], added[0])
        own = chain.run(before[1], added[1], advance_covariance)
        self._errors, ends, outputs = (shared[..., -1], own[..., -1]), stretch.ends, stretch.outputs
        shared, own = read(shared[..., ends], outputs, 1), read(own[..., ends], outputs)
        return np.einsum("ws...,ws...->s...", shared, shared) + np.einsum(
            "ss...->s...", read(own, outputs, 1)
        )


def _semi_markov(
    course: Course, increments: Increments, rows: Ints, at: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Do as `_markov`, where the baselines are functions of the time since entry to the state."""
    eta, runs = increments.eta, increments.runs[:, rows[0]]
    durations = eta.model.baseline.times
    process = course.renewal(durations, at, MOST_CELLS)
    kinds, steps = increments.jumps_of(runs, 0, (process.count - 0.51) * process.grid.step)
    cells = kinds * process.count + process.grid.cells(durations[steps])
    same_baseline = 1.0 * (np.unique(runs)[:, None] == runs)

    def by_cell(values: Floats) -> Floats:
        size, lines = len(runs) * process.count, values.reshape(prod(values.shape[:-1]), len(cells))
        return group_sums(cells, lines.T, size).T.reshape(*values.shape[:-1], size)

    for some, start in _batches(course, rows, process.rows_at_once):
        hazards = by_cell(increments.hazards(some, kinds, steps))
        if not eta.errors:
            yield some, process.values(start, hazards)[None]
            continue
        table = np.zeros((2, *start.shape, len(at)))
        loadings, noise = increments.errors(some, kinds, steps)
        loadings, noise = by_cell(loadings).transpose(1, 2, 0), np.sqrt(by_cell(noise**2))
        for k, (values, slopes) in enumerate(process.with_slopes(start, hazards)):
            noisy = same_baseline @ (slopes * noise).reshape(*start.shape, len(runs), -1)
            shared = slopes.swapaxes(0, 1) @ loadings
            table[..., k] = values, (noisy**2).sum(axis=(2, 3)) + (shared**2).sum(axis=2).T
        yield some, table
