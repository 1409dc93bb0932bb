"""The test of proportional hazards under a sandwich covariance."""

from collections.abc import Sequence

import numpy as np

from hlikmodels._arrays import as_dense, group_sums
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.inference.hypotheses import Reference
from hlikmodels.inference.survival.hazard import Hazard
from hlikmodels.inference.survival.proportionality import Transform, transformed


@numerics
def robust_trend_pvalues(
    fit: Fit, hazard: Hazard, transform: Transform, subspaces: Sequence[Floats], df: Ints
) -> Floats:
    """Return the p-values of `trend_tests`, by Hotelling's test of the clusters' scores.

    Exact ties borrow the scores of the approximation that gives their hazard.
    """
    fixed = fit.fixed
    assert fixed.cluster is not None
    X, plain, sets = as_dense(fixed.regression.compact), hazard.derivatives, hazard.response.sets
    times, g = transformed(transform, hazard.follow_up, sets.times), np.zeros(sets.size)
    g[sets.event_cells] = g[sets.survivor_cells] = times - times.mean()
    linear = plain.weighted(g)
    slopes = covariance_within(
        plain.information(X), fixed.fixed_maximum.informed
    ) @ linear.information(X)
    by_row = linear.score_residuals(X) - plain.score_residuals(X @ slopes)
    scores = group_sums(fixed.cluster, by_row, int(fixed.cluster.max()) + 1)
    roots = np.ones(len(scores)) if fixed.unit_counts is None else np.sqrt(fixed.unit_counts)
    size, pvalues = float(roots @ roots), np.full(len(df), np.nan)
    spare = size - df - 1  # the baseline hazard takes a cluster too
    for k in np.flatnonzero((df > 0) & (spare > 0) & np.isfinite(scores).all()).tolist():
        units = np.linalg.norm(X @ subspaces[k], axis=0)
        basis = np.linalg.svd(scores @ subspaces[k] / units / roots[:, None], full_matrices=False)[
            0
        ]
        statistic = np.sum((roots @ basis[:, : df[k]]) ** 2)
        pvalues[k] = Reference(df[k], spare[k], size).score_tail(statistic)
    return pvalues
