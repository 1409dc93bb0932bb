"""The estimating equations of a regression under a working correlation, and their roots.

With S the roots of the rows' expected weights and e their Pearson residuals, Liang and Zeger's
equations are (TSX)′(Te) = 0. Weights for dropout, Ω, enter as (TSX)′Ω(Te). An innovation needs only
the rows up to its own, which were all observed if that one was, so each term has the mean that it
would have without dropout, whatever the working correlation. Weights inside the working covariance
lack that property.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks, by_row, group_sums, scale_rows, weighted_gram
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.gee.clusters import Clusters
from hlikmodels.engine.gee.correlation import CORRELATIONS, Independence
from hlikmodels.engine.optimise import Search, Solution, maximise
from hlikmodels.engine.problem import Regression, RegressionPoint

_ON_EDGE = "a mean was on the edge of its range, where the equations have no root"
_UNSETTLED = "the estimating equations were still not solved"
_AMPLE = 100  # subjects for each visit, from which estimating α adds under 2% to a variance
_PASSING = 0.1  # the least eigenvalue of a stand-in, while the search passes an indefinite estimate
_PATIENCE = 60  # iterations
_SETTLED = 1e-6  # a squared step, in standard errors


@dataclass(frozen=True)
class Equations:
    """The equations of some `clusters`, for any regression on their rows."""

    clusters: Clusters
    correlation: Independence
    alpha: Floats | None = None  # if None, it is estimated at each point
    dispersion: float = 1.0  # roughly, as a multiple of the one that the regression assumes

    @classmethod
    def of(cls, clusters: Clusters) -> "Equations":
        return cls(clusters, CORRELATIONS[clusters.correlation](clusters))

    @cached_property
    def root_chances(self) -> Floats | None:
        """The roots of Ω, in order."""
        weights = self.clusters.inverse_chances
        return None if weights is None else np.sqrt(self.clusters.sort(weights))

    def pair_sums(self, values: Floats) -> Floats:
        """Sum products of `values`, which carry the roots of Ω; a pair has its later row's Ω."""
        if self.needs_only_totals:
            totals = np.bincount(self.clusters.subject, values)
            return np.array([totals @ totals - values @ values]) / 2
        values, roots = self.clusters.sort(values), self.root_chances
        sides = (values, values) if roots is None else (values / roots, values * roots)
        return self.correlation.pair_sums(*sides)

    def decorrelate(self, alpha: Floats, values: Floats, transpose: bool = False) -> Floats:
        """Return the innovations of `values`, which carry the roots of Ω before and after."""
        values, roots = self.clusters.sort(values), self.root_chances
        if roots is None:
            return self.clusters.unsort(self.correlation.innovations(alpha, values, transpose))
        roots = by_row(1 / roots if transpose else roots, values)
        found = self.correlation.innovations(alpha, values / roots, transpose)
        return self.clusters.unsort(found * roots)

    @property
    def needs_only_totals(self) -> bool:
        """Whether R⁻¹ is a multiple of I, less one of each cluster's total; order is then idle."""
        return self.clusters.correlation == "exchangeable" and self.root_chances is None

    def _pulls(self, alpha: Floats) -> Floats:
        return alpha / (1 + (self.clusters.runs.lengths - 1) * alpha)

    def weigh(self, alpha: Floats, values: Floats) -> Floats:
        """Multiply a vector by the inverse of the correlation."""
        if not self.needs_only_totals:
            return self.decorrelate(alpha, self.decorrelate(alpha, values), transpose=True)
        subject = self.clusters.subject
        pulls = self._pulls(alpha) * np.bincount(subject, values)
        return (values - pulls.take(subject)) / (1 - alpha)

    def gram_from_totals(self, alpha: Floats, X: Matrix, roots: Floats) -> Floats:
        """Return (SX)′R⁻¹(SX), if that `needs_only_totals`."""
        pulls = self._pulls(alpha)
        totals = group_sums(self.clusters.subject, X, len(pulls), roots)
        return (weighted_gram(X, roots**2) - weighted_gram(totals, pulls)) / (1 - alpha)

    def solve(
        self,
        regression: Regression,
        x: Floats,
        free: Floats | None,
        patience: int = _PATIENCE,
    ) -> Solution["CorrelatedPoint"]:
        """Take Fisher's steps from `x` along the columns of `free`, and refine them by secants."""
        moments = Moments(self, regression) if self.alpha is None else None

        def at(x: Floats, near: object = None) -> CorrelatedPoint:
            return CorrelatedPoint(regression, x, self, moments)

        tolerance = 1e-15 * max(regression.response.n, 100) * self.dispersion
        search = Search(tolerance, True, has_value=False, patience=patience, detours=False)
        domain = regression.domain
        found = maximise(at, at(x), search, free=free, domain=domain)
        if moments and not found.convergence.converged:  # α makes the Jacobian asymmetric
            found = maximise(at, at(x), replace(search, secant=False), free=free, domain=domain)
        ended = found.convergence
        ended = replace(ended, distance=ended.distance / self.dispersion**0.5)
        if domain is not None and len(domain.touched(found.x)):
            ended = replace(ended, converged=False, message=_ON_EDGE)
        elif not (ended.converged and ended.distance**2 < _SETTLED):
            ended = replace(ended, converged=False, message=_UNSETTLED)
        return replace(found, convergence=ended)

    def solve_from(self, independent: Maximum) -> Solution["CorrelatedPoint"]:
        """Start from the maximum for independent rows, and keep its infinite estimates."""
        regression, found = independent.regression, independent.solution
        if self.clusters.is_correlated and found.convergence.converged:
            return self.solve(regression, found.x, independent.free)
        point = CorrelatedPoint(regression, found.x, self)
        return Solution(point, found.x, point.value, found.metric, found.convergence)


