"""Where a path of solutions is heading."""

from dataclasses import replace

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.penalised.penalty import PenalisedEstimate

_MOST_POINTS = 5
_MOST_GAIN = 32  # how much a forecast may magnify the errors of the estimates behind it


class Trail:
    """The `last` estimate, and those before it that lie on the same smooth piece of the path."""

    def __init__(self, null: PenalisedEstimate, free: Bools) -> None:
        self.last, self.free = null, free
        self._smooth: list[PenalisedEstimate] = []

    def add(self, estimate: PenalisedEstimate) -> None:
        # The path has a corner wherever a coefficient joins or leaves.
        corner = not np.array_equal(estimate.beta == 0, self.last.beta == 0)
        kept = self._smooth[-1:] if corner else self._smooth[1 - _MOST_POINTS :]
        self._smooth = [*kept, estimate] if estimate.convergence.converged else []
        self.last = estimate

    def forecast(self, alpha: float) -> PenalisedEstimate:
        """Extrapolate a polynomial in alpha, by no more than the last step."""
        last, known = self.last, self._smooth
        if len(known) < 2:
            return last
        alphas = np.array([each.alpha for each in known])
        weights = _extrapolation(alphas, max(alpha, 2 * alphas[-1] - alphas[-2]))
        known = known[-len(weights) :]
        beta = weights @ [each.beta for each in known]
        beta[(beta * last.beta <= 0) & ~self.free] = 0.0
        rest = weights @ [each.rest for each in known]
        # For a parameter that is not penalised, 0 may be a saddle.
        rest = np.where(rest * last.rest > 0, rest, last.rest)
        return replace(last, beta=beta, rest=rest, scores=weights @ [each.scores for each in known])


def _extrapolation(nodes: Floats, target: float) -> Floats:
    """Return Lagrange's weights for as many of the last `nodes` as are safe to use."""
    gaps = nodes[:, None] - nodes
    np.fill_diagonal(gaps, target - nodes)
    weights = np.prod((target - nodes) / gaps, axis=1)
    if len(nodes) > 2 and not np.abs(weights).sum() <= _MOST_GAIN:
        return _extrapolation(nodes[1:], target)
    return weights
