"""A semi-Markov process, whose hazards depend on the time since entry to the state.

A subject's time is a sum of stays, so its probabilities are convolutions. They are found on a grid,
as products of generating functions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.states.steps import Graph, leaving

_ALIASING = 1e-13  # what the transform damps its last term by; rounding grows by its fourth root
_ROUNDING = 1e-11
_HELD = 1 << 14  # rows × cells that are worked on at once


@dataclass(frozen=True)
class Grid:
    """The multiples of a `step`; it `is_exact` if they include every time of a jump."""

    step: float
    is_exact: bool

    @classmethod
    def of(cls, durations: Floats, span: float, most: int) -> "Grid":
        """Cover a `span` in at `most` so many cells."""
        for unit in (1, 0.1, 0.01):
            whole = np.rint(durations / unit)
            if np.allclose(whole * unit, durations, 1e-10, 0) and whole.max() < 1e15:
                if span <= most * (step := unit * np.gcd.reduce(whole.astype(np.int64))):
                    return cls(float(step), True)
                break
        return cls(span / most, False)

    def cells(self, durations: Floats) -> Ints:
        return np.maximum(np.rint(durations / self.step), 1).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Renewal:
    """A process on a `graph`, read at some times `at` after its start; or its time in each state.

    At the start, the stay in the first state has lasted `elapsed`. Each transition has a hazard in
    each cell of the `grid`, and these come as a row's `count` for the first, then the second, …
    """

    graph: Graph
    grid: Grid
    at: Floats
    elapsed: float = 0.0
    integrated: bool = False

    @cached_property
    def _places(self) -> Floats:
        """Where to interpolate for each time. A cell holds what is within half a step of it."""
        places = np.maximum(self.at, 0) / self.grid.step
        if self.integrated:
            return places
        if not self.grid.is_exact:
            return np.maximum(places - 0.5, 0)
        return np.floor(places + self.elapsed / self.grid.step + 1e-9) - self._skipped

    @cached_property
    def _skipped(self) -> int:
        """The cells that the first stay has passed."""
        return int(np.ceil(self.elapsed / self.grid.step - (1e-9 if self.grid.is_exact else 0.5)))

    @cached_property
    def _length(self) -> int:
        return int(self._places.max()) + 3

    @property
    def count(self) -> int:
        return self._length + self._skipped

    @property
    def rows_at_once(self) -> int:
        return max(1, _HELD // self.count)

    def with_slopes(self, start: Floats, hazards: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield what is read at each time, and its slopes in the hazards."""
        graph, length = self.graph, self._length
        by_kind = hazards.reshape(len(hazards), -1, self.count).swapaxes(0, 1)
        first, later = (_Stay(graph, by_kind[..., k : k + length]) for k in (self._skipped, 0))
        values, *gains = self._series(start, first, later)
        for place in self._places:
            slopes = np.zeros((graph.size, *by_kind.shape))
            for stay, gain, k in zip((first, later), gains, (self._skipped, 0), strict=True):
                own = stay.slopes(_back_from(gain, place))
                slopes[..., k : k + own.shape[-1]] += own
            value = _back_from(values, place)[..., 0] if place >= 0 else start
            value = np.where(value > _ROUNDING * self._unit, value, 0)
            slopes = slopes.swapaxes(1, 2).reshape(*value.shape, -1)
            yield value, slopes * (value > 0)[..., None]

    @property
    def _unit(self) -> float:
        return self.grid.step * self._length if self.integrated else 1.0

    def _series(self, start: Floats, first: "_Stay", later: "_Stay") -> list[Floats]:
        """Return the values in each cell; then, for the first stay and for the later ones, what
        they gain so many cells after a unit more of it ends in each transition.
        """
        graph, length = self.graph, self._length
        size, eye = next_fast_len(4 * length, real=True), np.eye(graph.size)
        damping = _ALIASING ** (np.arange(length) / size)
        z = _ALIASING ** (1 / size) * np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)
        opening, kernel = (np.zeros((start.shape[1], len(z), *eye.shape), complex) for _ in "ab")
        for matrix, stay in ((opening, first), (kernel, later)):
            transform = rfft(stay.masses * damping, size)
            matrix[..., graph.sources, graph.targets] = np.moveaxis(transform, 0, -1)
        visits = np.linalg.inv(eye - kernel)
        lasting = (z * self.grid.step / (1 - z) if self.integrated else 1) / (1 - z)
        fresh = visits * (1 - kernel.sum(axis=-1))[..., None, :]  # from an entry to each state
        begun = start.T[:, None, None, :]
        entries = begun @ opening
        values = begun * (1 - opening.sum(axis=-1))[..., None, :] + entries @ fresh
        changes = fresh[..., graph.targets, :] - eye[graph.sources]
        gains = [x[..., 0, graph.sources, None] * changes for x in (begun, entries @ visits)]
        each = (x.transpose(3, 2, 0, 1) * lasting for x in (values, *gains))
        found = [irfft(x, size)[..., :length] / damping for x in each]
        return [found[0][:, 0], *found[1:]]


def _back_from(series: Floats, place: float) -> Floats:
    """Read a series at `place`, `place` − 1, …; between its cells it is a line."""
    cell = int(np.floor(place))
    if cell < 0:
        return series[..., :0]
    found = series[..., cell::-1]
    if not (part := place - cell):
        return found
    # The cell after the last that is reached counts in part.
    own = np.concatenate([found * (1 - part), np.zeros_like(found[..., :1])], axis=-1)
    return own + part * series[..., cell + 1 :: -1]


class _Stay:
    """The chance, called a mass, that a stay ends in each cell by each transition."""

    def __init__(self, graph: Graph, hazards: Floats) -> None:
        self._hazards = hazards
        self._rivals = 1.0 * (graph.sources[:, None] == graph.sources)
        total = np.tensordot(self._rivals, hazards, 1)
        before = np.exp(total - np.cumsum(total, axis=-1))
        self._share, self._slope = (before * each for each in leaving(total))
        self.masses = self._share * hazards

    def slopes(self, gains: Floats) -> Floats:
        """Turn the slopes of some values in the leading masses into those in the hazards."""
        cells = np.s_[..., : gains.shape[-1]]
        summed = np.einsum("kl,sl...->sk...", self._rivals, gains * self._hazards[cells])
        # A hazard acts in its own cell, and lowers all the masses that come after it.
        so_far = np.cumsum(summed * self._share[cells], axis=-1)
        later = so_far[..., -1:] - so_far
        return gains * self._share[cells] + summed * self._slope[cells] - later
