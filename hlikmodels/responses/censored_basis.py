"""Natural cubic splines in the logarithm of time, and where a sum of them reaches a level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hlikmodels._typing import Floats, Ints

_MOST_STEPS = 60  # as many halvings find any root to the last digit


@dataclass(frozen=True, eq=False)
class TimeFunctions:
    """Natural cubic splines with common `knots`, each given by a row of its `heights` at them.

    They are kept as a cubic on each piece: below the first knot, between each two, and beyond the
    last. The outer pieces are straight.
    """

    knots: Floats
    heights: Floats

    @classmethod
    def of_slopes(cls, knots: Floats, origin: float) -> Self:
        """Return the basis whose coefficients are the mean slopes between neighbouring knots.

        Each function is 0 at `origin`. With equal coefficients their sum is a straight line.
        """
        rises = cls(knots, np.diff(knots)[:, None] * np.tri(len(knots), len(knots) - 1, -1).T)
        return rises.lowered(rises(np.array([origin]))[:, 0])

    def __len__(self) -> int:
        return len(self.heights)

    def lowered(self, by: Floats) -> Self:
        return replace(self, heights=self.heights - by[:, None])

    @cached_property
    def _starts(self) -> Floats:
        """The point from which each piece's cubic is measured."""
        return np.append(self.knots[0], self.knots)

    @cached_property
    def _cubics(self) -> Floats:
        """The coefficients, shape (powers, functions, pieces)."""
        widths, heights = np.diff(self.knots), self.heights
        chords, bends = np.diff(heights) / widths, np.zeros(heights.shape)
        if len(widths) > 1:  # the slope is continuous at the inner knots
            beside = np.diag(widths[1:-1], 1)
            system = 2 * np.diag(widths[:-1] + widths[1:]) + beside + beside.T
            bends[:, 1:-1] = np.linalg.solve(system, 6 * np.diff(chords).T).T
        first = chords - widths * (2 * bends[:, :-1] + bends[:, 1:]) / 6
        last = chords[:, -1:] + widths[-1] * bends[:, -2:-1] / 6
        curved = [bends[:, :-1] / 2, np.diff(bends) / widths / 6]
        return np.array([
            np.hstack([heights[:, :1], heights]),
            np.hstack([first[:, :1], first, last]),
            *(np.pad(each, [(0, 0), (1, 1)]) for each in curved),
        ])  # fmt: skip

    def __call__(self, y: Floats) -> Floats:
        """Return a row of values for each function."""
        return self._evaluate(self._cubics, y)

    def slopes(self, y: Floats) -> Floats:
        """Return a row of derivatives for each function."""
        return self._evaluate(self._cubics[1:] * np.arange(1, 4)[:, None, None], y)

    def _evaluate(self, powers: Floats, y: Floats) -> Floats:
        piece = self.knots.searchsorted(y, "right")
        gap, found = y - self._starts.take(piece), powers[-1].take(piece, axis=1)
        for each in powers[-2::-1]:
            found *= gap
            found += each.take(piece, axis=1)
        return found

    def _sums(self, coefficients: Sequence[Floats]) -> Floats:
        """Return the cubics of each row's own sum, shape (powers, pieces, rows or 1)."""
        return self._cubics.swapaxes(1, 2) @ np.array(np.broadcast_arrays(*coefficients))

    def least_slopes(self, coefficients: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Return the least slope of each row's sum, and a y within the knots at which it is met."""
        _, b, c, d = self._sums(coefficients)[:, 1:]
        widths = np.append(np.diff(self.knots), 0)[:, None]
        gaps = np.divide(-c, 3 * d, out=np.zeros(d.shape), where=d > 0).clip(0, widths)
        slopes = b + gaps * (2 * c + 3 * d * gaps)
        piece, rows = slopes.argmin(axis=0), np.arange(slopes.shape[1])
        return slopes[piece, rows], self.knots[piece] + gaps[piece, rows]

    @np.errstate(all="ignore")
    def first_reach(self, coefficients: Sequence[Floats], levels: Floats) -> Floats:
        """Return the least y at which each row's sum has risen to its level; inf if it never does.

        A sum that falls towards the first knot is taken to start there.
        """
        cubics, widths = self._sums(coefficients), np.diff(self.knots)[:, None]
        a, b, c, d = cubics[:, 1:-1]
        # Within a piece, a cubic first crosses a level before its peak, or else before its end.
        root = np.sqrt(c * c - 3 * b * d)
        peaks = np.where(c > 0, -(c + root) / (3 * d), b / (root - c))
        peaks = np.where((peaks > 0) & (peaks < widths), peaks, widths)
        early = a + peaks * (b + peaks * (c + peaks * d)) >= levels
        reached = early | (cubics[0, 2:] >= levels)
        below, beyond = (_along_line(cubics[0, k], cubics[1, k], levels) for k in (0, -1))
        found = np.where(levels <= cubics[0, 0], self.knots[0] + np.fmin(below, 0), np.nan)
        later = np.isnan(found) & ~reached.any(axis=0)
        found = np.where(
            later, self.knots[-1] + np.where(cubics[1, -1] <= 0, np.inf, beyond), found
        )
        rows = np.flatnonzero(np.isnan(found) & reached.any(axis=0))
        piece = reached[:, rows].argmax(axis=0)
        own: Ints = rows if cubics.shape[2] > 1 else 0 * rows
        ends = np.where(early[piece, rows], peaks[piece, own], widths[piece, 0])
        wanted = np.broadcast_to(levels, found.shape)[rows]
        found[rows] = self.knots[piece] + _crossing(cubics[:, piece + 1, own], wanted, ends)
        return np.where(np.isnan(levels), np.nan, found)


def _along_line(height: Floats, slope: Floats, levels: Floats) -> Floats:
    """Return how far along a rising line each level lies; NaN for any other line."""
    return (levels - height) / np.where(slope > 0, slope, np.nan)


def _crossing(cubics: Floats, levels: Floats, ends: Floats) -> Floats:
    """Find the one crossing between 0 and `ends`, by Newton's steps that stay within a bracket."""
    (a, b, c, d), low, high, x = cubics, np.zeros(len(ends)), ends, ends / 2
    a = a - levels
    for _ in range(_MOST_STEPS):
        excess = a + x * (b + x * (c + x * d))
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        ahead = x - excess / (b + x * (2 * c + 3 * x * d))
        ahead = np.where((ahead >= low) & (ahead <= high), ahead, (low + high) / 2)
        x, moved = ahead, np.abs(ahead - x)
        if (moved <= 1e-10 * ends).all():
            break
    return x
