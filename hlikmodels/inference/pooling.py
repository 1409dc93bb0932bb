"""Rubin's rules, and tests that combine the fits to several completed data sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit, Refit, failed_refit
from hlikmodels.engine.linalg import covariance_within, split_space
from hlikmodels.inference.hypotheses import Hypothesis, Tester, Trio, unbounded_parts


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


@dataclass(frozen=True)
class PooledTrio(Trio):
    """Each statistic, divided by `df`, has an F distribution with its own denominator."""

    denominators: tuple[float, float, float] = (np.nan, np.nan, np.nan)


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

    def wald(self, hypothesis: Hypothesis, complete_df: float) -> tuple[float, float]:
        """Return the statistic D1 times its number of restrictions, and its denominator."""
        L, gaps = hypothesis.L, hypothesis.L @ self.coefficients - hypothesis.values
        if self.flat.shape[1]:  # what an infinite estimate touches counts for nothing
            finite = split_space(unbounded_parts(self, L).T)[1].T
            L, gaps = finite @ L, finite @ gaps
        if not len(L):
            return 0.0, np.inf
        m, precision = len(self.fits), covariance_within(L @ self.within @ L.T, None)
        increase = (1 + 1 / m) * float((precision * (L @ self.between @ L.T)).sum()) / len(L)
        statistic = float(gaps @ precision @ gaps) / (1 + increase)
        return statistic, _limited(_joint_df(increase, len(L), m, complete_df))

    @property
    def summit(self) -> tuple[Floats, float]:
        return self.coefficients, 0.0

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        """Combine the profile likelihoods of one restriction.

        Each fit's signed root r gives a posterior probability Φ(r). Their mean is Φ(z), and the
        combined log-likelihood is −z²/2.
        """
        if len(L) != 1:
            raise ValueError("Pooled fits have a profile likelihood for one quantity at a time.")
        starts = [None] * len(self.fits) if near is None else near.state
        refits = [fit.refit(L, values, start) for fit, start in zip(self.fits, starts, strict=True)]
        falls = np.array([fit.summit[1] for fit in self.fits]) - [r.loglike for r in refits]
        if np.isnan(falls).any():
            return replace(failed_refit(1), state=starts)
        if np.isinf(falls).all():
            return replace(failed_refit(1), loglike=-np.inf, state=starts)
        slopes = np.array([refit.slope[0] for refit in refits])
        roots = -np.copysign(np.sqrt(2 * np.maximum(falls, 1e-14)), slopes)
        side = -1 if roots.mean() > 0 else 1  # the smaller tail keeps its digits
        z = side * ndtri_exp(logsumexp(log_ndtr(side * roots)) - np.log(len(roots)))
        if z * (L[0] @ np.nan_to_num(self.separation)) > 0:
            z = 0.0  # nothing on the side of an infinite estimate is ruled out
        slope = z * np.mean(np.exp((z**2 - roots**2) / 2) * slopes / roots)
        return Refit(-(z**2) / 2, np.array([slope]), failed_refit(1).score, refits)

    def bounds(self, j: int) -> tuple[float, float]:
        return self.fits[0].bounds(j)

    def stride(self, j: int) -> float:
        return super().stride(j) or self.fits[0].stride(j)

    def error_slope(self, j: int) -> float:
        return float(np.mean([fit.error_slope(j) for fit in self.fits]))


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

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> Trio:
        k, adjusted = len(hypothesis.L), hypothesis
        if not k:
            return PooledTrio(0, np.nan, np.nan, np.nan)
        if given is not None and len(given.L):
            # Test the part of the hypothesis that is uncorrelated with what is given.
            spread = self.fit.within @ given.L.T
            weights = hypothesis.L @ spread @ np.linalg.pinv(given.L @ spread, hermitian=True)
            adjusted = Hypothesis(
                hypothesis.L - weights @ given.L, hypothesis.values - weights @ given.values
            )
        trios = [tester.test(hypothesis, given) for tester in self.testers]
        if np.isnan([[trio.wald, trio.lr] for trio in trios]).all():  # an impossible hypothesis
            return PooledTrio(k, np.nan, np.nan, np.nan)
        wald = self.fit.wald(adjusted, self.complete_df(hypothesis.L).min())
        lr = pool_chi_squares(np.array([trio.lr for trio in trios]), k, self.fit.residual_df)
        score = pool_chi_squares(np.array([trio.score for trio in trios]), k, self.fit.residual_df)
        return PooledTrio(k, wald[0], lr[0], score[0], (wald[1], lr[1], score[1]))
