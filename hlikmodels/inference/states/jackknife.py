"""The infinitesimal jackknife of Aalen and Johansen's estimate, without subjects × times.

A subject's influence changes with every step, but between its own entries, exits and events it does
so by a matrix that all subjects share. Times are therefore halved again and again, and those to
whom nothing happens in a half cross it together, as one matrix of cross-products.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from hlikmodels._arrays import blocks, dense_rank, group_sums
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.states.product import Markov, Stretch
from hlikmodels.responses.base import take_rows
from hlikmodels.responses.timeline import Runs

_ROWS_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False)
class Spells:
    """Rows that are in some `states` over (start, stop], and end in transitions of some `kinds`.

    Attributes
    ----------
    kinds : ndarray
        −1 for none.
    units : ndarray
        The independent subjects, or clusters of them.
    counts : ndarray
        How many identical units that of each row stands for.
    """

    start: Floats
    stop: Floats
    states: Ints
    kinds: Ints
    weights: Floats
    units: Ints
    counts: Floats
    strata: Ints

    def at_risk(self, time: Floats | float) -> Floats:
        """Return the weight of each row just before a `time`."""
        return self.weights * ((self.start < time) & (time <= self.stop))

    def within(self, stratum: int) -> "Spells":
        own = np.flatnonzero(self.strata == stratum)
        return self if len(own) == len(self.strata) else take_rows(self, own)


class _Use(NamedTuple):
    """Some `rows` add their weight times these `lines` of a table, with a `sign`."""

    rows: Ints
    lines: Ints
    sign: float

    def among(self, segments: Ints, some: slice) -> "_Use":
        """Keep those whose lines are for jumps in `some` of the `segments`."""
        first, last = np.searchsorted(segments, [some.start, some.stop])
        jumps = self.lines % len(segments)
        own = np.flatnonzero((first <= jumps) & (jumps < last))
        return _Use(self.rows[own], self.lines[own], self.sign)


class Piece(NamedTuple):
    """What the jackknife keeps of a `Stretch`, for its first row; the jumps' axis comes first."""

    segments: Ints
    ends: Ints
    slopes: Floats
    matrices: Floats

    @classmethod
    def of(cls, stretch: Stretch) -> "Piece":
        slopes, matrices = stretch.slopes[:, 0].T, np.moveaxis(stretch.matrices[:, :, 0], -1, 0)
        return cls(stretch.segments, stretch.ends, slopes, matrices)


