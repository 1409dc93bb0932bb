"""The part of a Cox model's curvature that couples rows of the same group, in O(n log n)."""

from typing import NamedTuple

import numpy as np

from hlikmodels._arrays import Segments, by_row, group_sums, row_dots
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.partial import PartialDerivatives
from hlikmodels.responses.risk_sets import Exposure


class WithinGroups(NamedTuple):
    """Summaries of S = FF', where F has a column per group, for `PartialDerivatives.contract`.

    `coupled` is CF at each row's group.
    """

    coupled: Floats
    squares: Floats
    jumps: Floats


class GroupPairs:
    """Each group's rows in the order in which they join and leave the risk sets.

    A group's sum over the risk set is then a running sum, and changes only at its own rows.
    """

    def __init__(self, exposure: Exposure, groups: Ints) -> None:
        sets, n = exposure.sets, len(groups)
        moves = [
            (number, sign, cells)
            for number, layer in enumerate(exposure.layers)
            for sign, cells in ((1.0, layer.join), (-1.0, layer.leave))
            if cells is not None
        ]
        layers, signs, cells_by_move = zip(*moves, strict=True)
        cells = np.concatenate(cells_by_move)
        order = np.argsort(np.tile(groups, len(moves)) * sets.size + cells)
        move, self.rows = np.divmod(order, n)
        self.cells = cells[order]
        self.signs = [
            np.where(np.equal(layers, k), signs, 0)[move] for k in range(len(set(layers)))
        ]

        new_group = np.diff(groups[self.rows], prepend=-1) != 0
        new_run = new_group | (np.diff(sets.segments.runs[self.cells], prepend=-1) != 0)
        self.runs = Segments(np.diff(np.flatnonzero(new_run), append=len(order)))
        new_cell = new_group | (np.diff(self.cells, prepend=-1) != 0)
        self.same_cell = np.cumsum(new_cell) - 1

    def summarise(self, derivatives: PartialDerivatives, values: Floats) -> WithinGroups:
        """Summarise the matrix whose column g holds `values` in the rows of group g.

        For a matrix of `values`, `coupled` has a column for each, and the rest are added up.
        """
        sets, layers = derivatives.exposure.sets, derivatives.exposure.layers
        ordered, dots = values[self.rows], np.multiply if values.ndim == 1 else row_dots
        signed = zip(self.signs, layers, strict=True)
        weights = [by_row(sign * layer.weight[self.rows], values) for sign, layer in signed]
        changes = [weight * ordered for weight in weights]
        running = [self.runs.cumsum(change) for change in changes]
        G = [1.0 if layer.multiplier is None else layer.multiplier for layer in layers]

        coupled, (squares, jumps) = np.zeros(ordered.shape), np.zeros((2, sets.size))
        for a, b in np.ndindex(len(layers), len(layers)):
            G_product = G[a] * G[b]
            # Two rows share the cells from the later of their moves onwards.
            shared = sets.segments.tail_sum(derivatives.level * G_product)[self.cells]
            late = changes[b] * by_row(shared, values)
            pulled = running[b] * by_row(shared, values) + self.runs.tail_sum(late) - late
            growth = dots(changes[a], running[b]) + dots(changes[b], running[a] - changes[a])
            squares += G_product * sets.segments.cumsum(np.bincount(self.cells, growth, sets.size))
            if derivatives.overlap is not None:
                step = group_sums(self.same_cell, changes[b], self.same_cell[-1] + 1)[
                    self.same_cell
                ]
                pulled -= step * by_row((derivatives.overlap * G_product)[self.cells], values)
                jumps += G_product * np.bincount(self.cells, dots(changes[a], step), sets.size)
            coupled += weights[a] * pulled
        return WithinGroups(group_sums(self.rows, coupled, len(values)), squares, jumps)
