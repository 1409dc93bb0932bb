"""The part of a Cox model's curvature that couples rows of the same group, in O(n log n)."""

from typing import NamedTuple

import numpy as np

from hlikmodels._arrays import Segments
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
        """Summarise the matrix whose column g holds `values` in the rows of group g."""
        sets, layers = derivatives.exposure.sets, derivatives.exposure.layers
        weights = [s * layer.weight[self.rows] for s, layer in zip(self.signs, layers, strict=True)]
        ordered = values[self.rows]
        changes = [weight * ordered for weight in weights]
        running = [self.runs.cumsum(change) for change in changes]
        G = [1.0 if layer.multiplier is None else layer.multiplier for layer in layers]

        coupled, squares, jumps = np.zeros(len(ordered)), np.zeros(sets.size), np.zeros(sets.size)
        for a, b in np.ndindex(len(layers), len(layers)):
            G_product = G[a] * G[b]
            # Two rows share the cells from the later of their moves onwards.
            shared = sets.segments.tail_sum(derivatives.level * G_product)[self.cells]
            late = changes[b] * shared
            coupled += weights[a] * (running[b] * shared + self.runs.tail_sum(late) - late)
            growth = changes[a] * running[b] + changes[b] * (running[a] - changes[a])
            squares += G_product * sets.segments.cumsum(np.bincount(self.cells, growth, sets.size))
            if derivatives.overlap is not None:
                step = np.bincount(self.same_cell, changes[b])[self.same_cell]
                coupled -= weights[a] * step * (derivatives.overlap * G_product)[self.cells]
                jumps += G_product * np.bincount(self.cells, changes[a] * step, sets.size)
        return WithinGroups(np.bincount(self.rows, coupled, len(values)), squares, jumps)