class Moments:
    """Estimates α from the products of residuals, as geepack does or as GENMOD does.

    In geepack a pair of rows weighs the product of their prior weights. In GENMOD pairs weigh
    alike, and each count loses a degree of freedom for each coefficient.
    """

    def __init__(self, equations: Equations, regression: Regression) -> None:
        clusters, response = equations.clusters, regression.response
        chances = 1 if clusters.inverse_chances is None else clusters.inverse_chances
        weights = response.weighted(np.ones(response.n))
        if clusters.genmod:
            weights = 1.0 * (weights > 0) * chances
        self.equations, self.roots = equations, np.sqrt(weights / chances)
        pairs, rows = equations.pair_sums(self.roots * np.sqrt(weights)), weights.sum()
        if clusters.genmod and rows:
            own = equations.correlation.own_pairs(pairs)
            if (fewest := pairs[own].min(initial=np.inf)) < regression.p + 0.5:
                raise ValueError(
                    f"Under convention='sas' a correlation needs more pairs of rows than the "
                    f"{regression.p} coefficients, and one has {fewest:.0f}. Use a simpler one."
                )
            pairs, rows = own * (pairs - regression.p), rows - regression.p
        self.pairs = pairs / (rows or 1)

    def estimate(self, residuals: Floats) -> Floats:
        products = self.equations.pair_sums(self.roots * residuals) / (residuals @ residuals)
        return self.equations.correlation.estimate(np.nan_to_num(products, posinf=0), self.pairs)


def pearson_residuals(point: RegressionPoint) -> tuple[Floats, Floats]:
    """Return S and e. Both are 0 in a row that separation fits perfectly."""
    roots, gradient = np.sqrt(point.derivatives.expected.weights), point.derivatives.gradient
    return roots, np.divide(gradient, roots, out=np.zeros(len(roots)), where=gradient != 0)


class CorrelatedPoint(RegressionPoint):
    """The equations at `x`. The `derivatives` stay those of independent rows.

    There is no objective. The `value` is finite wherever the means are possible, and makes the
    search refuse a step that multiplies Pearson's statistic by more than e. `moments` only save
    time.
    """

    def __init__(
        self,
        regression: Regression,
        x: Floats,
        equations: Equations,
        moments: Moments | None = None,
    ) -> None:
        super().__init__(regression, x)
        self.equations = equations
        self._roots, self._residuals = pearson_residuals(self)
        self.pearson = float(self._residuals @ self._residuals)
        self.value = 0 * self.value - 5 * np.log1p(self.pearson / equations.dispersion)
        if (alpha := equations.alpha) is None:
            alpha = (moments or Moments(equations, regression)).estimate(self._residuals)
        self.is_definite = equations.correlation.is_definite(alpha)
        self.alpha = alpha if self.is_definite else equations.correlation.shrunk(alpha, _PASSING)

    @cached_property
    def row_scores(self) -> Floats:
        """The equations' terms in η. Only their sums over a cluster are independent."""
        return self._roots * self.equations.weigh(self.alpha, self._residuals)

    @cached_property
    def gradient(self) -> Floats:
        return self.row_scores @ self.regression.compact + self.prior_gradient

    def innovations(self) -> Floats:
        """Return TSX."""
        X = self.regression.X
        parts = list(blocks(X.shape[1], len(X), 1 << 20))
        if len(parts) == 1:
            return self.equations.decorrelate(self.alpha, scale_rows(self._roots, X))
        found = np.empty(X.shape, order="F")
        for some in parts:
            scaled = scale_rows(self._roots, X[:, some])
            found[:, some] = self.equations.decorrelate(self.alpha, scaled)
        return found

    @cached_property
    def information(self) -> Floats:
        return self._information_of_rows() + self.regression.prior_precision(slice(None))

    def _information_of_rows(self) -> Floats:
        X, equations = self.regression.compact, self.equations
        if not equations.clusters.is_correlated:
            return self.derivatives.expected.information(X)
        if equations.needs_only_totals:
            return equations.gram_from_totals(self.alpha, X, self._roots)
        innovations = self.innovations()
        return innovations.T @ innovations

    @cached_property
    def expected_information(self) -> Floats:
        return self.information

    @property
    def independent_design(self) -> Matrix:
        if not self.equations.clusters.is_correlated:
            return self.regression.compact
        return scale_rows(1 / np.where(self._roots > 0, self._roots, np.inf), self.innovations())

    def feedback(self, root: Floats) -> Floats | None:
        """Only a correlation of many parameters, from few subjects, has any that matters."""
        equations, clusters = self.equations, self.equations.clusters
        is_ample = len(clusters.runs.lengths) > _AMPLE * clusters.visits
        if equations.alpha is not None or len(self.alpha) < 2 or is_ample:
            return None
        moments, step = Moments(equations, self.regression), 1e-6 * equations.dispersion**0.5
        slopes = np.empty(root.shape)
        for j, move in enumerate(step * root.T):
            alpha = CorrelatedPoint(self.regression, self.x + move, equations, moments).alpha
            scores = self._roots * equations.weigh(alpha, self._residuals)
            slopes[:, j] = (scores - self.row_scores) @ self.regression.compact / step
        return root.T @ slopes

    def score_residuals(self, along: Floats) -> Floats:
        return scale_rows(self.row_scores, self.regression.compact @ along)
