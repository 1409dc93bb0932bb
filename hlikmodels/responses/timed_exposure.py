"""Sums over risk sets whose relative risks change with time, without holding rows × times.

P has the weight of each row in each cell, and z its covariates there. A *move* of the predictor is
``f = U[i] + z @ G``, where U has a row for each row, and G one for each covariate.
"""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hlikmodels._arrays import as_dense, blocks, row_dots, scale_rows
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.low_rank import cross_factors
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import Exposure
from hlikmodels.responses.time_covariates import Separated
from hlikmodels.responses.timed_sets import Block, TimedSets

_REACH = 4.0  # of a row's log relative risk from its middle within a panel; it costs 3.5 digits
_MOST_RANK = 48
_MOST_PANELS = 64
_MOST_ENTRIES = 40_000_000  # of all the panels' factors
_TIMES = 96  # among which a panel's pivots are sought
_CHECKS = 3


class Moments(NamedTuple):
    """Sums of the covariates, where `by_row` and `gram` weigh each cell by its hazard."""

    by_cell: Floats
    by_row: Floats
    gram: Floats


class TimedExposure(Exposure):
    """P, with each event time's weights divided by the exponential of its `shift`."""

    shift: Floats

    @abstractmethod
    def part(self, layers: slice) -> Self: ...

    @abstractmethod
    def moments(self, hazard: Floats) -> Moments: ...

    @abstractmethod
    def squares(self, U: Floats, G: Floats) -> Floats:
        """Sum P |f|² for each cell."""

    @abstractmethod
    def skews(
        self, U: Floats, G: Floats, hazard: Floats, V: Floats, level: Floats
    ) -> tuple[Floats, Floats]:
        """Sum ``P (hazard |f|² − 2 f @ V + level)`` for each row, and times each covariate."""

    def expected(self, hazard: Floats) -> Floats:
        return self.spread(hazard[:, None])[:, 0]

    def totals(self, values: Floats | None = None) -> Floats:
        return self.sums((np.ones(len(self.sets.join)) if values is None else values)[:, None])[
            :, 0
        ]


def expose_in_time(timed: TimedSets, eta: Floats, gamma: Floats) -> TimedExposure:
    """Weigh the rows by ``exp(eta + z @ gamma)``, in linear time if that is of low rank."""
    if timed.separated is not None:
        panels = _panels(timed, timed.separated, eta, gamma)
        if panels is not None:
            return _LowRankExposure(timed, timed.separated, panels)
    return _BlockExposure(timed, eta, gamma)


@dataclass(frozen=True)
class _Panel:
    """In some `cells`, P is that of a `base` with constant risks, times ``by_row @ by_cell.T``."""

    base: Exposure
    shift: Floats
    cells: Ints | slice
    by_row: Floats
    by_cell: Floats

    def _parts(self, width: int) -> Iterator[tuple[slice, slice]]:
        """Cut the columns and the factors, so that their products stay small."""
        size = max(len(self.by_row), self.base.sets.size)
        for columns in blocks(width, size, 1 << 20):
            count = len(range(width)[columns])
            for some in blocks(self.by_row.shape[1], size * count, 1 << 18):
                yield columns, some

    def sums(self, U: Floats) -> Floats:
        found = np.zeros((len(self.by_cell), U.shape[1]))
        for columns, some in self._parts(U.shape[1]):
            products = np.einsum("ir,ik->ikr", self.by_row[:, some], U[:, columns], order="C")
            sums = self.base.sums(products.reshape(len(U), -1))[self.cells]
            sums = sums.reshape(len(found), *products.shape[1:])
            found[:, columns] += np.einsum("ckr,cr->ck", sums, self.by_cell[:, some])
        return found

    def spread(self, V: Floats) -> Floats:
        found, own = np.zeros((len(self.by_row), V.shape[1])), V[self.cells]
        for columns, some in self._parts(V.shape[1]):
            part = np.einsum("cr,ck->ckr", self.by_cell[:, some], own[:, columns], order="C")
            products = part
            if len(part) < len(V):
                products = np.zeros((len(V), *part.shape[1:]))
                products[self.cells] = part
            sums = self.base.spread(products.reshape(len(V), -1)).reshape(-1, *part.shape[1:])
            found[:, columns] += np.einsum("ikr,ir->ik", sums, self.by_row[:, some])
        return found


