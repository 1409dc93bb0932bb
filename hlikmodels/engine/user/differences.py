"""Numerical derivatives of a log-likelihood that is given row by row.

Each parameter's step is tuned to the function's own curvature, so units do not matter, and a
stencil that would cross a bound is made one-sided.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.domain import Domain

_NODES = [(-2, -1, 1, 2), (1, 2, 3, 4)]  # central, then one-sided
# Row k − 1 gives the k-th derivative, in steps, from the changes at the nodes.
_WEIGHTS = [
    np.linalg.inv(np.c_[list(nodes)] ** np.arange(1, 5) / [1, 2, 6, 24]) for nodes in _NODES
]
CENTRAL_NODES, CENTRAL_WEIGHTS = _NODES[0], _WEIGHTS[0]
_BEND = 1e-4  # of a row's size, over a step: about a hundredth of the distance over which it bends
_ROUNDING, _LOUDEST = 1e-13, 1e-5  # the least and the most noise in a row, over its size
_MOST_TUNINGS = 25
_SPARSE_FROM, _FINE_FROM = 8, 4  # parameters
_FINE = 2.0**-6  # of a step, for a second derivative from two values that have all their digits


def stencil(
    function: Callable[[Floats], Any], x: Floats, centre: Any, move: Floats, domain: Domain
) -> Floats:
    """Return the first four derivatives at `x`, in units of `move`; the value there is `centre`."""
    one_sided, changes = crowded(x, move, domain), np.empty((4, *np.shape(centre)))
    for k, t in enumerate(_NODES[one_sided]):
        np.subtract(function(x + t * move), centre, out=changes[k, ...])
    return (_WEIGHTS[one_sided] @ changes.reshape(4, -1)).reshape(changes.shape)


def crowded(x: Floats, move: Floats, domain: Domain) -> bool:
    """Whether a central stencil with steps of `move` would cross a bound."""
    if x.ndim == 2:  # a column for each group, all of which share the parameters that have bounds
        x, move = x[:, 0], move[:, 0]
    return bool((2 * np.abs(move) > np.minimum(x - domain.lower, domain.upper - x)).any())


class Differences:
    """Differentiates ``rows(x)`` within `domain`, and remembers the steps that suit it.

    Parameters that share no row, such as the means of separate groups, have one *colour* and are
    moved together.

    For each of the `colours`, `owners` has the position within it of the parameter on which each
    row depends; one past the end for none. The caller keeps `collinear`, as of the last point.
    """

    def __init__(self, rows: Callable[[Floats], Floats], start: Floats, domain: Domain) -> None:
        self.rows, self.domain = rows, domain
        self.steps = 1e-3 * np.where(start == 0, 1, np.abs(start))
        self._n, self.collinear = len(rows(start)), False
        self.separate()

    def separate(self) -> None:
        """Give each parameter a colour of its own."""
        self.colours = list(np.arange(len(self.steps))[:, None])
        self.owners: list[Ints] = [np.zeros(self._n, np.intp)] * len(self.steps)

    @property
    def is_sparse(self) -> bool:
        return len(self.colours) < len(self.steps)

    def find_colours(self, x: Floats) -> None:
        """Group the parameters by the rows that they move near `x`."""
        if len(x) < _SPARSE_FROM:
            return
        # Any steps can prove that rows are shared, but only tuned ones that they are not.
        room = np.minimum(self.steps, (self.domain.upper - self.domain.lower) / 64)
        if self._colour(x, inwards(x, room, self.domain.lower, self.domain.upper)) is None:
            return
        x = x + self.at(x).moves * irregular(len(x))  # where no product vanishes by chance
        if found := self._colour(x, self.at(x).moves):
            self.colours, self.owners = found

    def _colour(self, x: Floats, moves: Floats) -> tuple[list[Ints], list[Ints]] | None:
        """Return the colours and their owners, unless they would not halve the calls."""
        centre = self.rows(x)
        members: list[list[int]] = []
        owners: list[Ints] = []
        for j, move in enumerate(np.diag(moves)):
            touched = np.flatnonzero(np.abs(self.rows(x + move) - centre) > 0)
            vacant = (c for c, owner in enumerate(owners) if (owner[touched] < 0).all())
            colour = next(vacant, len(owners))
            if colour == len(owners):
                if 2 * (colour + 1) > len(x):
                    return None
                members.append([])
                owners.append(np.full(self._n, -1))
            owners[colour][touched] = len(members[colour])
            members[colour].append(j)
        colours = [np.array(colour) for colour in members]
        return colours, [o % (len(c) + 1) for o, c in zip(owners, colours, strict=True)]

    def expect(self, scales: Floats, rows: Floats) -> None:
        """Start the tuning from what these standard errors imply, where the values are `rows`."""
        self.steps = scales * np.sqrt(_BEND * (1 + np.abs(rows)).sum())

    def at(self, x: Floats, centre: Floats | None = None) -> "NumericalDerivatives":
        """Differentiate at `x`, where the rows' values are `centre`."""
        found = NumericalDerivatives(self, x, self.rows(x) if centre is None else centre)
        if self.is_sparse and not found.is_complete():
            self.separate()
            found = NumericalDerivatives(self, x, found.centre)
        return found


