"""A cheap way to the maximum of a well-behaved likelihood, at p + 1 calls a step.

Nothing here is trusted: the point that it finds is only a start for exact derivatives.
"""

from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import ascent_root, inverse_root
from hlikmodels.engine.optimise import Search, Solution, maximise
from hlikmodels.engine.user.differences import inwards, irregular
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.engine.user.point import UserPoint

_PATIENCE = 15  # steps for each parameter, which cost about as much as seven of Newton's
_REACH = 0.3  # standard errors, over which a regular maximum looks like its parabola


class BHHHPoint:
    """Forward differences at `x`, with the rows' squared scores in place of the information.

    `scales` holds about a standard error for each parameter.
    """

    def __init__(self, function: UserFunction, x: Floats, scales: Floats) -> None:
        self.function, self.x, self._scales = function, x, scales
        self.rows = function.rows(x)
        self.value = float(self.rows.sum())

    @cached_property
    def _differences(self) -> tuple[Floats, Floats]:
        """Each parameter's step, and the change of each row over it."""
        function, x, domain = self.function, self.x, self.function.domain
        # This step balances the rows' rounding against their curvature.
        steps = 2e-8 * (function.n + self.rows @ self.rows) ** 0.25 * self._scales
        steps = x + inwards(x, steps, domain.lower, domain.upper) - x  # as rounded
        changes = np.empty((len(x), function.n))
        for change, move in zip(changes, np.diag(steps), strict=True):
            np.subtract(function.rows(x + move), self.rows, out=change)
        return steps, changes

    @cached_property
    def gradient(self) -> Floats:
        steps, changes = self._differences
        return changes.sum(axis=1) / steps

    @cached_property
    def information(self) -> Floats:
        """Far away the scores overstate it, so they are scaled to the bend of one step."""
        steps, changes = self._differences
        squares = changes @ changes.T / np.outer(steps, steps)
        root = ascent_root(squares)
        pull = self.gradient @ root
        move = root @ pull / np.linalg.norm(pull)
        if not self.function.domain.contains(self.x + move):
            return squares
        rise = (self.function.rows(self.x + move) - self.rows).sum()
        bend = 2 * (self.gradient @ move - rise)
        return squares * bend if 0 < bend < 0.5 else squares

    @property
    def scales(self) -> Floats:
        return self.information.diagonal() ** -0.5


def bhhh_maximum(
    start: BHHHPoint, free: Floats | None = None, metric: Floats | None = None
) -> Solution[BHHHPoint]:
    """Maximise by secants along `free`, from the `metric` if one is known."""

    def at(x: Floats, near: BHHHPoint) -> BHHHPoint:
        return BHHHPoint(start.function, x, near.scales)

    search = Search(max(1e-12, 1e-15 * start.function.n), True, patience=_PATIENCE * len(start.x))
    return maximise(at, start, search, free=free, domain=start.function.domain, metric=metric)


def is_regular(maximum: UserPoint) -> bool:
    """Whether the likelihood falls on both sides of `maximum` as its information says.

    It does not on a bound, a saddle, a ridge or a run to infinity, each of which some direction in
    general position meets.
    """
    try:
        root = inverse_root(maximum.information)[0]
    except np.linalg.LinAlgError:
        return False
    direction = irregular(len(root))
    move = _REACH * root @ direction / np.linalg.norm(direction)
    for x in (maximum.x + move, maximum.x - move):
        fall = maximum.value - maximum.function.rows(x).sum()
        if not (maximum.function.domain.contains(x) and 0.4 < fall / _REACH**2 < 0.6):
            return False
    return True
