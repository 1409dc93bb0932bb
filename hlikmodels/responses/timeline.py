"""The distinct times of many groups or strata, laid end to end, and sums along them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints

_LONG_RUN = 300  # enough to repay a call of its own


class Runs:
    """Consecutive stretches of an array, each accumulated by itself.

    One cumulative sum, less its value at the start of each run, would lose the precision of a small
    run after a large one. Instead, many short runs are stacked as the rows of matrices.
    """

    def __init__(self, labels: Ints) -> None:
        self.first = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
        self.last = np.r_[self.first[1:], len(labels)] - 1

    @property
    def numbers(self) -> Ints:
        """The number of each place's run, from 0."""
        return np.arange(len(self.first)).repeat(self.last - self.first + 1)

    @cached_property
    def _stacks(self) -> list[tuple[Ints, Bools, Ints]]:
        sizes = self.last - self.first + 1
        scale = np.log2(sizes).astype(int)
        stacks = []
        for chosen in (scale == k for k in np.unique(scale)):
            steps = np.arange(sizes[chosen].max())
            inside = steps < sizes[chosen, None]
            positions = np.where(inside, self.first[chosen, None] + steps, -1)
            stacks.append((positions, inside, positions[inside]))
        return stacks

    def accumulate(self, values: Floats, ufunc: np.ufunc = np.add, step: int = 1) -> Floats:
        """Running sums, or other `ufunc`s, down axis 0 of each run; backwards if `step` is -1."""
        result = np.empty_like(values)
        if len(self.first) <= 1 + values.size // _LONG_RUN:
            for run in map(slice, self.first, self.last + 1):
                ufunc.accumulate(values[run][::step], out=result[run][::step])
            return result
        padded = np.concatenate([values, np.full_like(values[:1], ufunc.identity)])
        for positions, inside, filled in self._stacks:
            stack = ufunc.accumulate(padded[positions[:, ::step]], axis=1)
            result[filled] = stack[:, ::step][inside]
        return result

    def remaining(self, values: Floats) -> Floats:
        """Sums from each place to the end of its run."""
        return self.accumulate(values, step=-1)

    def earlier(self, values: Floats) -> Floats:
        """Sums over the places before each one in its run."""
        return self.previous(self.accumulate(values))

    def later(self, values: Floats) -> Floats:
        """Sums over the places after each one in its run."""
        sums = np.empty_like(values)
        sums[:-1] = self.remaining(values)[1:]
        sums[self.last] = 0
        return sums

    def differences(self, values: Floats) -> Floats:
        """Undo `accumulate`: each value less the one before it in its run."""
        return values - self.previous(values)

    def previous(self, values: Floats, initial: float = 0.0) -> Floats:
        """The value one place earlier, with `initial` at the start of each run."""
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.first] = initial
        return shifted


def ratio(above: Floats | float, below: Floats) -> Floats:
    """Divide, with 0 where the denominator is not positive, as for an empty risk set."""
    return above / (below if below.min(initial=1) > 0 else np.where(below > 0, below, np.inf))


@dataclass(frozen=True)
class Timeline:
    """The distinct stop times within each block of rows, called cells, in order of block and time.

    Row i is at risk in the cells from ``entry[i]`` to ``exit[i]``, both included. `entry` is None
    if every row is at risk from the start of its block.
    """

    time: Floats
    block: Ints
    runs: Runs
    exit: Ints
    entry: Ints | None

    @classmethod
    def of(cls, stops: tuple[Floats, Ints], start: Floats | None, block: Ints | None) -> "Timeline":
        """Index rows at risk over (start, stop], within blocks numbered from 0.

        `stops` holds the distinct stop times and the rank of each row's own, as from `dense_rank`.
        """
        times, rank = stops
        base = np.zeros(1, int) if block is None else block.astype(np.int64) * len(times)
        keys, exit = dense_rank(base + rank)
        entry = None if start is None else _search(keys, base + _search(times, start, "right"))
        blocks, ranks = np.divmod(keys, len(times))
        return cls(times[ranks], blocks, Runs(blocks), exit, entry)

    def total(self, values: Floats) -> Floats:
        """The sum of `values` over the rows that stop in each cell."""
        return np.bincount(self.exit, values, len(self.time))

    def at_risk(self, weights: Floats) -> Floats:
        """The sum of `weights` over the rows at risk in each cell."""
        change = self.total(weights)
        if self.entry is not None:
            entering = np.bincount(self.entry, weights, len(self.time))
            entering[self.runs.first] = 0
            change -= np.roll(entering, -1)
        return self.runs.remaining(change)

    def exposure(self, values: Floats) -> Floats:
        """The sum of `values` over the cells in which each row is at risk."""
        running = self.runs.accumulate(values)
        if self.entry is None:
            return running[self.exit]
        return running[self.exit] - self.runs.previous(running)[self.entry]


def _search(table: Floats, values: Floats, side: Literal["left", "right"] = "left") -> Ints:
    # Sorting first is several times quicker than a million searches that each miss the cache.
    order = np.argsort(values)
    places = np.empty_like(order)
    places[order] = np.searchsorted(table, values[order], side)
    return places
