"""Averages of the probabilities of states, and of the time spent in them.

As in `hazards`, rows are replaced by nodes, and if need be event times are merged into pieces.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import ndtri

from hlikmodels._arrays import blocks, sparse_rows
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.quantities.cox import CoxPredictionModel
from hlikmodels.inference.quantities.occupancy import MOST_CELLS, Course, alike
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.standardized.effects import Spread
from hlikmodels.inference.standardized.hazards import (
    ENDLESS,
    LARGEST_LOG,
    Pieces,
    for_population,
    log_risks,
    thinned,
)
from hlikmodels.inference.standardized.nodes import Nodes
from hlikmodels.inference.standardized.population import Averages, Population
from hlikmodels.inference.states.product import Markov
from hlikmodels.inference.states.renewal import Renewal
from hlikmodels.inference.survival.hazard import Baseline
from hlikmodels.responses.timeline import Runs

MOST_SLOPES = 200_000_000  # of the nodes' values, in the predictors
_EXACT_UP_TO = 1 << 20  # nodes × event times
_LEAST_PIECES, _MOST_PIECES, _LEAST_CELLS = 48, 4096, 256
_DRAWS, _LEAST_PAIRS = 1 << 12, 4  # of mirrored points of correlated effects: in all, and for a row


@dataclass(frozen=True)
class StateCurve:
    """Each state of a `course` at some `times`. Its start, and the `ends`, are by stratum.

    If it `doubts_zeros`, a state that nobody has reached or left by then gets no interval.
    """

    course: Course
    times: Floats
    ends: Floats
    doubts_zeros: bool
    is_linear = bears_tails = False

    def average(
        self,
        model: CoxPredictionModel,
        population: Population,
        cases: Cases,
        spread: Spread,
        errors: bool,
    ) -> Averages:
        model, shape, graph = for_population(model), population.shape, self.course.graph
        baseline, (run, horizon) = model.baseline, model.place(cases)
        eta = log_risks(model, cases, run)
        runs, strata = run.reshape(shape), cases.strata[: shape[1]]
        classes, groups = np.empty(shape[1], np.intp), alike(np.vstack([runs, strata]))
        for number, points in enumerate(groups):
            classes[points] = number
        mixing, nodes = _nodes(spread, classes, eta.reshape(shape).T)
        shares = (population.averaging @ mixing @ nodes.mixing).tocsc()
        layout = _Layout(self.course, baseline, self.times, len(nodes.classes) // len(groups))
        sums = _Sums(layout, nodes, shares, errors)
        members = Runs(nodes.classes)
        for points, first, last in zip(groups, members.first, members.last + 1, strict=True):
            sums.add(
                range(first, last), runs[:, points[0]], self.course.start[:, strata[points[0]]]
            )
        values, slopes = sums.values.reshape(len(nodes.classes), -1), sums.slopes
        means, slopes = shares @ values, slopes.reshape(*slopes.shape[:2], values.shape[1] * errors)
        by_jumps = sums.by_jumps.reshape(layout.pieces.count, means.size)
        if not spread.is_none:
            values, slopes = nodes.mixing @ values, np.array([nodes.mixing @ x for x in slopes])
        times, ends = np.tile(self.times, graph.size), self.ends[strata]
        late = population.averaging @ (1.0 * (times > ends[:, None])) > 0
        endless = times >= horizon.reshape(shape).min(axis=0)[:, None]
        where = " in a stratum" * bool(np.ptp(ends))
        reasons = {
            f"The time is past the end of follow-up, which is {ends.min():g}{where}.": late,
            ENDLESS: population.averaging @ (1.0 * endless) > 0,
        }
        jump_errors = model.steps.jump_errors(layout.pieces.of_step, by_jumps) if errors else None
        unseen = self.doubts_zeros and self._unseen(means)
        parts = population, means, mixing, values, slopes
        return Averages(*parts, by_jumps=jump_errors, unseen=unseen, reasons=reasons)

    def _unseen(self, means: Floats) -> Bools:
        course, spans = self.course, self.times - self.course.since
        reached = course.graph.reached_from(course.start.max(axis=1) > 0)
        is_open = np.outer(reached & (reached.sum() > 1), spans > 0).ravel()
        tops = np.tile(spans, course.graph.size) if course.integrated else 1
        return is_open & (np.minimum(means, tops - means) <= 1e-12 * tops)


def _nodes(spread: Spread, classes: Ints, eta: Floats) -> tuple[csr_array, Nodes]:
    """Do as `Spread.nodes`, whose grids grow too fast with the number of transitions.

    Several correlated effects are integrated by Sobol's points. Each row has its own, so that the
    errors cancel in an average.
    """
    if spread.is_none:
        return spread.nodes(classes, eta, 1.0)
    size, count = eta.shape
    if spread.roots.shape[2] < 2:
        z, shifts, weights = spread.quadrature(1.0)
        moves = z @ spread.roots.swapaxes(1, 2) + shifts
    else:
        from scipy.stats import qmc  # slow to import

        # A symmetric root changes smoothly with the variances, as differences in them need.
        values, vectors = np.linalg.eigh(spread.roots @ spread.roots.swapaxes(1, 2))
        roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.swapaxes(1, 2)
        pairs = 1 << int(np.log2(max(_DRAWS / size, _LEAST_PAIRS)))
        draws = qmc.Sobol(count, seed=0).random_base2(int(np.ceil(np.log2(size * pairs))))
        moves = ndtri(draws[: size * pairs].clip(1e-9)).reshape(size, pairs, count) @ roots
        moves = np.hstack([moves, -moves])[:, :, None] + spread.shifts
        weights = np.tile(spread.chances, 2 * pairs) / (2 * pairs)
    moved = eta[:, None] + moves.reshape(size, len(weights), count)
    found = Nodes.of(classes.repeat(len(weights)), moved.reshape(-1, count))
    places = np.arange(size * len(weights)).reshape(size, -1)
    integral = sparse_rows(places, np.tile(weights, size), places.size)
    same = sparse_rows(np.arange(size)[:, None], np.ones(size), size)
    return same, replace(found, mixing=integral @ found.mixing)


class _Layout:
    """The pieces of a `baseline` that a `course` meets up to some `times`, for so many `nodes`."""

    def __init__(self, course: Course, baseline: Baseline, times: Floats, nodes: int) -> None:
        self.order, times = np.argsort(times), np.sort(times)
        self.course, self._times, self._renewal = course, times, None
        affordable = _EXACT_UP_TO // max(nodes, 1)
        if course.elapsed is None:
            events = np.unique(baseline.times[baseline.times <= times[-1]])
            count = int(np.clip(affordable, _LEAST_PIECES, _MOST_PIECES))
            knots = np.union1d(thinned(events, count), times)
            # The jumps of a piece all act at the mean of its times.
            places = np.searchsorted(knots, events)
            sums, counts = (np.bincount(places, x, len(knots)) for x in (events, None))
            self._means = np.where(counts > 0, sums / np.maximum(counts, 1), knots).clip(max=knots)
            self._is_merged = len(events) > count
        else:
            cells = int(np.clip(affordable // 4, _LEAST_CELLS, MOST_CELLS))
            self._renewal = course.renewal(baseline.times, times, cells)
            knots = (np.arange(1, self._renewal.count) + 0.5) * self._renewal.grid.step
        self.pieces = pieces = Pieces(baseline, knots)
        used = np.flatnonzero(pieces.of_step >= 0)
        self.jumps = np.bincount(pieces.of_step[used], pieces.jumps[used], pieces.count)
        self._runs, self._knots = np.empty((2, pieces.count), np.intp)
        self._runs[pieces.of_step[used]] = baseline.run[used]
        self._knots[pieces.of_step[used]] = np.searchsorted(knots, baseline.times[used])

    def of(self, runs: Ints) -> tuple[Markov | Renewal, Ints, Ints, Ints, int]:
        """Return the process of these `runs`; the transition and the piece of each of its jumps;
        and their increasing places among so many hazards.
        """
        each = [np.arange(*np.searchsorted(self._runs, [run, run + 1])) for run in runs]
        kinds, pieces = np.arange(len(runs)).repeat([*map(len, each)]), np.concatenate(each)
        if (renewal := self._renewal) is not None:
            places = kinds * renewal.count + self._knots[pieces] + 1
            return renewal, kinds, pieces, places, len(runs) * renewal.count
        order = np.argsort(self._knots[pieces], kind="stable")
        kinds, pieces = kinds[order], pieces[order]
        process = self.course.markov(self._means[self._knots[pieces]], kinds, self._times)
        if self._is_merged:  # a piece has many times, so a subject may move twice in it
            process = replace(process, linear=False)
        return process, kinds, pieces, np.arange(len(kinds)), len(kinds)


class _Sums:
    """The nodes' `values` by state and time, and if `errors` are wanted their slopes.

    Attributes
    ----------
    slopes : ndarray
        In each transition's predictor.
    by_jumps : ndarray
        Those of the cells, which hold these `shares` of the nodes, in each piece of the baseline.
    """

    def __init__(self, layout: _Layout, nodes: Nodes, shares: csc_array, errors: bool) -> None:
        self._layout, self._shares, self._errors = layout, shares, errors
        self._risks = np.exp(np.minimum(nodes.coordinates, LARGEST_LOG))
        states, times = layout.course.graph.size, len(layout.order)
        if (count := self._risks.size * states * times) > MOST_SLOPES:
            raise ValueError(
                f"Rows × transitions × states × times come to {count:,}, and the limit is "
                f"{MOST_SLOPES:,}. Ask for fewer times, or pass a sample of the rows in data=."
            )
        self.values = np.empty((len(self._risks), states, times))
        self.slopes = np.zeros((*self._risks.shape[::-1], states, times * errors))
        self.by_jumps = np.zeros((layout.pieces.count, shares.shape[0], states, times))

    def add(self, nodes: range, runs: Ints, start: Floats) -> None:
        """Work out some `nodes` that have the same `runs` of the baseline, and one `start`."""
        layout = self._layout
        process, kinds, pieces, places, width = layout.of(runs)
        of_kind = np.eye(len(runs))[kinds] * layout.jumps[pieces, None]
        for part in blocks(len(nodes), 1, process.rows_at_once):
            some = slice(nodes[part].start, nodes[part].stop)
            risks = self._risks[some][:, kinds]
            hazards, starts = np.zeros((len(risks), width)), start[:, None].repeat(len(risks), 1)
            hazards[:, places] = risks * layout.jumps[pieces]
            if not self._errors:
                self.values[some, :, layout.order] = process.values(starts, hazards).swapaxes(0, 1)
                continue
            weights, found = self._shares[:, some].toarray(), process.with_slopes(starts, hazards)
            for k, (values, slopes) in zip(layout.order, found, strict=True):
                self.values[some, :, k], seen = values.T, np.searchsorted(places, slopes.shape[2])
                by_jump = slopes.take(places[:seen], axis=2) * risks[:, :seen]
                self.slopes[:, some, :, k] = (by_jump @ of_kind[:seen]).T
                np.add.at(self.by_jumps[..., k], pieces[:seen], (weights @ by_jump).T)