def variances(
    process: Markov,
    pieces: Sequence[Piece],
    hazards: Floats,
    spells: Spells,
    counted_at: float | None,
) -> Floats:
    """Return the variance of each state's estimate at each time, from all its `pieces`.

    The probabilities at the start are known, unless they were `counted_at` a time.
    """
    graph, (labels, units) = process.graph, dense_rank(spells.units)
    width, sizes = len(process.widened(np.zeros(graph.size))), np.sqrt(spells.counts)
    # A unit has its influence, and then its weight at risk in each live state.
    state = np.zeros((len(labels), width + graph.live))
    if counted_at is not None and (total := (own := spells.at_risk(counted_at)).sum()):
        shares = np.bincount(spells.states, own, graph.size) / total
        gaps = np.eye(graph.size)[spells.states] - shares
        state[:, : graph.size] = group_sums(units, gaps, len(labels), own / total / sizes)
    found = np.empty((width, width, len(process.at)))
    found[..., process.unmoved] = (state.T @ state)[:width, :width, None]
    if pieces:
        firsts = np.cumsum([0, *(len(each.matrices) for each in pieces)])
        placed = list(zip(pieces, firsts, strict=False))
        segments = np.concatenate([each.segments + first for each, first in placed])
        slopes = np.concatenate([each.slopes for each in pieces])
        matrices = np.tile(np.eye(state.shape[1]), (firsts[-1], 1, 1))
        matrices[:, : graph.live, :width] = np.concatenate([each.matrices for each in pieces])
        table, matrices[:, width:, :width], uses = _table(
            process, hazards, slopes, segments, spells
        )
        squares, weights = np.empty_like(matrices), spells.weights / sizes
        # Those who are at risk at their state's first jump may as well be from the start.
        opens = np.full(graph.size, np.inf)
        np.minimum.at(opens, graph.sources[process.kinds], process.times)
        early = spells.at_risk(opens[spells.states]) / sizes
        for source in range(graph.live):
            state[:, width + source] = np.bincount(units, early * (spells.states == source))
        for some in blocks(len(matrices), 1 + len(units) // len(matrices), _ROWS_AT_ONCE):
            within = [use.among(segments, some) for use in uses]
            keys, changes = _changes(table, within, segments - some.start, units, weights)
            halving = _Halving(matrices[some], keys // len(labels), changes, squares[some])
            halving.cross(0, len(matrices[some]), state, keys % len(labels), 0 * matrices[0])
        ends = np.concatenate([each.ends + first for each, first in placed])
        found[..., process.unmoved.stop :] = squares[ends, :width, :width].T
    everywhere = slice(None)
    return np.einsum("ii...->i...", process.read(process.read(found, everywhere), everywhere, 1))


def _table(
    process: Markov, hazards: Floats, slopes: Floats, segments: Ints, spells: Spells
) -> tuple[Floats, Floats, list[_Use]]:
    """Say what a unit of weight does to its subject by the end of a segment.

    Returns a table with a line for joining the risk set at each jump, then one for failing at it;
    what a whole segment at risk in each state does; and the table's uses.
    """
    graph, count, width = process.graph, len(hazards), slopes.shape[1]
    table = np.zeros((2 * count, width + graph.live))
    drifts, uses = np.zeros((segments[-1] + 1, graph.live, width)), []
    at_risk = np.empty(count)
    for kind in np.unique(process.kinds):
        jumps = np.flatnonzero(process.kinds == kind)
        times, rows = process.times[jumps], np.flatnonzero(spells.kinds == kind)
        rows = rows[(times[0] <= spells.stop[rows]) & (spells.stop[rows] <= times[-1])]
        own = np.searchsorted(times, spells.stop[rows])
        at_risk[jumps] = np.bincount(own, spells.weights[rows], len(jumps)) / hazards[jumps]
        uses.append(_Use(rows, count + jumps[own], 1.0))
    table[count:, :width] = slopes / at_risk[:, None]
    sources = graph.sources[process.kinds]
    for source in np.unique(sources):
        jumps, rows = np.flatnonzero(sources == source), np.flatnonzero(spells.states == source)
        runs = Runs(segments[jumps])
        tails = runs.remaining(-hazards[jumps, None] * table[count + jumps, :width])
        table[jumps, :width], table[jumps, width + source] = tails, 1
        drifts[segments[jumps[runs.first]], source] = tails[runs.first]
        for sign, ends in ((1.0, spells.start), (-1.0, spells.stop)):
            own = np.searchsorted(process.times[jumps], ends[rows], "right")
            inside = (own > 0) & (own < len(jumps))
            uses.append(_Use(rows[inside], jumps[own[inside]], sign))
    return table, drifts, uses


def _changes(
    table: Floats, uses: list[_Use], segments: Ints, units: Ints, weights: Floats
) -> tuple[Ints, Floats]:
    """Add up the `uses` by segment and unit; return those pairs as keys, and the sums."""
    size = units.max() + 1
    each = (segments[use.lines % len(segments)] * size + units[use.rows] for use in uses)
    keys, pairs = dense_rank(np.concatenate([*each]))
    entries = np.concatenate([use.sign * weights[use.rows] for use in uses])
    lines = np.concatenate([use.lines for use in uses])
    return keys, coo_array((entries, (pairs, lines)), (len(keys), len(table))).tocsr() @ table


class _Halving:
    """Takes units through the segments' `matrices`; some have `changes` in these `segments`."""

    def __init__(self, matrices: Floats, segments: Ints, changes: Floats, squares: Floats) -> None:
        self._matrices, self._changes = matrices, changes
        self._bounds = np.searchsorted(segments, np.arange(len(matrices) + 1))
        self._squares = squares  # to be filled: those of all the units, at the end of each

    def cross(self, first: int, last: int, state: Floats, owners: Ints, others: Floats) -> Floats:
        """Move the `state` of some units over these segments, and return their matrices' product.

        `owners` has the unit of each of their changes, and `others` the cross-products of the rest.
        """
        if last - first == 1:
            matrix = self._matrices[first]
            state[:] = state @ matrix
            state[owners] += self._changes[self._bounds[first] : self._bounds[last]]
            self._squares[first] = matrix.T @ others @ matrix + state.T @ state
            return matrix
        middle, products = (first + last) // 2, []
        cut = self._bounds[middle] - self._bounds[first]
        for ends, own in (((first, middle), owners[:cut]), ((middle, last), owners[cut:])):
            busy = np.zeros(len(state), bool)
            busy[own] = True
            some = np.flatnonzero(busy)
            given = state.take(some, axis=0), (np.cumsum(busy) - 1)[own]
            state[some] = 0
            matrix = self.cross(*ends, *given, others + state.T @ state)
            state[:], others = state @ matrix, matrix.T @ others @ matrix
            state[some] = given[0]
            products.append(matrix)
            del given
        return products[0] @ products[1]
