"""The maxima of several mixed models' likelihoods, under one approximation."""

from collections.abc import Sequence

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels.engine.mixed import methods, propagation
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.methods import Method
from hlikmodels.engine.mixed.solving import most_exact, solve_method


def share_approximation(fits: Sequence[MixedFit]) -> bool:
    """Whether the fits' own maxima can be compared."""
    return len({fit.ml_method.detail for fit in fits}) <= 1


@numerics
def comparable_maxima(fits: Sequence[MixedFit]) -> list[float]:
    """Maximise each likelihood by the best approximation that all allow; NaN if that fails."""
    best = [most_exact(fit.model) for fit in fits]
    # The closed form, quadrature and the corrected method agree; EP and Laplace's stand apart.
    if methods.EP in best:
        is_general = not any(propagation.obstacle(fit.model) for fit in fits)
        best = [methods.EP if is_general else methods.LAPLACE] * len(fits)
    elif methods.LAPLACE in best:
        best = [methods.LAPLACE] * len(fits)
    return [_maximum(fit, method) for fit, method in zip(fits, best, strict=True)]


def _maximum(fit: MixedFit, method: Method | None) -> float:
    if fit.ml_method is method:
        return fit.at_maximum[1]
    nodes = None if method else "auto"
    _, solution = solve_method(
        fit.model, method or methods.LAPLACE, fit.solution.x, fit.free, nodes
    )
    return solution.value if solution.convergence.converged else np.nan