def _panels(timed: TimedSets, parts: Separated, eta: Floats, gamma: Floats) -> list[_Panel] | None:
    """Halve the span of time until each part has a low rank; None if that takes too many."""
    features, slopes, sets = parts.features, parts.slopes(gamma), timed.sets
    outline = features[parts.landmarks]
    distance = np.cumsum(
        np.abs(np.diff(slopes, axis=0, prepend=slopes[:1])) @ np.ptp(outline, axis=0)
    )
    panels, spans, entries = list[_Panel](), [(0, len(slopes))], 0
    while spans:
        if len(panels) + len(spans) > _MOST_PANELS or entries > _MOST_ENTRIES:
            return None
        first, last = spans.pop()
        own = distance[first:last]
        middle = (slopes[first:last].max(axis=0) + slopes[first:last].min(axis=0)) / 2
        factors = _factors(parts, slopes[first:last] - middle, own)
        if factors is None:
            half = first + int(np.clip(own.searchsorted(own[[0, -1]].mean()), 1, len(own) - 1))
            spans += [(half, last), (first, half)]
            continue
        base, _, shift = expose(sets, eta + features @ middle)
        inside = (timed.event_of >= 0) & (timed.time_of >= first) & (timed.time_of < last)
        cells = slice(None) if len(own) == len(slopes) else np.flatnonzero(inside)
        by_cell = factors[1].T[(timed.time_of[cells] - first) % len(own)] * inside[cells, None]
        shifts = np.where(inside[sets.event_cells], shift, 0)
        panels.append(_Panel(base, shifts, cells, np.ascontiguousarray(factors[0]), by_cell))
        entries += factors[0].size + 4 * len(features)
    return panels


def _factors(parts: Separated, slopes: Floats, distance: Floats) -> tuple[Floats, Floats] | None:
    """Factor ``exp(features @ slopes.T)``, whose `slopes` cover a `distance` along their path."""
    features, rows = parts.features, parts.landmarks
    places = (1 - np.cos(np.linspace(0, np.pi, _TIMES))) / 2
    times = distance.searchsorted(distance[0] + places * (distance[-1] - distance[0]))
    times = np.unique(times.clip(max=len(slopes) - 1))
    if np.abs(features[rows] @ slopes[times].T).max() > _REACH:
        return None

    def entries(some: Ints, at: Ints) -> Floats:
        return np.exp(features[some] @ slopes[at].T)

    return cross_factors(entries, (len(features), len(slopes)), (rows, times), _MOST_RANK, _CHECKS)


class _LowRankExposure(TimedExposure):
    """Each sum is a few running sums, as the covariates and their exponential both separate."""

    def __init__(self, timed: TimedSets, parts: Separated, panels: list[_Panel]) -> None:
        self.sets, self._timed, self._parts, self._panels = timed.sets, timed, parts, panels
        self.shift = np.sum([panel.shift for panel in panels], axis=0)

    def part(self, layers: slice) -> Self:
        part = copy(self)
        part._panels = [replace(each, base=each.base.part(layers)) for each in self._panels]
        return part

    def sums(self, U: Matrix) -> Floats:
        found, U = np.zeros((self.sets.size, U.shape[1])), as_dense(U)
        for panel in self._panels:
            found[panel.cells] = panel.sums(U)
        return found

    def spread(self, V: Floats) -> Floats:
        return sum((panel.spread(V) for panel in self._panels[1:]), self._panels[0].spread(V))

    def _units(self) -> Iterator[Floats]:
        return self._parts.each_feature(self._timed.time_of)

    def moments(self, hazard: Floats) -> Moments:
        parts, features = self._parts, self._parts.features
        pieces = self.spread(hazard[:, None] * parts.by_time[self._timed.time_of])
        by_row = (pieces * (features @ parts.loadings)) @ parts.owners
        by_cell, gram = np.zeros((len(hazard), by_row.shape[1])), np.zeros((by_row.shape[1],) * 2)
        for k, unit in enumerate(self._units()):
            # The products with the features before it count twice, and its own square once.
            products = features[:, [k]] * np.column_stack(
                [features[:, : k + 1], np.ones(len(features))]
            )
            products[:, k] /= 2
            sums = self.sums(products)
            by_cell += unit * sums[:, -1:]
            for other, each in zip(self._units(), sums.T[:-1], strict=False):
                gram += unit.T @ scale_rows(hazard * each, other)
        return Moments(by_cell, by_row, gram + gram.T)

    def _square(self, U: Floats, G: Floats) -> tuple[Floats, Floats]:
        """Write |f|² as a product of a matrix for the rows and one for the cells."""
        parts, features = self._parts, self._parts.features
        by_row = [row_dots(U, U), 2 * (U @ (parts.owners @ G).T) * (features @ parts.loadings)]
        by_cell = [np.ones(self.sets.size), parts.by_time[self._timed.time_of]]
        for k, unit in enumerate(self._units()):
            pulled = unit @ (G @ G.T)
            for j, other in zip(range(k + 1), self._units(), strict=False):
                by_row.append(features[:, k] * features[:, j] * (1 + (j < k)))
                by_cell.append(row_dots(pulled, other))
        return np.column_stack(by_row), np.column_stack(by_cell)

    def squares(self, U: Floats, G: Floats) -> Floats:
        by_row, by_cell = self._square(U, G)
        return row_dots(self.sums(by_row), by_cell)

    def skews(
        self, U: Floats, G: Floats, hazard: Floats, V: Floats, level: Floats
    ) -> tuple[Floats, Floats]:
        features, (by_row, by_cell), pulled = self._parts.features, self._square(U, G), V @ G.T
        used = U.any(axis=0)
        by_row = np.column_stack([by_row, U[:, used], features, np.ones(len(U))])
        crossed = [-2 * row_dots(unit, pulled) for unit in self._units()]
        by_cell = np.column_stack([hazard[:, None] * by_cell, -2 * V[:, used], *crossed, level])
        pairs = zip(features.T, self._units(), strict=True)
        along = [row_dots(self.sums(x[:, None] * by_row), by_cell) @ unit for x, unit in pairs]
        return row_dots(by_row, self.spread(by_cell)), np.sum(along, axis=0)


