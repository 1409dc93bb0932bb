"""Risk sets whose rows have covariates that change with time, a block of times at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.responses.base import DIRECTION_TOLERANCE
from hlikmodels.responses.risk_sets import RiskSets
from hlikmodels.responses.time_covariates import Separated, TimeCovariates

SEPARATE_FROM = 40_000  # rows × event times, below which one block is quicker
_BLOCK = 1 << 16  # pairs of a row and a time
_MOST_TIMES = 256  # in a block
_KEPT = 2_000_000  # covariates of pairs, up to which the blocks are not made again

# How η moves in each row, and how the coefficients of the covariates do.
Direction = tuple[Floats, Floats]


@dataclass(frozen=True)
class Block:
    """Some event times, and the `rows` that are at risk at any of them.

    Attributes
    ----------
    events : slice
        Their places among the event times of all the strata.
    cells, times, whole : ndarray
        Their cells, the time of each within the block, and where each time has its whole risk set.
    weights : list of ndarray
        For each layer, each row's weight in each cell.
    inside : ndarray
        Whether each row is at risk at each time.
    z, centres : ndarray
        The covariates, shaped (covariates, times, rows), less their means at each time; and those.
    """

    events: slice
    cells: Ints
    times: Ints
    whole: Ints
    rows: Ints
    weights: list[Floats]
    inside: Bools
    z: Floats
    centres: Floats

    def by_cell(self, by_time: Floats) -> Floats:
        """Repeat the times, on the last axis but one, for each of their cells."""
        return by_time if len(self.cells) == len(self.whole) else by_time.take(self.times, axis=-2)

    def moves(self, direction: Direction) -> Floats:
        """Return the predictor of each time and row; −∞ if the row is not at risk."""
        found = np.tensordot(direction[1], self.z, 1)
        found += direction[0][self.rows]
        return np.where(self.inside, found, -np.inf)


class TimedSets:
    """The risk `sets` with their `covariates`, in the limit along any `escapes`."""

    def __init__(
        self, sets: RiskSets, covariates: TimeCovariates, escapes: Sequence[Direction] = ()
    ) -> None:
        self.sets, self.covariates, self.escapes = sets, covariates, tuple(escapes)
        self.times, self.rank = dense_rank(sets.times)
        self.event_of = np.full(sets.size, -1)  # for each cell
        self.event_of[sets.survivor_cells] = self.event_of[sets.event_cells] = np.arange(
            len(self.rank)
        )

    @cached_property
    def separated(self) -> Separated | None:
        if self.escapes or len(self.sets.join) * len(self.times) < SEPARATE_FROM:
            return None
        return self.covariates.separated(self.times)

    @cached_property
    def time_of(self) -> Ints:
        """Each cell's place among the distinct `times`; any for a spare cell."""
        return self.rank[self.event_of]

    @property
    def last(self) -> Floats:
        """Each row's centred covariates when it was last at risk; for an event, at that time."""
        return self._survey[0]

    @property
    def centres(self) -> Floats:
        """What is taken from the covariates at each event time."""
        return self._survey[1]

    @cached_property
    def _survey(self) -> tuple[Floats, Floats]:
        sets, events = self.sets, self.event_of[self.sets.join]
        if (parts := self.separated) is not None:
            centres = (parts.by_time * parts.means) @ parts.owners
            return parts.paired(self.rank[events]) * (events >= 0)[:, None], centres[self.rank]
        last, centres = (
            np.zeros((n, self.covariates.size)) for n in (len(events), len(sets.times))
        )
        for block in self.blocks():
            times = events[block.rows] - block.events.start
            own = np.flatnonzero((times >= 0) & (times < len(block.whole)))
            own = own[block.inside[times[own], own]]
            last[block.rows[own]] = block.z[:, times[own], own].T
            centres[block.events] = block.centres.T
        return last, centres

    @cached_property
    def _spans(self) -> list[tuple[Ints, Ints]]:
        """For each layer, the cells at which each row joins and leaves."""
        sets = self.sets
        return [(x.join, np.where(x.weight > 0, sets.leaving(x), x.join)) for x in sets.layers]

    @cached_property
    def _sizes(self) -> Ints:
        """The rows at risk at each event time."""
        size = self.sets.size
        changes = sum(
            np.bincount(a, None, size) - np.bincount(b, None, size) for a, b in self._spans
        )
        return np.cumsum(changes)[self.sets.event_cells]

    @cached_property
    def is_small(self) -> bool:
        """Whether all the blocks can be kept."""
        return bool(self._sizes.sum() * (self.covariates.size + 1) <= _KEPT)

    @cached_property
    def _cuts(self) -> list[slice]:
        costs = np.maximum(self._sizes, _BLOCK // _MOST_TIMES) + len(self.sets.join) // 64
        # A block holds the rows of all its strata, so it must not have many large ones.
        costs += 8 * self._sizes * (np.diff(self.sets.event_strata, prepend=-1) != 0)
        ends = np.flatnonzero(np.diff(np.cumsum(costs) // max(_BLOCK, 8 * self._sizes.max()))) + 1
        return [slice(int(a), int(b)) for a, b in pairwise([0, *ends, len(costs)])]

    def blocks(self) -> Iterator[Block]:
        return iter(self._kept) if self.is_small else map(self._block, self._cuts)

    @cached_property
    def _kept(self) -> list[Block]:
        return list(map(self._block, self._cuts))

    def _block(self, events: slice) -> Block:
        sets, spans = self.sets, self._spans
        cells = np.union1d(sets.survivor_cells[events], sets.event_cells[events])
        whole, times = np.searchsorted(cells, sets.event_cells[events]), self.event_of[cells]
        rows = np.flatnonzero(np.any([(a <= cells[-1]) & (b > cells[0]) for a, b in spans], axis=0))
        weights, at = [], cells[:, None]
        for (join, leave), layer in zip(spans, sets.layers, strict=True):
            own = ((join[rows] <= at) & (at < leave[rows])) * layer.weight[rows]
            weights.append(own if layer.multiplier is None else own * layer.multiplier[at])
        total = sum(weights[1:], weights[0])
        total = total if len(whole) == len(cells) else total[whole]
        inside = total > 0
        z = self.covariates.table(rows, sets.times[events], inside, total)
        centres = np.einsum("atr,tr->at", z, total) / total.sum(axis=1)
        z -= centres[:, :, None]
        block = Block(events, cells, times - events.start, whole, rows, weights, inside, z, centres)
        for direction in self.escapes:  # in whose limit only the highest rows compete
            moves = block.moves(direction)
            inside &= moves >= moves.max(axis=1, keepdims=True) - 2 * DIRECTION_TOLERANCE
        return block

    def overtaken(self, direction: Direction, most: int) -> tuple[Ints, Ints, Floats]:
        """Find up to `most` events that some row of their risk set passes along a `direction`.

        Returns their rows, those rivals, and the events' covariates less the rivals'.
        """
        sets, found = (
            self.sets,
            [(np.empty(0, np.intp),) * 2 + (np.empty((0, self.covariates.size)),)],
        )
        for block in self.blocks():
            moves, times = block.moves(direction), self.event_of[sets.join[block.rows]]
            here = (times >= block.events.start) & (times < block.events.stop)
            own = np.flatnonzero(sets.event[block.rows] & here)
            times = times[own] - block.events.start
            rivals = moves.argmax(axis=1)[times]
            gaps = moves[times, rivals] - moves[times, own]
            worst = np.argsort(-gaps, kind="stable")[
                : min(most, np.sum(gaps > DIRECTION_TOLERANCE))
            ]
            own, rivals, times = own[worst], rivals[worst], times[worst]
            differences = (block.z[:, times, own] - block.z[:, times, rivals]).T
            found.append((block.rows[own], block.rows[rivals], differences))
            if (most := most - len(own)) <= 0:
                break
        events, others, gaps = map(np.concatenate, zip(*found, strict=True))
        return events, others, gaps
