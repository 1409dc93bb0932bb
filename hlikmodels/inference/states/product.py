"""The product integral of a Markov process, and its slopes in the hazards.

Products of many steps are taken in pairs, then pairs of pairs, so no loop runs over the times.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.states.steps import Graph, StepMatrices, advance

Move = Callable[[Floats, Floats], Floats]
_LONG = 64  # jumps in a segment, which repay a product of matrices of its own
_HELD = 1 << 14  # rows × steps that are worked on at once


def advance_covariance(covariances: Floats, matrices: Floats) -> Floats:
    """Return those of vectors that have been multiplied by the `matrices`."""
    return advance(advance(covariances, matrices).swapaxes(0, 1), matrices)


class Chain:
    """Some `matrices` that act one after another, along their last axis."""

    def __init__(self, matrices: Floats) -> None:
        self._even, self._odd = (np.ascontiguousarray(matrices[..., k::2]) for k in (0, 1))
        pairs = self._odd.shape[-1]
        self._pairs = Chain(advance(self._even[..., :pairs], self._odd)) if pairs else None

    def run(self, first: Floats, added: Floats | None = None, move: Move = advance) -> Floats:
        """Return x after each step, which does ``x = move(x, matrix) + added``, from `first`."""
        pairs, starts = self._odd.shape[-1], self._even.shape[-1]
        found, before = np.empty((*first.shape, pairs + starts)), first[..., None]
        if self._pairs is not None:
            joined = None
            if added is not None:
                joined = move(np.ascontiguousarray(added[..., : 2 * pairs : 2]), self._odd)
                joined += added[..., 1::2]
            found[..., 1::2] = ends = self._pairs.run(first, joined, move)
            before = np.concatenate([before, ends[..., : starts - 1]], axis=-1)
        moved = move(before, self._even)
        found[..., ::2] = moved if added is None else moved + added[..., ::2]
        return found


def remaining(matrices: Floats, ends: Bools) -> Floats:
    """Multiply the matrices from each step up to the next that `ends` a segment."""
    if ends.all():
        return matrices

    def joined(first: slice, then: Floats) -> Floats:
        own = np.ascontiguousarray(matrices[..., first])
        product, alone = advance(own, np.ascontiguousarray(then)), np.flatnonzero(ends[first])
        product[..., alone] = own[..., alone]
        return product

    found, last = matrices.copy(), slice(len(ends) // 2 * 2, None)
    pairs = np.concatenate([joined(slice(0, -1, 2), matrices[..., 1::2]), matrices[..., last]], -1)
    found[..., ::2] = remaining(pairs, np.r_[ends[:-1:2] | ends[1::2], ends[last]])
    found[..., 1:-1:2] = joined(slice(1, -1, 2), found[..., 2::2])
    return found


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some of a process's `jumps`, in segments that end where the probabilities are wanted.

    Attributes
    ----------
    outputs, ends
        Which of the times asked for fall here, and the segment at whose end each does.
    values : ndarray
        The probabilities at the end of each segment.
    """

    jumps: slice
    outputs: slice
    ends: Ints
    values: Floats
    _matrices: Floats
    _slopes: Callable[[], Floats]
    _steps: Ints  # of each jump
    _closes: Bools  # the steps that end a segment

    @cached_property
    def segments(self) -> Ints:
        """That of each jump."""
        return (np.cumsum(self._closes) - self._closes)[self._steps]

    @cached_property
    def _remaining(self) -> Floats:
        return remaining(self._matrices, self._closes)

    @property
    def matrices(self) -> Floats:
        """What each segment does."""
        return self._remaining[..., np.flatnonzero(np.r_[True, self._closes[:-1]])]

    @cached_property
    def slopes(self) -> Floats:
        """Those of the `values` of its own segment in each jump."""
        found, closing = self._slopes(), self._closes[self._steps]
        if closing.all():
            return found
        after = self._remaining.take(self._steps + 1, axis=-1, mode="clip")
        return np.where(closing, found, advance(found[None], after)[0])

    def products(self, left: Floats, right: Floats) -> Floats:
        """Add up the outer products of two arrays by jump, over the jumps of each segment."""
        firsts = np.flatnonzero(np.diff(self.segments, prepend=-1))
        if len(firsts) * _LONG > len(self.segments):
            found = left[:, None] * right
            return found if len(firsts) == found.shape[-1] else np.add.reduceat(found, firsts, -1)
        ours, theirs = (np.split(x.swapaxes(0, 1), firsts[1:], -1) for x in (left, right))
        found = np.array([x @ y.swapaxes(1, 2) for x, y in zip(ours, theirs, strict=True)])
        return found.transpose(2, 3, 1, 0)


