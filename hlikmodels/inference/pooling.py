"""Rubin's rules, and tests that combine the fits to several completed data sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri, ndtri_exp

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit, Refit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.inference.crossing import Statistic
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    Reference,
    Tester,
    TestStatistics,
    adjusted_for,
    chi_square,
    finite_part,
)
from hlikmodels.inference.profile import Profile


@dataclass(frozen=True)
class Rubin:
    """Rubin's rules for separate quantities; the arrays have a row per imputation."""

    estimates: Floats
    variances: Floats

    @cached_property
    def within(self) -> Floats:
        return self.variances.mean(axis=0)

    @cached_property
    def between(self) -> Floats:
        return self.estimates.var(axis=0, ddof=1)

    @cached_property
    def total(self) -> Floats:
        return self.within + (1 + 1 / len(self.estimates)) * self.between

    @cached_property
    def share(self) -> Floats:
        """The share of the total variance that the missing values cause."""
        return 1 - self.within / np.where(self.total > 0, self.total, np.nan)

    def df(self, complete_df: Floats | float) -> Floats:
        """Return Barnard and Rubin's degrees of freedom."""
        observed = _observed_df(complete_df) * (1 - self.share)
        with np.errstate(divide="ignore"):
            return 1 / (self.share**2 / (len(self.estimates) - 1) + 1 / observed)


def _observed_df(complete_df: Floats | float) -> Floats | float:
    return complete_df * (1 - 2 / (complete_df + 3))


def pool_chi_squares(statistics: Floats, k: int, residual_df: float) -> tuple[float, float]:
    """Return k times the statistic D2 of Li, Meng, Raghunathan and Rubin, and its denominator."""
    m = len(statistics)
    increase = (1 + 1 / m) * np.sqrt(statistics).var(ddof=1)
    statistic = (statistics.mean() - k * increase * (m + 1) / (m - 1)) / (1 + increase)
    denominator = k ** (-3 / m) * (m - 1) * (1 + 1 / max(increase, 1e-100)) ** 2
    return float(np.maximum(statistic, 0)), _limited(1 / (1 / denominator + 1 / residual_df))


def _limited(df: float) -> float:
    return np.inf if df > 1e9 else float(df)


def _joint_df(increase: float, k: int, m: int, complete_df: float) -> float:
    """Reiter's denominator for D1; where it is undefined, Barnard and Rubin's idea instead."""
    t, observed, r = k * (m - 1), float(_observed_df(complete_df)), max(increase, 1e-100)
    if t <= 4:
        unlimited = t * (1 + 1 / k) * (1 + 1 / r) ** 2 / 2
    else:
        a = r * t / (t - 2)
        unlimited = 4 + (t - 4) * (1 + 1 / a) ** 2
        two, four = observed - 2 * (1 + a), observed - 4 * (1 + a)
        if k > 1 and 0 < four < np.inf:
            terms = two / (1 + a) ** 2 + (8 * two / four + 4) / (1 + a)
            terms += 4 / two + 16 * two / four**2 + 8 / four
            return 4 + four / (1 + a**2 * terms / (t - 4))
    if k == 1:
        unlimited = t * (1 + 1 / r) ** 2
    return 1 / (1 / unlimited + (1 + r) / observed)


class PooledFit(Fit):
    """The mean of several fits' estimates, with Rubin's total covariance.

    A coefficient that is aliased or infinite in any fit is so here.
    """

    loglike = np.nan

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.firth = fits[0].firth
        self.fits, self.robust = fits, fits[0].robust
        self.parameter_count, self.residual_df = fits[0].parameter_count, fits[0].residual_df
        self.aliased = np.any([fit.aliased for fit in fits], axis=0)
        known = ~self.aliased
        self.estimates = np.array([fit.coefficients for fit in fits]) * known
        self.coefficients = self.estimates.mean(axis=0)
        deviations = self.estimates - self.coefficients
        self.between = deviations.T @ deviations / (len(fits) - 1)
        self.within = sum(fit.covariance for fit in fits) * np.outer(known, known) / len(fits)
        self.covariance = self.within + (1 + 1 / len(fits)) * self.between
        signs = np.array([fit.separation for fit in fits])
        high, low = signs.max(axis=0), signs.min(axis=0)
        self.separation = np.where(known, np.where(high * low < 0, np.nan, np.sign(high + low)), 0)
        self.flat = np.hstack([fit.flat for fit in fits]) * known[:, None]
        ends = [fit.convergence for fit in fits]
        self.convergence = max(ends, key=lambda end: (not end.converged, end.distance))

    def combinations(self, L: Floats) -> Rubin:
        """Pool each row of ``L @ β``."""
        return Rubin(self.estimates @ L.T, ((L @ self.within) * L).sum(axis=1)[None])

    @property
    def plain_covariance(self) -> Floats:  # type: ignore[override]
        return np.mean([fit.plain_covariance for fit in self.fits], axis=0)

    def total(self, L: Floats, within: Floats, complete_df: float) -> tuple[Floats, float]:
        """Return D1's covariance of ``L @ β``, given that `within` a fit, and its denominator."""
        m, precision = len(self.fits), covariance_within(within, None)
        increase = (1 + 1 / m) * float((precision * (L @ self.between @ L.T)).sum()) / len(L)
        return within * (1 + increase), _limited(_joint_df(increase, len(L), m, complete_df))

    def wald(self, hypothesis: Hypothesis, complete_df: float) -> tuple[float, float]:
        """Return the statistic D1 times its number of restrictions, and its denominator."""
        finite = finite_part(self, hypothesis)
        if not len(L := finite.L):
            return 0.0, np.inf
        covariance, denominator = self.total(L, L @ self.within @ L.T, complete_df)
        return chi_square(L @ self.coefficients - finite.values, covariance), denominator

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        return self.coefficients, 0.0

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        raise ValueError("Pooled fits have no likelihood of their own to maximise.")

    def bounds(self, j: int) -> tuple[float, float]:
        return self.fits[0].bounds(j)

    def stride(self, j: int) -> float:
        return super().stride(j) or self.fits[0].stride(j)

    def se_derivative(self, j: int) -> float:
        return float(np.mean([fit.se_derivative(j) for fit in self.fits]))


