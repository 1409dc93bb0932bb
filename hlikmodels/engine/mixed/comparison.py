"""The maxima of several mixed models' likelihoods, under one approximation."""

from collections.abc import Sequence

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.mixed import methods, propagation
from hlikmodels.engine.mixed.fit import fit_mixed
from hlikmodels.engine.mixed.methods import Method
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.mixed.solving import most_exact, solve_method
from hlikmodels.engine.spec import Options


@numerics
def comparable_maxima(fits: Sequence[Fit]) -> list[float]:
    """Return the maximised log-likelihoods, all under one approximation; NaN if that fails."""
    if not all(fit.before_limit for fit in fits):
        # A model at the limit of its ρ is comparable only with its like.
        fits = [_by_ml(fit.before_limit) if fit.before_limit else fit for fit in fits]
    mixed = {k: fit.ml_fit.mixed for k, fit in enumerate(fits) if fit.is_mixed}
    if len({found.ml_method.detail for found in mixed.values()}) <= 1:
        return [fit.likelihood.maximum[1] for fit in fits]
    if any(fit.spread for fit in fits):
        raise ValueError("Fit models with random terms in dispersion= by the same quadrature=.")
    best = {k: most_exact(found.model) for k, found in mixed.items()}
    # The closed form, quadrature and the corrected method agree; EP and Laplace's stand apart.
    if methods.EP in best.values():
        is_general = not any(propagation.obstacle(found.model) for found in mixed.values())
        best = dict.fromkeys(best, methods.EP if is_general else methods.LAPLACE)
    elif methods.LAPLACE in best.values():
        best = dict.fromkeys(best, methods.LAPLACE)
    return [
        _maximum(mixed[k], best[k])
        if k in mixed and mixed[k].ml_method is not best[k]
        else fit.likelihood.maximum[1]
        for k, fit in enumerate(fits)
    ]


def _by_ml(fit: Fit) -> Fit:
    return fit_mixed(fit.spec.but(options=Options(fit.mixed.ml_method.name)))


def _maximum(found: MixedSolution, method: Method | None) -> float:
    nodes = None if method else "auto"
    _, solution = solve_method(found.model, method or methods.LAPLACE, found.x, found.free, nodes)
    return solution.value if solution.convergence.converged else np.nan
