"""Who is at risk when, and sums over those rows in linear time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd, matmul

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array

from hlikmodels._arrays import Segments, as_dense, by_row, dense_rank
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.follow_up import FollowUp


class RiskSets:
    """The risk sets of a stratified sample, as *cells* along which rows join and leave.

    Each stratum has a cell per event time, the latest first, between two spare cells. Row i is at
    risk in cells ``join[i] <= c < leave[i]``, so a sum over each risk set is a running sum and the
    rows need no sorting. With `split_ties`, a time with several events has two cells: its
    survivors, then its whole risk set.
    """

    def __init__(self, follow_up: FollowUp, split_ties: bool) -> None:
        stop, start, strata = follow_up.stop, follow_up.start, follow_up.strata
        n, event = len(stop), follow_up.events > 0
        times, rank = dense_rank(stop if start is None else np.concatenate([stop, start]))
        slot = len(times) - 1 - rank
        if strata is None:
            slot_stratum, slot_time = np.zeros(len(times), np.intp), times[::-1]
        else:
            keys, slot = dense_rank(np.resize(strata, len(slot)) * len(times) + slot)
            slot_stratum, slot_time = keys // len(times), times[::-1][keys % len(times)]
        labels, slot_run = dense_rank(slot_stratum)

        deaths = np.bincount(slot[:n], event, len(slot_time)).astype(np.intp)
        split = (deaths > 1) & split_ties
        width = (deaths > 0).astype(np.intp) + split
        first_cell = np.cumsum(width) - width + 2 * slot_run + 1
        self.segments = Segments(np.bincount(slot_run, width, len(labels)).astype(np.intp) + 2)
        self.size = int(self.segments.lengths.sum())

        self.join = first_cell[slot[:n]]
        if split.any():
            self.join += event & split[slot[:n]]
        self.leave = None if start is None else first_cell[slot[n:]]
        self.event = event
        busy = np.flatnonzero(deaths)
        # For each event time; an event cell holds its whole risk set.
        self.event_cells = (first_cell + split)[busy]
        self.survivor_cells = first_cell[busy]
        self.deaths = deaths[busy]
        self.times = slot_time[busy]
        self.event_strata = slot_stratum[busy]
        self.layers = self._layers(follow_up)

    def leaving(self, layer: "Layer") -> Ints:
        """Return the cell at which each row leaves: at last, the spare one that ends a stratum."""
        if layer.leave is not None:
            return layer.leave
        return (self.segments.starts + self.segments.lengths - 1)[self.segments.runs[self.join]]

    def _layers(self, follow_up: FollowUp) -> list["Layer"]:
        """Describe the rows' weights in each risk set, before their relative risks."""
        weights = np.ones(len(self.join)) if follow_up.weights is None else follow_up.weights
        followed = Layer(self.join, self.leave, weights)
        if (fading := follow_up.censoring_weights) is None:
            return [followed]
        latest, layers = self.segments.starts[self.segments.runs[self.join]] + 1, [followed]
        for group, curve in enumerate(np.atleast_2d(fading.G)):
            G, own = np.zeros(self.size), fading.groups is None or fading.groups == group
            G[self.join[self.event]] = curve[self.event]
            G[self.survivor_cells] = G[self.event_cells]
            layers.append(Layer(latest, self.join, weights * fading.weight * own, G))
        return layers

    def largest(self, layer: "Layer", values: Ints) -> Ints:
        """Return the largest of the non-negative `values` at risk in each cell, or -1."""
        leave = self.leaving(layer)
        rows = np.flatnonzero((leave > layer.join) & (layer.weight > 0))
        low, high = layer.join[rows], leave[rows]
        # Two stretches whose length is a power of two cover each row's span.
        powers = np.frexp(high - low)[1] - 1
        best = np.full(self.size, -1)
        for power in range(powers.max(initial=-1), -1, -1):
            length = 1 << power
            best[length:] = np.maximum(best[length:], best[:-length])
            chosen = powers == power
            np.maximum.at(best, low[chosen], values[rows[chosen]])
            np.maximum.at(best, high[chosen] - length, values[rows[chosen]])
        return best


@dataclass(frozen=True)
class Layer:
    """Row i counts ``weight[i] * multiplier[c]`` in the cells from `join` up to `leave`."""

    join: Ints
    leave: Ints | None
    weight: Floats
    multiplier: Floats | None = None

    @property
    def moves(self) -> tuple[Ints, Floats]:
        """For each row, the cells at which it changes the running sum, and by how much."""
        if self.leave is None:
            return self.join[:, None], self.weight[:, None]
        cells = np.column_stack([self.join, self.leave])
        return cells, np.column_stack([self.weight, -self.weight])

    def multiply(self, by_cell: Floats) -> Floats:
        return by_cell if self.multiplier is None else by_cell * by_row(self.multiplier, by_cell)


