"""The fit of a multivariate normal or t, whose coefficients are the means."""

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import later
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.incomplete.em import (
    TOLERANCE,
    check_rank,
    climb,
)
from hlikmodels.engine.incomplete.likelihood import IncompleteLikelihood
from hlikmodels.engine.incomplete.monte_carlo import monte_carlo_em
from hlikmodels.engine.incomplete.sample import IncompleteSample, MultivariateT
from hlikmodels.engine.incomplete.solution import IncompleteSolution, MultivariateSpec

_FIRST_DF = 8.0
_NEARLY_SINGULAR = 3e-8  # the information's condition number is the square of the scatter's


@numerics
def estimate_multivariate(spec: MultivariateSpec) -> Fit:
    """Maximise the likelihood of the observed values."""
    (n, p), sample, free_df = spec.values.shape, IncompleteSample(spec.values), spec.df is None
    if spec.df == np.inf:
        centre, scale, scatter = _available_moments(sample.values)
    else:
        centre, scale, scatter = *_robust_moments(sample.values), np.eye(p)
    sample.values -= centre
    sample.values /= scale
    start, most = MultivariateT(np.zeros(p), scatter, spec.df or _FIRST_DF), spec.most
    if spec.method == "MCEM":
        tolerance = spec.tolerance or min(0.001, 0.05 / np.sqrt(n))
        rng = np.random.default_rng(spec.rng)
        path = monte_carlo_em(sample, start, rng, free_df=free_df, tolerance=tolerance, most=most)
    else:
        tolerance = spec.tolerance or TOLERANCE
        path = climb(sample, start, spec.method, free_df=free_df, tolerance=tolerance, most=most)
    check_rank(path.end.law, _NEARLY_SINGULAR)
    found = IncompleteSolution(spec, sample, centre, scale, path)
    means, loglike = found.in_user_units(path.end)
    return Fit(
        coefficients=means,
        covariance=later(found, "covariance"),
        loglike=loglike,
        parameter_count=p * (p + 3) // 2 + free_df,
        convergence=path.convergence,
        likelihood=IncompleteLikelihood(found),
        incomplete=found,
    )


def _available_moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return means, standard deviations and positive definite correlations, pair by pair."""
    p = values.shape[1]
    origin = values[np.isnan(values).argmin(axis=0), np.arange(p)]  # keeps squares from cancelling
    sums, products, counts = np.zeros((3, p, p))
    for rows in np.array_split(values, 1 + values.size // 2**15):
        seen, deviations = 1.0 - np.isnan(rows), rows - origin
        np.putmask(deviations, np.isnan(rows), 0)
        sums += deviations.T @ seen
        products += deviations.T @ deviations
        counts += seen.T @ seen
    covariance = (products - sums * sums.T / counts) / counts
    scale = np.sqrt(covariance.diagonal())
    roots, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    correlation = vectors * np.maximum(roots, 0.01) @ vectors.T
    return origin + (sums / counts).diagonal(), scale, correlation


def _robust_moments(values: Floats) -> tuple[Floats, Floats]:
    """Return medians, and scales that outliers cannot inflate."""
    centre = np.nanmedian(values, axis=0)
    typical = np.nanmedian(np.abs(values - centre), axis=0)
    return centre, np.where(typical > 0, 1.5 * typical, np.nanstd(values, axis=0))