class PooledProfile(Profile):
    """The profiles of one coefficient in several fits, combined.

    Each fit's one-sided p-value is a posterior probability. Their mean is Φ(z), and the combined
    statistic is z².
    """

    def __init__(self, fit: PooledFit, j: int, members: Sequence[Profile]) -> None:
        super().__init__(fit, j, Reference(1))
        self.members, self.has_slope = members, members[0].has_slope

    def lr_statistic(self, value: float) -> Statistic:
        lr_statistics, slopes, flat = np.transpose(
            [member.lr_statistic(value) for member in self.members]
        )
        if np.isnan(lr_statistics).any() or np.isinf(lr_statistics).all():
            return Statistic(np.max(lr_statistics), np.nan)
        lr_statistics = np.maximum(lr_statistics, 1e-14)
        roots, further = (self._normal_roots(lr_statistics * factor) for factor in (1, 1.0002))
        with np.errstate(invalid="ignore"):
            rises = (further - roots) / (0.0002 * lr_statistics) * np.abs(slopes)
        roots = np.copysign(roots, slopes)
        side = -1 if roots.mean() > 0 else 1  # the smaller tail keeps its digits
        z = side * ndtri_exp(logsumexp(log_ndtr(side * roots)) - np.log(len(roots)))
        if z * np.nan_to_num(self.separation) > 0:
            z = 0.0  # nothing on the side of an infinite estimate is ruled out
        return Statistic(z**2, 2 * z * np.mean(np.exp((z**2 - roots**2) / 2) * rises), flat.all())

    def _normal_roots(self, lr_statistics: Floats) -> Floats:
        pairs = zip(self.members, lr_statistics, strict=True)
        pvalues = np.nan_to_num(
            [member.pvalue(lr_statistic) for member, lr_statistic in pairs], nan=1.0
        )
        return np.where(pvalues > 1e-300, -ndtri(pvalues / 2), np.sqrt(lr_statistics))


class PooledTester(Tester):
    """Wald's test by D1, and the fits' own LR and score statistics combined by D2."""

    fit: PooledFit

    def __init__(
        self, fit: PooledFit, testers: Sequence[Tester], complete_df: Callable[[Floats], Floats]
    ) -> None:
        super().__init__(fit)
        self.testers, self.complete_df = testers, complete_df

    def prepare(self, hypotheses: Sequence[Hypothesis]) -> None:
        for tester in self.testers:
            tester.prepare(hypotheses)

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> TestStatistics:
        if not (k := len(hypothesis.L)):
            return TestStatistics(0, np.nan, np.nan, np.nan)
        adjusted = hypothesis if given is None else adjusted_for(self.fit, hypothesis, given)
        all_statistics = [tester.test(hypothesis, given) for tester in self.testers]
        if np.isnan(
            [[test_statistics.wald, test_statistics.lr] for test_statistics in all_statistics]
        ).all():  # an impossible hypothesis
            return TestStatistics(k, np.nan, np.nan, np.nan)
        wald = self.fit.wald(adjusted, self.complete_df(adjusted.L).min())
        lr = pool_chi_squares(
            np.array([test_statistics.lr for test_statistics in all_statistics]),
            k,
            self.fit.residual_df,
        )
        score = pool_chi_squares(
            np.array([test_statistics.score for test_statistics in all_statistics]),
            k,
            self.fit.residual_df,
        )
        return TestStatistics(k, wald[0], lr[0], score[0])