@dataclass(frozen=True, eq=False)
class Markov:
    """A process on a `graph`, read at some increasing times `at`.

    Its hazards jump at increasing `times`, up to the last of those, each for one of the `kinds` of
    transition. `linear` is as in `StepMatrices`. With an `origin`, what is read is the time that
    has been spent in each state since then.
    """

    graph: Graph
    times: Floats
    kinds: Ints
    at: Floats
    linear: bool = False
    origin: float | None = None

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        """The first jump of each step, with one past the last; and the steps that `at` reach."""
        firsts = np.flatnonzero(np.diff(self.times, prepend=-np.inf))
        reached = np.searchsorted(self.times[firsts], self.at, "right")
        return np.append(firsts, len(self.times)), reached

    @property
    def unmoved(self) -> slice:
        """The times that come before any jump."""
        return slice(np.searchsorted(self._steps[1], 1))

    @property
    def rows_at_once(self) -> int:
        return max(1, _HELD // len(self._steps[0]))

    def widened(self, start: Floats) -> Floats:
        """Add to probabilities the sums of the time of each change in them, if they are needed."""
        return start if self.origin is None else np.concatenate([start, np.zeros_like(start)])

    def read(self, x: Floats, outputs: slice, axis: int = 0) -> Floats:
        """Turn what is `widened` along an `axis` into what is wanted at these `outputs`."""
        if self.origin is None:
            return x
        chances, moments = np.split(x, 2, axis)
        return chances * (self.at[outputs] - self.origin) - moments

    def stretches(self, start: Floats, hazards: Callable[[slice], Floats]) -> Iterator[Stretch]:
        """Go on from the probabilities at the `start`, given each row's `hazards` at any jumps."""
        (bounds, reached), now = self._steps, self.widened(start)
        for some in blocks(len(bounds) - 1, start.shape[1], _HELD):
            own = bounds[some.start : some.stop + 1]
            jumps, count = slice(own[0], own[-1]), len(own) - 1
            steps = np.arange(count).repeat(np.diff(own))
            each = StepMatrices(
                self.graph, hazards(jumps), self.kinds[jumps], steps, count, self.linear
            )
            matrices = self._timed(each.matrices, self.times[own[:-1]], 1)
            after = Chain(matrices).run(now[None])[0]
            outputs = slice(*np.searchsorted(reached, [some.start, some.start + count], "right"))
            wanted, closes = reached[outputs] - some.start - 1, np.zeros(count, bool)
            closes[wanted] = closes[-1] = True

            def slopes(
                each: StepMatrices = each, path: tuple = (now[..., None], after), own: slice = jumps
            ) -> Floats:
                found = each.slopes(np.concatenate(path, axis=-1))
                return self._timed(found, self.times[own], 0)

            ends, now = (np.cumsum(closes) - 1)[wanted], after[..., -1]
            yield Stretch(jumps, outputs, ends, after[..., closes], matrices, slopes, steps, closes)

    def _timed(self, x: Floats, times: Floats, axis: int) -> Floats:
        """Widen the matrices, whose states are along axis 1, or the slopes."""
        if self.origin is None:
            return x
        changes = x - np.eye(*x.shape[:2])[..., None, None] if axis else x
        return np.concatenate([x, changes * (times - self.origin)], axis)

    def values(self, start: Floats, hazards: Floats) -> Floats:
        """Return what is read, by state, row and time."""
        found = self.at_start(start)
        for stretch in self.stretches(start, lambda jumps: hazards[:, jumps]):
            found[..., stretch.outputs] = self.at_outputs(stretch)
        return found

    def at_start(self, start: Floats) -> Floats:
        """Return that if nobody moves."""
        return self.read(self.widened(start)[..., None].repeat(len(self.at), -1), slice(None))

    def at_outputs(self, stretch: Stretch) -> Floats:
        return self.read(stretch.values[..., stretch.ends], stretch.outputs)

    def with_slopes(self, start: Floats, hazards: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield what is read at each time, and its slopes in the hazards that have jumped."""
        found = np.empty((len(first := self.widened(start)), *hazards.shape))
        for k in range(self.unmoved.stop):
            yield self._read_one(first, k), self._read_one(found[..., :0], k)
        for stretch in self.stretches(start, lambda jumps: hazards[:, jumps]):
            found[..., stretch.jumps], matrices, done = stretch.slopes, stretch.matrices, 0
            bounds = np.searchsorted(stretch.segments, np.arange(matrices.shape[-1] + 1))
            bounds += stretch.jumps.start
            for k, end in enumerate([*stretch.ends, len(bounds) - 2], stretch.outputs.start):
                for segment in range(done, done := end + 1):
                    earlier = found[None, ..., : bounds[segment]]
                    earlier[:] = advance(earlier, matrices[..., [segment]])
                if k < stretch.outputs.stop:
                    values, slopes = stretch.values[..., end], found[..., : bounds[end + 1]]
                    yield self._read_one(values, k), self._read_one(slopes, k)

    def _read_one(self, x: Floats, k: int) -> Floats:
        return self.read(x, slice(k, k + 1))
