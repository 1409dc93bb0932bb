"""A user's likelihood with random effects, as a response of the shared engine.

η has a *slot* for each effect and then for each parameter, and each slot an entry for each group. Z
copies a group's effects into their slots and X copies the parameters into theirs, so W has one
small block for each group. Every difference moves all the groups at once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats, Ints, lazy
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.user.differences import (
    CENTRAL_NODES,
    CENTRAL_WEIGHTS,
    Differences,
    NumericalDerivatives,
    crowded,
    irregular,
    stencil,
)
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.responses.base import Derivatives, Predictors, Response, RowDerivatives
from hlikmodels.responses.blocks import absolute_blocks

_FINE = 2.0**-9  # of a step, for a first derivative from two values
_COARSE = 2  # steps, for third derivatives, which rounding would spoil
_STACKED_ROWS = 1 << 13  # rows times sets of effects, in one call of the function


class Steps:
    """How to difference the slots: by their `moves`, and those of one of the `colours` at once.

    A colour's slots share no row, as each item's own parameter does not. `owners` has, for each
    colour, the position in it of the slot on which each row depends; one past the end for none.
    """

    def __init__(self, tuned: NumericalDerivatives, codes: Ints, levels: int) -> None:
        self.moves, self.colours, self.owners = tuned.moves, tuned.colours, tuned.owners
        self.codes, self.levels = codes, levels
        # Each row's slot in each colour, or one past the last slot.
        pairs = zip(self.colours, self.owners, strict=True)
        self.slots = [np.append(members, len(self.moves))[owner] for members, owner in pairs]
        self.axes = [self.moves * np.isin(np.arange(len(self.moves)), c) for c in self.colours]

    def slopes(self, by_colour: Iterable[Floats]) -> Floats:
        """Turn the rows' changes over each colour's step into the groups' slopes in each slot."""
        found: dict[int, Floats] = {}
        for members, owner, changes in zip(self.colours, self.owners, by_colour, strict=True):
            sums = _sums(owner * self.levels + self.codes, changes, (len(members) + 1, self.levels))
            found |= {a: sums[..., j, :] / self.moves[a] for j, a in enumerate(members)}
        return np.array([found[a] for a in range(len(self.moves))])

    def bends(self, first: int, second: int, changes: Floats) -> Floats:
        """Do the same for second differences in two colours, shape (slots, slots, groups)."""
        size = len(self.moves) + 1
        cells = (self.slots[first] * size + self.slots[second]) * self.levels + self.codes
        sums = _sums(cells, changes, (size, size, self.levels))[:-1, :-1]
        return sums / np.outer(self.moves, self.moves)[:, :, None]


def _sums(cells: Ints, values: Floats, shape: tuple[int, ...]) -> Floats:
    """Sum the last axis of `values` into the `cells` of an array of that `shape`."""
    size, stacked = math.prod(shape), values.reshape(-1, len(cells))
    if len(stacked) > 1:
        cells = (cells + size * np.arange(len(stacked))[:, None]).ravel()
    return np.bincount(cells, stacked.ravel(), size * len(stacked)).reshape(
        values.shape[:-1] + shape
    )