def irregular(size: int) -> Floats:
    """Return fixed numbers between ½ and 1 that follow no pattern."""
    return 0.5 + np.arange(1, size + 1) * 0.6180339887 % 0.5


def inwards(x: Floats, steps: Floats, lower: Floats, upper: Floats) -> Floats:
    """Direct each step away from the nearer bound."""
    return np.where(upper - x < x - lower, -steps, steps)


class NumericalDerivatives:
    """The derivatives at `x`, by `moves` away from the nearer bounds.

    `moving` marks the parameters that change any row.
    """

    def __init__(self, plan: Differences, x: Floats, centre: Floats) -> None:
        self.plan, self.x, self.centre = plan, x, centre
        self.colours, self.owners = plan.colours, plan.owners
        self.moves, self.moving = np.zeros(len(x)), np.zeros(len(x), bool)
        self._sizes, self._is_dense = 1 + np.abs(centre), not plan.is_sparse
        self._by_colour = [self._tune(c) for c in range(len(self.colours))]

    def along(self, move: Floats) -> Floats:
        """Return the rows' first four derivatives, in units of `move`."""
        return stencil(self.plan.rows, self.x, self.centre, move, self.plan.domain)

    def _only(self, *colours: int) -> Floats:
        move, members = np.zeros(len(self.x)), np.concatenate([self.colours[c] for c in colours])
        move[members] = self.moves[members]
        return move

    def _totals(self, colour: int, values: Floats) -> Floats:
        if self._is_dense:
            return values.sum(keepdims=True)
        size = len(self.colours[colour])
        return np.bincount(self.owners[colour], values, size + 1)[:size]

    def _tune(self, colour: int) -> Floats:
        members, domain = self.colours[colour], self.plan.domain
        x, lower, upper = self.x[members], domain.lower[members], domain.upper[members]
        steps = self.plan.steps[members]
        least, widest = 4 * np.spacing(np.abs(x)), (upper - lower) / 64
        most, noise, before = widest, np.full(len(x), _ROUNDING), np.full(len(x), np.inf)
        for _ in range(_MOST_TUNINGS):
            # Powers of two are added without rounding.
            steps = 2 ** np.round(np.log2(np.clip(steps, least, most)))
            self.moves[members] = inwards(x, steps, lower, upper)
            derivatives = self.along(self._only(colour))
            size = self._totals(colour, self._sizes * (derivatives != 0).any(axis=0))
            first, second, *higher = (self._totals(colour, d) / size for d in np.abs(derivatives))
            rest, self.moving[members] = sum(higher), size > 0
            # High differences that did not shrink with the step are the function's own rounding.
            noisy = (rest > before / 5) & (rest < _LOUDEST)
            noise = np.where(noisy, np.maximum(noise, 10 * np.maximum(rest, before)), noise)
            roughness = np.maximum(rest - noise, 0) / (first + second)
            factors = np.minimum(np.sqrt(_BEND / np.maximum(second, roughness)), 0.1 / first)
            factors = np.where(np.isfinite(rest), np.clip(factors, 1e-3, 100), 0.1)
            factors[size == 0] = 100
            most = np.where(factors < 0.4, steps / 2, np.where(noisy, widest, most))
            before = np.where(factors < 0.4, rest, np.inf)
            wanted = np.clip(steps * factors, least, most)
            unsettled = (wanted < 0.4 * steps) | (wanted > 2.5 * steps)
            if not unsettled.any():
                break
            steps = np.where(unsettled, wanted, steps)
        idle = members[~self.moving[members]]
        self.moves[idle] *= np.minimum(self.plan.steps[idle] / np.abs(self.moves[idle]), 1)
        if np.isfinite(derivatives).all():
            self.plan.steps[members] = np.abs(self.moves[members])
        return derivatives[:2].copy()  # which frees the other two

    def is_complete(self) -> bool:
        """Whether the colours still account for every row that the parameters move."""
        weights = irregular(len(self.x))
        expected = sum(
            np.append(weights[members], 0)[owner] * first
            for members, owner, (first, _) in zip(
                self.colours, self.owners, self._by_colour, strict=True
            )
        )
        gross = sum(np.abs(derivatives).sum(axis=0) for derivatives in self._by_colour)
        error = np.abs(self.along(self.moves * weights)[0] - expected)
        return not (error > 1e-3 * gross + 1e-9 * self._sizes).any()

    def _gather(self, order: int) -> Floats:
        totals = np.zeros(len(self.x))
        for colour, derivatives in enumerate(self._by_colour):
            totals[self.colours[colour]] = self._totals(colour, derivatives[order - 1])
        return totals / self.moves**order

    @cached_property
    def gradient(self) -> Floats:
        return self._gather(1)

    @cached_property
    def bends(self) -> Floats:
        """The diagonal of the Hessian."""
        return self._gather(2)

    @cached_property
    def scores(self) -> Floats:
        """Each row's gradient."""
        scores = np.zeros((len(self.centre), len(self.x) + 1))
        for members, owner, (first, _) in zip(
            self.colours, self.owners, self._by_colour, strict=True
        ):
            scores[np.arange(len(owner)), np.append(members, -1)[owner]] = first
        return scores[:, :-1] / self.moves

    @cached_property
    def hessian(self) -> Floats:
        cross = np.zeros((len(self.x),) * 2)
        pairs = combinations(range(len(self.colours)), 2)
        if self._is_dense:
            axes, diagonal = np.diag(self.moves), self.bends * self.moves**2
            bend = self._fine_bend if self._has_all_digits() else self._coarse_bend
            for a, b in pairs:
                cross[a, b] = (bend(axes[a] + axes[b]) - diagonal[a] - diagonal[b]) / 2
        else:
            for a, b in pairs:
                cross[np.ix_(self.colours[a], self.colours[b])] = self._cross(a, b)
        return (cross + cross.T) / np.outer(self.moves, self.moves) + np.diag(self.bends)

    def _rise(self, x: Floats) -> float:
        return (self.plan.rows(x) - self.centre).sum()

    def _coarse_bend(self, move: Floats) -> float:
        """Return the total's second derivative, in units of `move`, from four calls."""
        return stencil(self._rise, self.x, 0.0, move, self.plan.domain)[1]

    def _fine_bend(self, move: Floats) -> float:
        """Return the same from two calls, so close that only rounding matters."""
        return (self._rise(self.x + _FINE * move) + self._rise(self.x - _FINE * move)) / _FINE**2

    def _has_all_digits(self) -> bool:
        """Whether `_fine_bend` is as good as `_coarse_bend`, and worth the calls that tell."""
        x, rows = self.x, self.plan.rows
        if len(x) < _FINE_FROM or crowded(x, self.moves, self.plan.domain):
            return False
        move = self.moves * np.round(4 * irregular(len(x))) / 2 ** np.ceil(np.log2(4 * len(x)))
        fine = rows(x + _FINE * move) - self.centre + (rows(x - _FINE * move) - self.centre)
        error = np.linalg.norm(fine / _FINE**2 - self.along(move)[1])
        return bool(error < 1e-8 * np.abs(self.bends * self.moves**2).min())

    def _cross(self, a: int, b: int) -> Floats:
        """Return the mixed derivatives of two colours' parameters, in units of their moves."""
        both = self.along(self._only(a, b))[1] - self._by_colour[a][1] - self._by_colour[b][1]
        height, width = len(self.colours[a]) + 1, len(self.colours[b]) + 1
        block = np.bincount(self.owners[a] * width + self.owners[b], both / 2, height * width)
        return block.reshape(-1, width)[:-1, :-1]
