"""Estimating equations as a sum over independent clusters: what any sandwich is made from."""

# ruff: noqa: RUF009 (a `Deferred` is a descriptor, not a shared default)

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hlikmodels._arrays import as_dense, group_sums, sparse_rows
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.engine.deferred import Deferred, later
from hlikmodels.engine.linalg import ascent_root, covariance_within, narrow
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.engine.working import FixedSolution, Working

_MOST_BASELINES = 30  # more strata than these share one intercept


@dataclass(frozen=True, eq=False, repr=False)
class WorkingRows:
    """A weighted regression with independent rows, whose clusters inform β as the model's do.

    The rows of the data come first; any others stand for the laws of random effects. A baseline
    hazard counts as an intercept for each stratum. X is yet to be centred within any `strata`, and
    is then orthogonal to the `baselines`: orthonormal columns for the intercepts that clusters
    share.
    """

    X: Matrix
    weights: Floats
    cluster: Ints
    residuals: Floats  # of the rows of the data, times their weights
    strata: Ints | None = None
    baselines: Matrix | None = None
    baseline_scores: Floats | None = None  # of each cluster

    @property
    def observed(self) -> slice:
        """The rows of the data."""
        return slice(len(self.residuals))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Clustered:
    """The equations of a model that was `fitted`, at its estimates or under a hypothesis.

    They are in all the working parameters, β first, of which `free` spans those that matter.
    """

    fitted: Working
    scores: Callable[[Floats], Floats]  # gives each cluster's, along each column of its argument
    row_scores: Callable[[Floats], Floats]  # and each row's, given any random effects
    gradient: Deferred[Floats] = Deferred()
    information: Deferred[Floats] = Deferred()
    free: Floats | None
    rows: Deferred[WorkingRows] = Deferred()
    # ``scores(bread)`` is each cluster's influence on the estimates.
    bread: Deferred[Floats] = Deferred()
    counts: Floats | None = None  # how many independent units each cluster stands for
    copies: Deferred[int] = Deferred(default=lambda _: 1)  # of every row, within its cluster
    dispersion_ratio: float = 1.0  # by which the likelihood was divided
    feedback: Callable[[Floats], Floats | None] | None = None  # as `RegressionPoint.feedback`

    def in_working(self, L: Floats) -> Floats:
        """Write the user's contrasts for the working parameters."""
        return self.fitted.working_rows(L, len(self.fitted.x))

    def score_statistic(self, tested: Floats, shared: Floats) -> float:
        """Return the robust score statistic of the `tested` contrasts, with the `shared` held."""
        root = ascent_root(self.information, narrow(self.free, self.in_working(shared)))
        along = root @ (self.in_working(tested) @ root).T
        scores, total = self.scores(along), self.gradient @ along
        return float(total @ covariance_within(self.fitted.meat(scores, along), None) @ total)


def fixed_clustered(found: FixedSolution, point: RegressionPoint, free: Floats | None) -> Clustered:
    """Describe a regression without random effects at some `point`."""
    return Clustered(
        fitted=found,
        scores=partial(found.influence, point),
        row_scores=point.score_residuals,
        gradient=later(point, "gradient"),
        information=later(point, "expected_information"),
        free=free,
        rows=partial(_working_rows, found, point),
        bread=later(found, "model_covariance"),
        counts=found.unit_counts,
        copies=later(found, "copies"),
        dispersion_ratio=found.dispersion_ratio,
        feedback=point.feedback,
    )


def _working_rows(found: FixedSolution, point: RegressionPoint) -> WorkingRows:
    assert found.cluster is not None
    cluster = np.tile(found.cluster, point.regression.depth)
    X, weights = point.derivatives.expected.apart(point.independent_design)
    residuals = point.derivatives.gradient[: len(found.cluster)]
    if (strata := point.regression.response.baseline_strata) is None:
        return WorkingRows(X, weights, cluster, residuals)
    baselines = shared_baselines(strata, weights, cluster)
    scores = as_dense(group_sums(cluster, baselines, int(cluster.max()) + 1, residuals))
    return WorkingRows(X, weights, cluster, residuals, strata, baselines, scores)


def shared_baselines(strata: Ints, weights: Floats, cluster: Ints) -> Matrix:
    """Return an orthonormal column for each stratum that several clusters share."""
    size, used = int(strata.max()) + 1, weights > 0
    member = np.zeros(size, np.intp)
    member[strata[used]] = cluster[used]
    shared = np.bincount(strata, weights * (member[strata] != cluster)) > 0
    numbers = np.cumsum(shared) - 1 if shared.sum() <= _MOST_BASELINES else np.zeros(size, int)
    columns = np.maximum(numbers, 0)[strata]
    totals = np.bincount(columns, weights * shared[strata])
    values = (shared[strata] / np.sqrt(np.where(totals > 0, totals, 1))[columns])[:, None]
    return values if len(totals) == 1 else sparse_rows(columns[:, None], values, len(totals))
