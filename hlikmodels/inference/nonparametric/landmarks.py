"""The heights of curves at some times, or the areas under them, with their joint errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.curves import Curves
from hlikmodels.inference.nonparametric.rank_tests import MOST_ENTRIES
from hlikmodels.inference.nonparametric.sample import tie_factor
from hlikmodels.responses.timeline import ratio

MOST_ESTIMATES = 2_000


class Measured(Protocol):
    """What a comparison needs of the groups' estimates; `Landmarks` explains each member."""

    @property
    def groups(self) -> Ints: ...
    @property
    def areas(self) -> bool: ...
    @property
    def ranges(self) -> Floats: ...
    @property
    def values(self) -> Floats: ...
    @property
    def root(self) -> Floats: ...
    @property
    def events(self) -> Floats: ...
    @property
    def followed(self) -> Floats: ...
    @property
    def subjects(self) -> Floats: ...
    @property
    def clusters(self) -> tuple[Floats, float]: ...


def root_of(covariance: Floats, values: Floats, ranges: Floats) -> Floats:
    """A root of a covariance, in which an estimate at an end of its range has no error."""
    variances, vectors = np.linalg.eigh(covariance.reshape(values.size, -1))
    varies = ((values > 0) & (values < ranges)).reshape(-1, 1)
    return vectors * np.sqrt(np.maximum(variances, 0)) * varies


def check_estimates(points: int, groups: int, rows: int, held: int) -> None:
    if points * groups > MOST_ESTIMATES or points * held > MOST_ENTRIES:
        raise ValueError(
            f"{points * groups:,} estimates from {rows:,} rows are past the limit of "
            f"{MOST_ESTIMATES:,} estimates, or of {MOST_ENTRIES:,} rows × times. Ask for fewer."
        )