class Exposure:
    """The matrix P of each row's weight in each risk set, applied without being formed."""

    def __init__(self, sets: RiskSets, layers: list[Layer]) -> None:
        self.sets, self.layers = sets, layers

    def part(self, layers: slice) -> "Exposure":
        return Exposure(self.sets, self.layers[layers])

    @cached_property
    def _changes(self) -> list[csc_array]:
        """For each layer, the matrix of what each row adds to the running sum at each cell."""
        matrices = []
        for cells, weights in (layer.moves for layer in self.layers):
            n, each = cells.shape
            bounds = np.arange(0, cells.size + 1, each)
            entries = weights.ravel(), cells.ravel(), bounds
            matrices.append(csc_array(entries, (self.sets.size, n)))
        return matrices

    @cached_property
    def _transposes(self) -> list[csr_array]:
        return [matrix.T for matrix in self._changes]

    def totals(self, values: Floats | None = None) -> Floats:
        """Return the total weight in each cell, or `sums` of a vector without sparse matrices."""
        changes = []
        for layer in self.layers:
            weight = layer.weight if values is None else layer.weight * values
            changes.append(np.bincount(layer.join, weight, self.sets.size))
            if layer.leave is not None:
                changes[-1] -= np.bincount(layer.leave, weight, self.sets.size)
        return self._accumulate(changes)

    def expected(self, hazard: Floats) -> Floats:
        """Return `spread` of a vector, without the sparse matrices that one use does not repay."""
        parts = []
        for layer, tails in zip(self.layers, self._tails(hazard), strict=True):
            parts.append(tails.take(layer.join))
            if layer.leave is not None:
                parts[-1] -= tails.take(layer.leave)
            parts[-1] *= layer.weight
        return reduce(iadd, parts)

    def sums(self, U: Matrix) -> Floats:
        """Return ``P @ U``: a row per cell."""
        return self._accumulate([as_dense(matrix @ U) for matrix in self._changes])

    def spread(self, V: Floats) -> Floats:
        """Return ``P.T @ V``: for each row, a weighted sum over the cells where it is at risk."""
        return reduce(iadd, map(matmul, self._transposes, self._tails(V)))

    def matrix(self) -> csr_array:
        """Return P itself, which is affordable only if the strata are small."""
        parts = []
        for layer in self.layers:
            leave = self.sets.leaving(layer)
            bounds = np.append(0, np.cumsum(leave - layer.join))
            rows = np.repeat(np.arange(len(leave)), np.diff(bounds))
            cells = (layer.join - bounds[:-1])[rows] + np.arange(len(rows))
            data = layer.weight[rows] * layer.multiply(np.ones(self.sets.size))[cells]
            parts.append(csc_array((data, cells, bounds), (self.sets.size, len(leave))))
        return sum(parts[1:], parts[0]).tocsr()

    def through(self, columns: Ints, values: Floats, width: int) -> "Exposure":
        """Return PF, for `sums` and `spread` only; F's row i has `values` at `columns`."""
        product, shape = Exposure(self.sets, self.layers), (self.sets.size, width)
        product._changes = [
            coo_array((data.ravel(), (cells.ravel(), places.ravel())), shape)
            for cells, places, data in self._entries(columns, values)
        ]
        return product

    def sparse_sums(self, columns: Ints, values: Floats, width: int) -> Floats:
        """Return PF as a dense matrix."""
        changes = (
            np.bincount((cells * width + places).ravel(), data.ravel(), self.sets.size * width)
            for cells, places, data in self._entries(columns, values)
        )
        return self._accumulate([change.reshape(-1, width) for change in changes])

    def paired_spread(self, V: Floats, columns: Ints, values: Floats) -> Floats:
        """Return the diagonal of ``P.T @ V @ F.T``."""
        parts = zip(self._tails(V), self._entries(columns, values), strict=True)
        products = (tails[cells, places] * data for tails, (cells, places, data) in parts)
        return reduce(iadd, (each.sum(axis=(1, 2)) for each in products))

    def _entries(self, columns: Ints, values: Floats) -> Iterator[tuple[Ints, ...]]:
        """Yield each layer's changes times F, shaped (rows, moves, F's entries in a row)."""
        for cells, weights in (layer.moves for layer in self.layers):
            data = weights[:, :, None] * values[:, None]
            yield np.broadcast_arrays(cells[:, :, None], columns[:, None], data)

    def _accumulate(self, changes: list[Floats]) -> Floats:
        sums = (self.sets.segments.cumsum(change, overwrite=True) for change in changes)
        return reduce(iadd, map(Layer.multiply, self.layers, sums))

    def _tails(self, V: Floats) -> list[Floats]:
        return [self.sets.segments.tail_sum(layer.multiply(V)) for layer in self.layers]
