"""The tests and intervals that the fits to several imputed data sets report together."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.special import chdtri, log_ndtr, logsumexp, ndtri, ndtri_exp

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.crossing import Statistic
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    Reference,
    Tester,
    TestStatistics,
    adjusted_for,
    chi_square,
    finite_part,
    tail,
)
from hlikmodels.inference.profile import Profile
from hlikmodels.inference.reported import Inference
from hlikmodels.inference.rubin import Imputations, pool_chi_squares
from hlikmodels.inference.small_sample.base import Correction, SmallSample
from hlikmodels.inference.smooth_tests import SmoothHypothesis


class PooledInference(Inference):
    """Rubin's rules, D1 and D2 on the inference of the `members`.

    `given_df` is the user's ``complete_df``. Without it, complete data have the df of the members'
    own tests or, where those use z, the `residual_size`: the sample size less the coefficients.
    """

    def __init__(
        self, members: Sequence[Inference], residual_size: float, given_df: float | None
    ) -> None:
        first = members[0]
        self.imputations = Imputations([each.fit for each in members])
        super().__init__(self.imputations.pooled, first.exempt, first.choice)
        self.members, self.residual_size, self.given_df = members, residual_size, given_df

    @cached_property
    def whole(self) -> Inference:
        members = [each.plain if self.choice == "wald" else each for each in self.members]
        return PooledInference([each.whole for each in members], self.residual_size, self.given_df)

    @property
    def first_fit(self) -> Fit:
        return self.members[0].fit

    def combine(self, L: Floats) -> Floats:
        with np.errstate(invalid="ignore"):  # infinities of both signs
            return np.mean([each.combine(L) for each in self.members], axis=0)

    @cached_property
    def testable(self) -> Bools:
        return np.all([each.testable for each in self.members], axis=0)

    def is_possible(self, hypothesis: Hypothesis) -> bool:
        return self.members[0].is_possible(hypothesis)

    @cached_property
    def flagged(self) -> Bools:
        return np.any([each.flagged for each in self.members], axis=0) & ~self.fit.aliased

    @property
    def wald_misleads(self) -> Bools:
        return np.any([each.wald_misleads for each in self.members], axis=0) & ~self.fit.aliased

    @cached_property
    def tester(self) -> Tester:
        return PooledTester(self)

    @cached_property
    def small_sample(self) -> SmallSample:
        return PooledSmallSample(self)

    def complete_df(self, L: Floats) -> Floats:
        """Return the degrees of freedom that complete data would give each row of L."""
        return self.complete_df_from(np.mean([each.wald_df(L) for each in self.members], axis=0))

    def complete_df_from(self, each: Floats) -> Floats:
        """Return the same, given the mean of the members' own degrees of freedom."""
        if self.given_df is not None:
            return np.full(len(each), float(self.given_df))
        return np.where(np.isfinite(each), each, max(self.residual_size, 1))

    def wald_df(self, L: Floats) -> Floats:
        return self.imputations.combinations(L).df(self.complete_df(L))

    def plain_wald(self, hypothesis: Hypothesis) -> tuple[float, float]:
        """Return the statistic D1 times its number of restrictions, and its denominator."""
        finite, df = finite_part(self.fit, hypothesis), self.complete_df(hypothesis.L).min()
        if not len(L := finite.L):
            return 0.0, np.inf
        within = L @ self.imputations.within @ L.T
        if adjusted := [each.kenward_roger.joint(L) for each in self.members if each.kenward_roger]:
            factor, df = np.mean(adjusted, axis=0)
            within, df = within / factor, self.given_df or df
        covariance, denominator = self.imputations.total(L, within, df)
        return chi_square(L @ self.fit.coefficients - finite.values, covariance), denominator

    def reported_test(self, hypothesis: Hypothesis) -> tuple[float, float]:
        return _pooled_test([each.reported_test(hypothesis) for each in self.members])

    def _smooth_test(
        self, smooth: SmoothHypothesis, hypothesis: Hypothesis, given: Hypothesis
    ) -> tuple[float, ...]:
        """Combine the fits' own tests, since each has its own basis and its own smoothing."""
        found = np.array([[*each.tests([hypothesis], [given]).values()] for each in self.members])
        pairs = (_pooled_test(found[:, k : k + 2, 0]) for k in (1, 3, 5))
        return found[:, 0].mean(), *chain.from_iterable(pairs)


def _pooled_test(each: Sequence[tuple[float, float]] | Floats) -> tuple[float, float]:
    """Return the mean of some statistics, and their p-values combined."""
    statistics, pvalues = np.transpose(each)
    return float(statistics.mean()), pool_pvalues(statistics, pvalues, 1, np.inf)


class PooledTester(Tester):
    """Wald's test by D1, and the fits' own LR and score statistics combined by D2."""

    def __init__(self, inference: PooledInference) -> None:
        super().__init__(inference.fit)
        self.inference, self.testers = inference, [each.tester for each in inference.members]

    def prepare(self, hypotheses: Sequence[Hypothesis]) -> None:
        for tester in self.testers:
            tester.prepare(hypotheses)

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> TestStatistics:
        if not (k := len(hypothesis.L)):
            return TestStatistics(0)
        found = [tester.test(hypothesis, given) for tester in self.testers]
        wald, lr, score = np.transpose([(each.wald, each.lr, each.score) for each in found])
        if np.isnan([wald, lr]).all():  # an impossible hypothesis
            return TestStatistics(k)
        adjusted = hypothesis if given is None else adjusted_for(self.fit, hypothesis, given)
        refits = (pool_chi_squares(each, k, self.fit.residual_df)[0] for each in (lr, score))
        return TestStatistics(k, self.inference.plain_wald(adjusted)[0], *refits)