@dataclass(frozen=True, eq=False)
class Landmarks:
    """For each of the `causes` and `times`, each group's incidence or, as `areas`, its time lost.

    A cause of None is any. Each curve makes up a `share` of one of the `groups`, as a stratum does.
    Results have a row for each cause and time, and a column for each group.
    """

    curves: Curves
    groups: Ints
    shares: Floats
    causes: list[int | None]
    times: Floats
    areas: bool

    def __post_init__(self) -> None:
        points, rows = len(self._points), len(self._row_groups)
        held = (
            rows if self._clusters is None else max(rows, (self._clusters.max() + 1) * self.count)
        )
        check_estimates(points, self.count, rows, held)

    @property
    def count(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def ranges(self) -> Floats:
        """The most that each estimate could be."""
        return np.array(
            [[time - self.curves.origin if self.areas else 1.0] for _, time in self._points]
        )

    @cached_property
    def values(self) -> Floats:
        each = (self._steps(cause) * self._worth(time) for cause, time in self._points)
        values = np.array([np.bincount(self._cell_groups, terms, self.count) for terms in each])
        return np.where(values > self.ranges * (1 - 1e-12), self.ranges, values)

    @cached_property
    def root(self) -> Floats:
        """A root of the covariance matrix of ``values.ravel()``."""
        points, count = len(self._points), self.count
        loadings = np.array([self._loadings(self._slopes(*point)) for point in self._points])
        if (clusters := self._clusters) is None:
            robust, covariance = self.curves.variance == "robust", np.zeros((points, count) * 2)
            owners = self._row_groups if robust else self._cell_groups[self.curves.events > 0]
            owners = np.resize(owners, loadings.shape[1])
            for group in range(count):
                own = loadings[:, owners == group]
                covariance[:, group, :, group] = own @ own.T
        else:  # a cluster may have rows in several groups
            size = clusters.max() + 1
            bins = self._row_groups * size + clusters
            sums = np.reshape([np.bincount(bins, x, count * size) for x in loadings], (-1, size))
            covariance = sums @ sums.T
        return root_of(covariance, self.values, self.ranges)

    def rows_by(self, marks: Floats) -> Floats:
        """Count each group's marked rows: by weights that count, or else by Kish's formula."""
        weights = self.curves.sample.weights
        total, squares = (
            np.bincount(self._row_groups, marks * x, self.count) for x in (weights, weights**2)
        )
        return ratio(total**2, squares) if self.curves.variance == "robust" else total

    @property
    def events(self) -> Floats:
        """The events behind each estimate."""
        failed, stop = self.curves.failed, self.curves.sample.stop
        return np.array([self.rows_by(failed(cause) & (stop <= t)) for cause, t in self._points])

    @property
    def followed(self) -> Floats:
        """Those whose state at each time is known."""
        sample = self.curves.sample
        start = -np.inf if sample.start is None else sample.start
        known = ((start < t) & ((sample.stop >= t) | (sample.status > 0)) for _, t in self._points)
        return np.array(list(map(self.rows_by, known)))

    @property
    def subjects(self) -> Floats:
        """The most that are at risk at once, in all the curves of each group."""
        curves = self.curves
        most = np.maximum.reduceat(curves.at_risk, curves.runs.first)
        worth = self.rows_by(np.ones(1)) / np.bincount(self._row_groups, curves.sample.weights)
        return np.bincount(self.groups, most) * worth

    @property
    def clusters(self) -> tuple[Floats, float]:
        """How many equal clusters those of each group are worth, and how many there are in all."""
        if (clusters := self._clusters) is None:
            return np.full(self.count, np.inf), np.inf
        size = clusters.max() + 1
        totals = np.bincount(
            self._row_groups * size + clusters, self.curves.sample.weights, self.count * size
        )
        totals = totals.reshape(self.count, size)
        return totals.sum(axis=1) ** 2 / (totals**2).sum(axis=1), float(size)

    @cached_property
    def _points(self) -> list[tuple[int | None, float]]:
        return [(cause, time) for cause in self.causes for time in self.times.tolist()]

    @cached_property
    def _cell_groups(self) -> Ints:
        return self.groups[self.curves.line.block]

    @cached_property
    def _row_groups(self) -> Ints:
        return self._cell_groups[self.curves.line.exit]

    @cached_property
    def _clusters(self) -> Ints | None:
        given = self.curves.sample.cluster
        return None if given is None else dense_rank(given)[1]

    @cached_property
    def _hazards(self) -> Floats:
        """A row for each cause."""
        curves, last = (
            self.curves,
            max(self.curves.sample.status.max(), *(k or 1 for k in self.causes)),
        )
        return ratio(np.array([curves.events_of(k + 1) for k in range(last)]), curves.at_risk)

    @cached_property
    def _before(self) -> Floats:
        return self.curves.runs.previous(self.curves.event_free.value, 1.0)

    def _steps(self, cause: int | None) -> Floats:
        """How far the incidence rises in each cell."""
        if cause is None:
            return self._before - self.curves.event_free.value
        return self._before * self._hazards[cause - 1]

    def _worth(self, time: float) -> Floats:
        """What a rise in each cell adds to the estimate."""
        line = self.curves.line
        worth = np.maximum(time - line.time, 0) if self.areas else line.time <= time
        return worth * self.shares[line.block]

    def _slopes(self, cause: int | None, time: float) -> Floats:
        """Those in each cause's hazard: it adds to its own step, and lowers all the later ones."""
        curves, worth = self.curves, self._worth(time)
        later, before = curves.runs.later(self._steps(cause) * worth), self._before
        if not curves.product_limit:
            before = curves.event_free.value * curves.steepness
        counts = [[cause in (None, k + 1)] for k in range(len(self._hazards))]
        return counts * (before * worth) - later * curves.steepness

    def _loadings(self, slopes: Floats) -> Floats:
        """Write an error as a sum of independent parts: of the rows, or of each cell's outcomes."""
        curves, hazards = self.curves, self._hazards
        mean, n = (slopes * hazards).sum(axis=0), curves.at_risk
        if curves.variance == "robust":
            status, line = curves.sample.status, curves.line
            own = (status > 0) * ratio(slopes, n)[status - 1, line.exit]
            return curves.sample.weights * (own - line.exposure(ratio(mean, n)))
        if curves.variance == "aalen":
            hazards = hazards * tie_factor(hazards * n, n)
        elif curves.product_limit:  # a multinomial, whose last outcome is to survive
            slopes, hazards = (
                np.vstack([slopes - mean, -mean]),
                np.vstack([hazards, 1 - curves.hazard]),
            )
        else:
            hazards = hazards / curves.steepness
        return (slopes * np.sqrt(ratio(hazards, n)))[:, curves.events > 0].ravel()
