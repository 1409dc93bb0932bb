"""The corrections of several imputed fits, combined."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import chdtri

from hlikmodels._typing import Floats
from hlikmodels.inference.hypotheses import Hypothesis, Reference, Tester, TestStatistics, tail
from hlikmodels.inference.pooling import PooledFit, PooledProfile, pool_chi_squares
from hlikmodels.inference.profile import Profile
from hlikmodels.inference.small_sample.base import Correction, SmallSample


class PooledSmallSample(SmallSample):
    """Rubin's rules on the fits' corrected variances, and D2 on their corrected p-values.

    `complete_df` gives the degrees of freedom of rows of L in a fit that needs no correction.
    """

    fit: PooledFit

    def __init__(
        self,
        fit: PooledFit,
        members: Sequence[SmallSample],
        testers: Sequence[Tester],
        complete_df: Callable[[Floats], Floats],
        given_df: float | None,
    ) -> None:
        super().__init__(fit)
        self.members, self.testers, self.description = members, testers, members[0].description
        self.complete_df, self.given_df = complete_df, given_df

    def _pool(self, L: Floats, found: Sequence[Correction | None]) -> Correction | None:
        if not any(found):
            return None
        usual = float(self.complete_df(L).min())
        each = [
            one or Correction(L @ fit.covariance @ L.T, usual)
            for one, fit in zip(found, self.fit.fits, strict=True)
        ]
        if not all(one.df for one in each):
            return Correction.without_test(len(L))
        within = np.mean([one.covariance for one in each], axis=0)
        df = self.given_df or len(each) / sum(1 / one.df for one in each)
        return Correction(*self.fit.total(L, within, df))

    def wald(self, L: Floats) -> Correction | None:
        return self._pool(L, [member.wald(L) for member in self.members])

    def wald_each(self, L: Floats) -> list[Correction | None]:
        found = zip(*(member.wald_each(L) for member in self.members), strict=True)
        return [self._pool(row[None], each) for row, each in zip(L, found, strict=True)]

    def reference(self, L: Floats) -> Reference:
        """Return the least favourable of the fits' distributions."""
        return min((member.reference(L) for member in self.members), key=lambda r: r.denominator)

    def refit_pvalues(
        self, hypothesis: Hypothesis, given: Hypothesis, test_statistics: TestStatistics
    ) -> tuple[float, float]:
        all_statistics = [tester.test(hypothesis, given) for tester in self.testers]
        pairs = zip(self.members, all_statistics, strict=True)
        found = np.array([member.refit_pvalues(hypothesis, given, each) for member, each in pairs])
        lr, score = (
            self._combine(
                np.array([getattr(each, name) for each in all_statistics]),
                pvalues,
                test_statistics.df,
            )
            for name, pvalues in zip(("lr", "score"), found.T, strict=True)
        )
        return lr, score

    def _combine(self, statistics: Floats, pvalues: Floats, q: int) -> float:
        df = self.fit.residual_df
        if not np.allclose(pvalues, tail(statistics, q, df), rtol=1e-9, atol=0):
            statistics, df = chdtri(q, np.maximum(pvalues, 1e-300)), np.inf
        statistic, denominator = pool_chi_squares(statistics, q, df)
        return float(tail(statistic, q, denominator))

    def profile(self, j: int) -> Profile:
        return PooledProfile(self.fit, j, [member.profile(j) for member in self.members])
