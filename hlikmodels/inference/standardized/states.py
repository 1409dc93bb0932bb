"""Averages of the probabilities of states, and of the time spent in them.

As in `hazards`, rows are replaced by nodes, and if need be event times are merged into pieces.
"""

from dataclasses import dataclass, replace

import numpy as np

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.cox import CoxPredictionModel
from hlikmodels.inference.quantities.occupancy import MOST_CELLS, Course, alike
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.standardized.effects import Spread
from hlikmodels.inference.standardized.hazards import (
    ENDLESS,
    LARGEST_LOG,
    Pieces,
    for_population,
    thinned,
)
from hlikmodels.inference.standardized.population import Averages, Population
from hlikmodels.inference.states.product import Markov
from hlikmodels.inference.states.renewal import Renewal
from hlikmodels.inference.survival.hazard import Baseline
from hlikmodels.responses.timeline import Runs

MOST_SLOPES = 200_000_000  # of the nodes' values, in the predictors
_EXACT_UP_TO = 1 << 20  # nodes × event times
_LEAST_PIECES, _MOST_PIECES, _LEAST_CELLS = 48, 4096, 256


@dataclass(frozen=True)
class StateCurve:
    """Each state of a `course` at some `times`. Its start, and the `ends`, are by stratum."""

    course: Course
    times: Floats
    ends: Floats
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
        eta = np.where(run >= 0, model.at(cases).finite.value - baseline.origins[run], 0)
        runs, strata = run.reshape(shape), cases.strata[: shape[1]]
        classes, groups = np.empty(shape[1], np.intp), alike(np.vstack([runs, strata]))
        for number, points in enumerate(groups):
            classes[points] = number
        mixing, nodes = spread.nodes(classes, eta.reshape(shape).T, 1.0)
        shares = (population.averaging @ mixing @ nodes.mixing).tocsc()
        risks, size = (
            np.exp(np.minimum(nodes.coordinates, LARGEST_LOG)),
            (graph.size, len(self.times)),
        )
        if (count := risks.size * size[0] * size[1]) > MOST_SLOPES:
            raise ValueError(
                f"Rows × transitions × states × times come to {count:,}, and the limit is "
                f"{MOST_SLOPES:,}. Ask for fewer times, or pass a sample of the rows in data=."
            )
        layout = _Layout(self.course, baseline, np.sort(self.times), len(risks) // len(groups))
        values, slopes = np.empty((len(risks), *size)), np.zeros((shape[0], len(risks), *size))
        by_jumps, members = (
            np.zeros((layout.pieces.count, shares.shape[0], *size)),
            Runs(nodes.classes),
        )
        for points, first, last in zip(groups, members.first, members.last + 1, strict=True):
            process, kinds, pieces, places, width = layout.of(runs[:, points[0]])
            of_kind = np.eye(shape[0])[kinds] * layout.jumps[pieces, None]
            for some in blocks(last - first, 1, process.rows_at_once):
                some = slice(first + some.start, min(first + some.stop, last))
                own, weights = risks[some][:, kinds], shares[:, some].toarray()
                hazards = np.zeros((len(own), width))
                hazards[:, places] = own * layout.jumps[pieces]
                start = self.course.start[:, strata[points[:1]]].repeat(len(own), axis=1)
                found = process.with_slopes(start, hazards)
                for k, (value, by_hazard) in zip(np.argsort(self.times), found, strict=True):
                    values[some, :, k], seen = value.T, np.searchsorted(places, by_hazard.shape[2])
                    if errors:
                        by_jump = by_hazard.take(places[:seen], axis=2) * own[:, :seen]
                        slopes[:, some, :, k] = (by_jump @ of_kind[:seen]).T
                        np.add.at(by_jumps[..., k], pieces[:seen], (weights @ by_jump).T)
        values, slopes = values.reshape(len(risks), -1), slopes.reshape(*slopes.shape[:2], -1)
        means, by_jumps = (
            shares @ values,
            by_jumps.reshape(len(by_jumps), shares.shape[0] * values.shape[1]),
        )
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
        return Averages(
            population, means, mixing, values, slopes, None, jump_errors, reasons=reasons
        )


class _Layout:
    """The pieces of a `baseline` that a `course` meets up to some `times`, for so many `nodes`."""

    def __init__(self, course: Course, baseline: Baseline, times: Floats, nodes: int) -> None:
        self._course, self._times, self._renewal = course, times, None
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
        process = self._course.markov(self._means[self._knots[pieces]], kinds, self._times)
        if self._is_merged:  # a piece has many times, so a subject may move twice in it
            process = replace(process, linear=False)
        return process, kinds, pieces, np.arange(len(kinds)), len(kinds)
