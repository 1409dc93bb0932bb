"""What a fit without random effects says about them."""

import numpy as np

from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.latent.base import Range


def starting_ranges(point: RegressionPoint, effects: Effects) -> tuple[Range, ...]:
    """Guess each variance by moments, from the levels' scores in a fit without random effects."""
    local, ranges = point.local, []
    weights = np.abs(local.expected.weights) + 1e-300
    for term in effects.terms:
        columns = term.values.T
        scores = np.array([np.bincount(term.codes, local.gradient * z) for z in columns])
        informations = np.array([np.bincount(term.codes, weights * z * z) for z in columns])
        sampling = 1 / np.maximum(informations.mean(axis=1), 1e-100)
        excess = (scores**2).sum(axis=1) - informations.sum(axis=1)
        variances = np.maximum(excess / ((informations**2).sum(axis=1) + 1e-300), sampling / 20)
        if np.isfinite(point.regression.response.curvature_growth):
            # On a log scale, moments estimate exp(λ) − 1.
            spreads = np.maximum(term.mean_squares, 1e-100)
            variances = np.log1p(variances * spreads) / spreads
        ranges.append(term.law.range(variances, sampling))
    return tuple(ranges)


def refuse_absorbed(point: RegressionPoint, effects: Effects) -> None:
    """Raise if the fixed effects or strata leave nothing of some column of random effects."""
    local, X = point.local.expected, point.regression.compact
    root = ascent_root(point.expected_information[: X.shape[1], : X.shape[1]])
    for term in effects.terms:
        # If an arbitrary set of effects is absorbed, all are.
        arbitrary = np.random.default_rng(0x5EEDF00D).normal(size=term.law.levels)[term.codes]
        for column in term.values.T:
            moves = arbitrary * column
            curved = local.curvature(moves)
            left = moves @ curved - np.sum((curved @ X @ root) ** 2)
            gross = np.abs(local.weights) @ moves**2
            if term.law.independent_levels and left < 1e-10 * gross:
                raise ValueError(
                    f"The fixed terms or strata already give each level of {term.name} its own "
                    "effect, so its variance cannot be estimated. Make it fixed or random, not "
                    "both."
                )