class PooledSmallSample(SmallSample):
    """Rubin's rules on the fits' corrected variances, and D2 on their corrected p-values."""

    def __init__(self, inference: PooledInference) -> None:
        super().__init__(inference.fit)
        members = [each.plain if inference.choice == "wald" else each for each in inference.members]
        self.inference, self.members = inference, [each.small_sample for each in members]
        self.units, self.description = self.members[0].units, self.members[0].description

    def _pool(self, L: Floats, found: Sequence[Correction | None]) -> Correction | None:
        if not any(found):
            return None
        imputations = self.inference.imputations
        usual = float(self.inference.complete_df(L).min())
        each = [
            one or Correction(L @ fit.covariance @ L.T, usual)
            for one, fit in zip(found, imputations.fits, strict=True)
        ]
        if not all(one.df for one in each):
            return Correction.without_test(len(L))
        within = np.mean([one.covariance for one in each], axis=0)
        df = self.inference.given_df or len(each) / sum(1 / one.df for one in each)
        return Correction(*imputations.total(L, within, df))

    def wald(self, L: Floats) -> Correction | None:
        return self._pool(L, [member.wald(L) for member in self.members])

    def wald_each(self, L: Floats) -> list[Correction | None]:
        found = zip(*(member.wald_each(L) for member in self.members), strict=True)
        return [self._pool(row[None], each) for row, each in zip(L, found, strict=True)]

    def reference(self, L: Floats) -> Reference:
        """Return the least favourable of the fits' distributions."""
        return min((member.reference(L) for member in self.members), key=lambda r: r.denominator)

    def refit_pvalues(
        self, hypothesis: Hypothesis, given: Hypothesis, found: TestStatistics
    ) -> tuple[float, float]:
        separate = [each.tester.test(hypothesis, given) for each in self.inference.members]
        pairs = zip(self.members, separate, strict=True)
        lr_p, score_p = np.transpose([one.refit_pvalues(hypothesis, given, x) for one, x in pairs])
        lr, score = np.transpose([(each.lr, each.score) for each in separate])
        q, df = found.df, self.fit.residual_df
        return pool_pvalues(lr, lr_p, q, df), pool_pvalues(score, score_p, q, df)

    def profile(self, row: Floats) -> Profile:
        return PooledProfile(self.fit, row, [member.profile(row) for member in self.members])


def pool_pvalues(statistics: Floats, pvalues: Floats, q: int, df: float) -> float:
    """Combine tests by D2; where p is not that of F on (q, `df`), by its equivalent chi-square."""
    if not np.allclose(pvalues, tail(statistics, q, df), rtol=1e-9, atol=0):
        statistics, df = chdtri(q, np.maximum(pvalues, 1e-300)), np.inf
    statistic, denominator = pool_chi_squares(statistics, q, df)
    return float(tail(statistic, q, denominator))


class PooledProfile(Profile):
    """The profiles of one parameter, or of one combination, in several fits, combined.

    Each fit's one-sided p-value is a posterior probability. Their mean is Φ(z), and the combined
    statistic is z².
    """

    def __init__(self, fit: Fit, row: Floats, members: Sequence[Profile]) -> None:
        super().__init__(fit, row, Reference(1))
        first, self.members = members[0], members
        self.has_slope, self.patient, self.bounds = first.has_slope, first.patient, first.bounds
        self.estimate = float(fit.coefficients @ row)
        if not self.is_of_coefficients:  # a covariance is profiled as a correlation
            self.estimate = float(np.mean([member.estimate for member in members]))
        elif len(self.involved) > 1:  # the pooled record does not know which infinities cancel
            signs = np.array([member.separation for member in members])
            self.separation = np.nan if np.ptp(signs) > 1 else float(np.sign(signs.sum()))

    @classmethod
    def of(cls, members: Sequence[Profile]) -> "PooledProfile":
        """Combine profiles whose rows may differ a little, as the imputations' means do."""
        row = np.mean([member.L[0] for member in members], axis=0)
        return cls(Imputations([member.fit for member in members]).pooled, row, members)

    def estimate_of(self, function: Callable[[float], Floats]) -> float:
        if self.is_of_coefficients:
            return super().estimate_of(function)
        return float(np.mean([member.estimate_of(function) for member in self.members]))

    def forbids(self, value: float) -> bool:
        return False

    def lr_statistic(self, value: float) -> Statistic:
        statistics, slopes, flat = np.transpose([one.lr_statistic(value) for one in self.members])
        if np.isnan(statistics).any() or np.isinf(statistics).all():
            return Statistic(np.max(statistics), np.nan)
        statistics = np.maximum(statistics, 1e-14)
        roots, further = (self._normal_roots(statistics * factor) for factor in (1, 1.0002))
        with np.errstate(invalid="ignore"):
            rises = (further - roots) / (0.0002 * statistics) * np.abs(slopes)
        roots = np.copysign(roots, slopes)
        side = -1 if roots.mean() > 0 else 1  # the smaller tail keeps its digits
        z = side * ndtri_exp(logsumexp(log_ndtr(side * roots)) - np.log(len(roots)))
        if z * np.nan_to_num(self.separation) > 0:
            z = 0.0  # nothing on the side of an infinite estimate is ruled out
        return Statistic(z**2, 2 * z * np.mean(np.exp((z**2 - roots**2) / 2) * rises), flat.all())

    def _normal_roots(self, statistics: Floats) -> Floats:
        pairs = zip(self.members, statistics, strict=True)
        pvalues = np.nan_to_num([member.pvalue(each) for member, each in pairs], nan=1.0)
        return np.where(pvalues > 1e-300, -ndtri(pvalues / 2), np.sqrt(statistics))