class _BlockExposure(TimedExposure):
    """For any covariates. Each sum goes through every pair of a row and an event time."""

    def __init__(self, timed: TimedSets, eta: Floats, gamma: Floats) -> None:
        self.sets, self._timed, self._predictor = timed.sets, timed, (eta, gamma)
        self._layers, self.shift = slice(None), np.empty(len(timed.sets.times))
        self._totals = self.sums(np.ones((len(eta), 1)))[:, 0]  # which finds the shifts too

    def part(self, layers: slice) -> Self:
        part = copy(self)
        part._layers = layers
        vars(part).pop("_kept", None)
        part._totals = part.sums(np.ones((len(self.sets.join), 1)))[:, 0]
        return part

    def totals(self, values: Floats | None = None) -> Floats:
        return self._totals if values is None else super().totals(values)

    def _weighed(self, block: Block) -> tuple[Block, Floats]:
        risks, weights = block.moves(self._predictor), block.weights[self._layers]
        self.shift[block.events] = highest = risks.max(axis=1)
        risks -= highest[:, None]
        return block, block.by_cell(np.exp(risks, out=risks)) * sum(weights[1:], weights[0])

    @cached_property
    def _kept(self) -> list[tuple[Block, Floats]]:
        return list(map(self._weighed, self._timed.blocks()))

    def _blocks(self) -> Iterator[tuple[Block, Floats]]:
        """Yield each block with its part of P."""
        return (
            iter(self._kept) if self._timed.is_small else map(self._weighed, self._timed.blocks())
        )

    def sums(self, U: Matrix) -> Floats:
        found = np.zeros((self.sets.size, U.shape[1]))
        for block, P in self._blocks():
            found[block.cells] = P @ U[block.rows]
        return found

    def spread(self, V: Floats) -> Floats:
        found = np.zeros((len(self.sets.join), V.shape[1]))
        for block, P in self._blocks():
            found[block.rows] += P.T @ V[block.cells]
        return found

    def moments(self, hazard: Floats) -> Moments:
        m, sets = self._timed.covariates.size, self.sets
        by_cell, by_row, gram = (np.zeros((n, m)) for n in (sets.size, len(sets.join), m))
        for block, P in self._blocks():
            z, own = block.by_cell(block.z), hazard[block.cells]
            weighted = z * P
            by_cell[block.cells] = weighted.sum(axis=2).T
            by_row[block.rows] += (own @ weighted).T
            weighted *= own[:, None]
            gram += weighted.reshape(m, -1) @ z.reshape(m, -1).T
        return Moments(by_cell, by_row, gram)

    def _square(self, block: Block, U: Floats, G: Floats) -> Floats:
        own = U[block.rows]
        pulled = np.tensordot(G @ G.T, block.z, 1) + 2 * (G @ own.T)[:, None]
        return block.by_cell(np.einsum("atr,atr->tr", pulled, block.z) + row_dots(own, own))

    def squares(self, U: Floats, G: Floats) -> Floats:
        found = np.zeros(self.sets.size)
        for block, P in self._blocks():
            found[block.cells] = row_dots(P, self._square(block, U, G))
        return found

    def skews(
        self, U: Floats, G: Floats, hazard: Floats, V: Floats, level: Floats
    ) -> tuple[Floats, Floats]:
        by_row, along = np.zeros(len(U)), np.zeros(len(G))
        for block, P in self._blocks():
            z, own = block.by_cell(block.z), V[block.cells]
            crossed = own @ U[block.rows].T + np.einsum("acr,ca->cr", z, own @ G.T)
            terms = hazard[block.cells, None] * self._square(block, U, G) - 2 * crossed
            terms = P * (terms + level[block.cells, None])
            by_row[block.rows] += terms.sum(axis=0)
            along += np.tensordot(z, terms, 2)
        return by_row, along
