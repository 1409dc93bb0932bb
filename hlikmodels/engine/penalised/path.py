"""Solutions along a falling sequence of penalties."""

import numpy as np

from hlikmodels._progress import progress
from hlikmodels._typing import Floats
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import PenalisedEstimate, Standardised
from hlikmodels.engine.penalised.shrinkage import FixedShrinker

Shrinker = FixedShrinker | MixedShrinker

_LEAST_L1 = 1e-3  # no ridge penalty gives zeros, so its path starts where this mixture's would


def alpha_grid(shrinker: Shrinker, count: int, depth: float) -> Floats:
    """Fall geometrically from the least alpha that selects nothing, by the factor `depth`."""
    penalty = shrinker.problem.penalty
    limits = penalty.size * penalty.units * penalty.weights
    top = np.max(np.abs(shrinker.null.scores[limits > 0]) / limits[limits > 0], initial=0) or 1.0
    return np.geomspace(top / max(penalty.l1, _LEAST_L1), depth * top / max(penalty.l1, 0.1), count)


def follow(shrinker: Shrinker, alphas: Floats, most: float = np.inf) -> list[PenalisedEstimate]:
    """Solve at each alpha, up to the first that fails or uses over `most` degrees of freedom."""
    path = []
    for alpha in progress(alphas, "Path"):
        path.append(shrinker.solve(float(alpha)))
        if not path[-1].convergence.converged or path[-1].df > most:
            break
    return path


def coefficients(problem: Standardised, path: list[PenalisedEstimate]) -> Floats:
    """Return the user's coefficients, with a row for each estimate."""
    return problem.coefficients(np.array([estimate.beta for estimate in path]))
