"""Tests and profile intervals for the parameters of latent laws.

They compare refits by the fit's own method: on the restricted likelihood, or for ML and PPL on the
marginal one.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import chdtrc, ndtri

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import narrow
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.methods import MixedPoint
from hlikmodels.engine.mixed.solving import solve
from hlikmodels.engine.mixed.structured_start import structured_start
from hlikmodels.latent.autoregressive import Correlated
from hlikmodels.latent.normal import Normal
from hlikmodels.latent.pivoted import Pivoted
from hlikmodels.latent.unit_root import UnitRoot

_TOLERANCE = 1e-6
_NEARLY_PERFECT = 1 - 1e-6


@dataclass(frozen=True)
class VarianceTest:
    """An LR statistic; on a `boundary` its law is an even mixture of χ²(df − 1) and χ²(df)."""

    statistic: float
    df: int
    boundary: bool

    @property
    def pvalue(self) -> float:
        if not self.boundary:
            return float(chdtrc(self.df, self.statistic))
        fewer = chdtrc(self.df - 1, self.statistic) if self.df > 1 else float(self.statistic == 0)
        return float(fewer + chdtrc(self.df, self.statistic)) / 2


class ComponentProfile:
    """The likelihood of one component of one term: a variance, or a correlation."""

    def __init__(self, fit: MixedFit, term: int, component: int) -> None:
        reported = float(fit.components[term].estimates[component])
        if component and isinstance(fit.effects.laws[term], UnitRoot) and fit.before_limit:
            fit = fit.before_limit  # in which ρ can move
        self.fit, self.model, self.x = fit, fit.model, fit.solution.x.copy()
        law, part, limits = fit.effects.laws[term], fit.components[term], fit.ranges[term]
        kind, columns = part.labels[component]
        span = fit.effects.theta_spans[term]
        first = fit.model.theta_start + span.start
        self.is_variance, self.estimate = kind == "var", reported
        self.is_rho = kind == "rho"
        # Without a variance, the parameters that describe how its effects correlate vanish too.
        self.moot = list(range(first, first + law.size)) if self.is_variance else []
        if type(law) is Normal and limits.floor is not None:
            pivoted = Pivoted(law, limits.floor, columns)
            limits = pivoted.range_around(law.covariance(fit.model.thetas(self.x)[term]))
            terms, ranges = list(fit.effects.terms), list(fit.ranges)
            terms[term], ranges[term] = replace(terms[term], law=pivoted), limits
            self.model = replace(fit.model, effects=Effects(terms), ranges=tuple(ranges))
            self.x[first : first + law.size] = limits.start
            self.position, self.unit = first + (0 if self.is_variance else law.width), 1.0
            self.moot = self.moot[:1] + self.moot[law.width : 2 * law.width - 1]
            if not self.is_variance:
                spread = np.sqrt(part.estimates[list(columns)].prod())
                self.estimate = float(np.clip(self.estimate / spread, -1, 1)) if spread else np.nan
        else:
            [position] = np.flatnonzero(part.jacobian[component])
            self.position, self.unit = first + position, part.jacobian[component, position]
        domain = self.model.domain
        self.bounds = (
            self.unit * domain.lower[self.position],
            self.unit * domain.upper[self.position],
        )
        if kind == "cov":
            self.bounds = -_NEARLY_PERFECT, _NEARLY_PERFECT
        self.step = self.unit * fit.ranges[term].start[0] if self.is_variance else 0.25

    @numerics
    def lr_statistic(self, value: float) -> float:
        """Return the LR statistic of `value`; NaN if the refit fails."""
        fit, model, x = self.fit, self.model, self.x.copy()
        # Where the variance is that of a limiting model, the correlation stays at its limit.
        held = [self.position] if self.unit == 1 else self.moot
        x[self.position] = np.clip(value, *self.bounds) / self.unit
        if self.is_variance and model is not fit.model and value > self.estimate:
            # Start from the same other variances, which would else grow in step with this one.
            x[self.moot[1:]] *= np.sqrt(self.x[self.position] / x[self.position])
        if self.is_variance and value <= self.bounds[0]:
            held = self.moot
            if model is not fit.model:
                x[held[1:]] = 0
        free = narrow(fit.free, np.eye(len(x))[held])
        if fit.free is None:  # exact axes, which parameters of very different sizes need
            free = np.delete(np.eye(len(x)), held, axis=1)
        points = (
            MixedPoint(fit.method, model, each, fit.solution.point.v) for each in self._starts(x)
        )
        point = max(points, key=lambda each: np.nan_to_num(each.value, nan=-np.inf))
        if any(isinstance(law, Correlated) for law in model.effects.laws):
            # Newton's method crawls along their ridges.
            model, x = structured_start(model, point.x, free, fit.method)
            point = fit.method.at(model, model.domain.project(x), None)
        solution = solve(model, fit.method, point, free, None, _TOLERANCE)
        if not solution.convergence.converged:
            return np.nan
        statistic = 2 * (fit.solution.value - solution.value)
        return statistic if statistic > 10 * _TOLERANCE else 0.0

    def _starts(self, x: Floats) -> list[Floats]:
        """Return `x`; or if it holds a ρ, `x` with each λ that may suit that."""
        if not self.is_rho:
            return [x]
        j = self.position - 1
        sizes = np.maximum(
            Correlated.ridges(self.x[j : j + 2], x[j + 1]), self.model.domain.lower[j]
        )
        return [np.r_[x[:j], size, x[j + 1 :]] for size in sizes]

    def test(self) -> VarianceTest:
        """Test that the component is 0."""
        if not self.is_variance and not self.bounds[0] < 0 < self.bounds[1]:
            return VarianceTest(self.lr_statistic(0), 1, boundary=True)
        return VarianceTest(self.lr_statistic(0), max(len(self.moot), 1), self.is_variance)

    def interval(self, alpha: float) -> Floats:
        """Return the values whose LR statistic is below χ²(1)'s quantile; NaN if refits fail."""
        return np.array([self._end(side, -ndtri(alpha / 2)) for side in (0, 1)])

    def _end(self, side: int, z: float) -> float:
        from scipy.optimize import brentq

        edge = self.bounds[side]
        reported = float(np.round(edge, 5)) if not self.is_variance else (0.0, edge)[side]
        if np.isnan(self.estimate):
            return reported
        inside = centre = float(np.clip(self.estimate, *self.bounds))

        @cache
        def excess(value: float) -> float:
            return -z if value == centre else np.sqrt(self.lr_statistic(value)) - z

        for reach in 3.0 ** np.arange(25):
            if self.is_variance:
                outside = (
                    centre + reach * (centre or self.step) if side else centre / (2 * reach**2)
                )
                outside = edge if not side and reach > 3 else outside
            else:
                outside = centre + (2 * side - 1) * reach * self.step
            outside = float(np.clip(outside, *self.bounds))
            if np.isnan(excess(outside)):
                return np.nan
            if excess(outside) > 0:
                try:
                    return brentq(excess, inside, outside, xtol=1e-5 * abs(outside - inside))
                except ValueError:  # a refit in between failed
                    return np.nan
            if outside == edge:
                break
            inside = outside
        return reported