class GroupedResponse(Response):
    """`function`'s rows, summed within groups; slot ``k + j`` holds parameter ``order[j]``."""

    independent_rows = rows_are_groups = True

    def __init__(
        self, function: UserFunction, effects: Sequence[str], codes: Ints, order: Ints
    ) -> None:
        self.function, self.effects, self.codes = function, effects, codes
        self.k, self.levels, self._places = len(effects), int(codes.max()) + 1, np.argsort(order)
        self.width = self.k + len(order)
        self.n = self.width * self.levels
        free = np.full(self.k, np.inf)
        lower, upper = function.domain.lower[order], function.domain.upper[order]
        self.domain = Domain(np.r_[-free, lower], np.r_[free, upper])
        start = np.r_[np.zeros(self.k), function.start[order]]
        # Off 0, where a parameter that multiplies an effect would move no row.
        self._around = np.full((self.k, self.levels), 2.0**-10)
        scout = Differences(self._shifted, start, self.domain)
        scout.find_colours(start)
        self._colouring = scout.colours, scout.owners
        self._tuner = Differences(self._shifted, start, self.domain)
        self._tuned: tuple[Floats, Steps] | None = None
        self._stacks = self._can_stack(start, scout)

    def arguments(self, slots: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the user's parameters, and each effect's value in each row."""
        return slots[self.k :, 0][self._places], self._by_row(slots)

    def _by_row(self, values: Floats) -> dict[str, Floats]:
        return {name: values[a].take(self.codes, axis=-1) for a, name in enumerate(self.effects)}

    def rows(self, x: Floats, values: Floats) -> Floats:
        """Return the rows' log-likelihoods where the slots are `x`, plus `values` of the effects.

        Those have the shape (k, groups), or (k, sets, groups) for several sets at once.
        """
        parameters, values = x[self.k :][self._places], (values.T + x[: self.k]).T
        if values.ndim == 2:
            return self.function.rows(parameters, **self._by_row(values))
        found = np.empty((values.shape[1], len(self.codes)))
        for some in blocks(*found.shape, _STACKED_ROWS):
            effects = self._by_row(values[:, some])
            stacked = self.function.stacked_rows(parameters, **effects) if self._stacks else None
            if stacked is None:
                each = (self._by_row(one) for one in values[:, some].swapaxes(0, 1))
                stacked = np.array([self.function.rows(parameters, **one) for one in each])
            found[some] = stacked
        return found

    def _can_stack(self, start: Floats, scout: Differences) -> bool:
        """Whether the function gives the same for sets of effects in one array as one by one."""
        if 2 * len(self.codes) > _STACKED_ROWS:
            return False
        steps = scout.at(start).moves[: self.k, None, None]
        values = steps * irregular(self.k * 3 * self.levels).reshape(self.k, 3, -1)
        self._stacks = False
        apart = self.rows(start, values)
        stacked = self.function.stacked_rows(start[self.k :][self._places], **self._by_row(values))
        return stacked is not None and np.allclose(stacked, apart, rtol=1e-13, atol=1e-13)

    def by_group(self, rows: Floats) -> Floats:
        """Sum the last axis over each group's rows."""
        return _sums(self.codes, rows, (self.levels,))

    def _shifted(self, x: Floats) -> Floats:
        return self.rows(x, self._around)

    def steps(self, slots: Floats) -> Steps:
        """Return the slots' steps. They stay as they are until the parameters change."""
        if self._tuned is None or not np.array_equal(slots[self.k :, 0], self._tuned[0]):
            self._tuned = slots[self.k :, 0], Steps(self.tune(slots), self.codes, self.levels)
        return self._tuned[1]

    def moves(self, slots: Floats) -> Floats:
        """Return each slot's step."""
        return self.steps(slots).moves

    def tune(self, slots: Floats) -> NumericalDerivatives:
        """Fit the steps to the rows' curvature."""
        self._around = slots[: self.k]
        # The tuner gives up colours that fail its check, as they may at a wild trial alone.
        self._tuner.colours, self._tuner.owners = self._colouring
        return self._tuner.at(np.r_[np.zeros(self.k), slots[self.k :, 0]])

    @property
    def used_rows(self) -> int:
        return len(self.codes)

    def derivatives(self, predictors: Predictors) -> "GroupedDerivatives":
        """Differentiate at one η, or for `gradient` alone at several that share the parameters."""
        slots = predictors[0].reshape(-1, self.width, self.levels)
        return GroupedDerivatives(self, slots[0] if len(slots) == 1 else slots.swapaxes(0, 1))

    def higher_weights(self, at: Derivatives, predictors: Predictors) -> tuple[Floats, Floats]:
        return at.rows.d_weights, self.derivatives(predictors).effect_derivative(4)


class GroupedDerivatives(RowDerivatives):
    """Each group's derivatives in the slots, found as they are needed.

    Random effects move only the first `k` slots, so solvers read only those. A summary is the
    derivative of ``trace(W @ S)`` itself, which takes fewer differences than all third derivatives.
    """

    def __init__(self, response: GroupedResponse, slots: Floats) -> None:
        self.response, self.slots, self.k = response, slots, response.k
        self._first = slots if slots.ndim == 2 else slots[:, 0]
        self._x, self._values = np.r_[np.zeros(self.k), self._first[self.k :, 0]], slots[: self.k]
        self._centre = self._rows(self._x)
        self.heights = response.by_group(self._centre)
        self.loglike = float(self.heights.sum())
        self._along = partial(stencil, domain=response.domain)

    def _rows(self, x: Floats) -> Floats:
        return self.response.rows(x, self._values)

    @cached_property
    def _steps(self) -> Steps:
        return self.response.steps(self._first)

    def _padded(self, leading: Floats) -> Floats:
        return np.append(leading, np.zeros(self.response.n - leading.size))

    @lazy
    def row_loglikes(self) -> Floats:
        loglikes = np.zeros((*self.heights.shape[:-1], self.response.n))
        loglikes[..., : self.response.levels] = self.heights
        return loglikes.ravel()

    @lazy
    def gradient(self) -> Floats:
        return np.moveaxis(self._steps.slopes(map(self._change, self._steps.axes)), 0, -2).ravel()

    def _change(self, move: Floats) -> Floats:
        if crowded(self._x, _FINE * move, self.response.domain):
            return self._along(self._rows, self._x, self._centre, move)[0]
        return (self._rows(self._x + _FINE * move) - self._rows(self._x - _FINE * move)) / (
            2 * _FINE
        )

    def _effect_bends(self, x: Floats, stretch: int = 1) -> Floats:
        """Return each row's negative Hessian in the effects, shape (k, k, rows)."""
        moves, (a, b) = stretch * self._steps.moves[: self.k], np.triu_indices(self.k)
        directions = np.maximum(np.eye(self.k)[a], np.eye(self.k)[b]) * moves
        shifts = np.vstack([np.zeros(self.k), np.kron(np.c_[list(CENTRAL_NODES)], directions)])
        rows = self.response.rows(x, self._values[:, None] + shifts.T[:, :, None])
        along = np.tensordot(CENTRAL_WEIGHTS[1], (rows[1:] - rows[0]).reshape(4, len(a), -1), 1)
        own, bends = along[a == b], np.empty((self.k, self.k, rows.shape[1]))
        bends[a, b] = bends[b, a] = np.where(
            (a == b)[:, None], along, (along - own[a] - own[b]) / 2
        )
        return -bends / np.outer(moves, moves)[:, :, None]

    @cached_property
    def effect_blocks(self) -> Floats:
        """W among the effects."""
        return self.response.by_group(self._effect_bends(self._x))

    @cached_property
    def _all_blocks(self) -> Floats:
        steps, along = self._steps, partial(self._along, self._rows, self._x, self._centre)
        own = [along(axis)[1] for axis in steps.axes]
        half = sum(steps.bends(c, c, each / 2) for c, each in enumerate(own))
        for c, d in combinations(range(len(own)), 2):
            half += steps.bends(
                c, d, (along(steps.axes[c] + steps.axes[d])[1] - own[c] - own[d]) / 2
            )
        return -(half + np.swapaxes(half, 0, 1))

    @lazy
    def weights(self) -> Floats:
        return self._padded(self.effect_blocks.diagonal().T)

    def curvature(self, U: Floats) -> Floats:
        stacked = U.reshape(*self.slots.shape, -1)
        return np.einsum("abg,bgm->agm", self._all_blocks, stacked).reshape(U.shape)

    def _effects(self, z: Floats) -> Floats:
        return z.reshape(self.slots.shape)[: self.k]

    def weigh(self, z: Floats) -> Floats:
        return self._padded(np.einsum("abg,bg->ag", self.effect_blocks, self._effects(z)))

    def outer(self, f: Floats, g: Floats) -> Floats:
        f, g = self._effects(f), self._effects(g)
        return np.einsum("sabg,ag,bg->sg", self.block_slopes, f, g).ravel()

    def summarise(self, F: Floats) -> Floats:
        return self.trace_gradient(F) if F.size else np.zeros(len(F))

    @property
    def definite(self) -> Derivatives:
        twin = copy(self)
        twin.effect_blocks = absolute_blocks(self.effect_blocks)
        return twin

    # W is not diagonal, so these take their general forms.
    trace_slopes = Derivatives.trace_slopes
    information = Derivatives.information
    blocks_of_information = Derivatives.blocks_of_information

    def _slopes(self, function: Callable[[Floats], Floats]) -> Floats:
        """Differentiate the rows' second derivatives in each slot, and sum them by group."""
        axes = [_COARSE * axis for axis in self._steps.axes]
        centre = function(self._x)
        return (
            self._steps.slopes(self._along(function, self._x, centre, a)[0] for a in axes) / _COARSE
        )

    @cached_property
    def block_slopes(self) -> Floats:
        """The derivatives of `effect_blocks`, shape (slots, k, k, groups)."""
        return self._slopes(partial(self._effect_bends, stretch=_COARSE))

    def trace_gradient(self, F: Floats) -> Floats:
        columns = F.T.reshape(-1, *self.slots.shape)
        lengths = np.abs(columns / self._steps.moves[:, None]).max(axis=(1, 2)) / _COARSE

        def rows(slots: Floats) -> Floats:
            return self.response.rows(np.r_[np.zeros(self.k), slots[self.k :, 0]], slots[: self.k])

        def trace(x: Floats) -> Floats:
            slots = x[:, None] + self._padded(self._values).reshape(self.slots.shape)
            centre = rows(slots)
            total = np.zeros(len(centre))
            for column, length in zip(columns, lengths, strict=True):
                total -= length**2 * self._along(rows, slots, centre, column / length)[1]
            return total

        return self._slopes(trace).ravel()

    def effect_derivative(self, order: int) -> Floats:
        """Return minus the third or fourth derivative in each effect, laid out as η."""
        moves, found = self._steps.moves, []
        for axis, move in zip(np.diag(moves)[: self.k], moves, strict=False):
            near, far = (
                self._along(self._rows, self._x, self._centre, m * axis)[order - 1]
                / (m * move) ** order
                for m in (8, 16)
            )
            found.append((far - 4 * near) / 3)  # Richardson's extrapolation
        return self._padded(self.response.by_group(np.array(found)))

    @lazy
    def d_weights(self) -> Floats:
        return self.effect_derivative(3)
