"""The test that groups have the same mean number of recurrent events, within strata."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.hypotheses import tail
from hlikmodels.inference.nonparametric.rank_tests import RankTest, check_table, count_groups
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.survival.mean_function import MeanCurves, left_out
from hlikmodels.responses.timeline import ratio

AMPLE = 200  # subjects at risk in each group; with skewed counts the plain test needs so many


class MeanComparison:
    """Lawless and Nadeau's test, and with deaths Ghosh and Lin's.

    With Y at risk, it sums YⱼYₖ/Y times the difference between the steps of two groups' means.
    """

    def __init__(self, deaths: SurvivalSample, counts: Floats, group: Ints, strata: Ints) -> None:
        assert deaths.cluster is not None
        self.subject, size = deaths.cluster, count_groups(group)
        check_table(len(group), "rows", size)
        # Each group's curve is on the times of its whole stratum.
        samples = (replace(deaths, weights=deaths.weights * (group == k)) for k in range(size))
        self.curves = [MeanCurves(sample, counts, strata) for sample in samples]
        self.at_risk = np.array([each.at_risk for each in self.curves])
        self.subjects = np.array([each.subjects for each in self.curves])
        self.shares = ratio(self.at_risk, self.at_risk.sum(axis=0))
        self.events = self.at_risk * [each.increments for each in self.curves]
        self.crossed = self.events @ self.shares.T  # group j's events, by k's share of the risk

    def plain(self) -> RankTest:
        """Return the published test, whose variance is from each group's own curve."""
        ones = np.ones(len(self.curves))
        parts = (self._variance(j, ones, each.increments) for j, each in enumerate(self.curves))
        return self._test(parts)

    def is_small(self) -> bool:
        """Whether some group has too few at risk, where it counts, for the `plain` test."""
        emphasis = self.shares * (1 - self.shares) * self.events.sum(axis=0)
        rarity = ratio(emphasis, self.subjects)
        return bool((AMPLE * rarity.sum(axis=1) > emphasis.sum(axis=1)).any())

    def safe_p(self) -> float:
        """Test the logarithms of Mantel and Haenszel's ratios of the means, by Welch's F.

        Skewed counts make a group's variance small when its mean is, which logarithms undo. If a
        group has no events there is no logarithm, and the variance is that under the null.
        """
        size, between = len(self.curves), self.crossed - np.diag(self.crossed.diagonal())
        if connected_components(between > 0, connection="strong")[0] > 1:
            ones, pooled = np.ones(size), ratio(self.events.sum(axis=0), self.at_risk.sum(axis=0))
            return self._test(self._variance(j, ones, pooled) for j in range(size)).p
        slopes = between - np.diag(between.sum(axis=0))
        ratios = np.append(1, np.linalg.solve(slopes[1:, 1:], -slopes[1:, 0]))
        common, parts, df = ratio(self.events.sum(axis=0), ratios @ self.at_risk), [], []
        # A residual from the stratum's mean lacks a share of its variance.
        unbiased = np.sqrt(left_out(self.subjects.sum(axis=0)))
        for j, each in enumerate(self.curves):
            expected = each.line.exposure((1 - self.shares[j]) * common) * each.sample.weights
            expected = np.bincount(self.subject, expected)
            subjects = expected.sum() ** 2 / (expected @ expected)
            factors = unbiased * left_out(subjects)
            parts.append(self._variance(j, ratios, ratios[j] * common, factors))
            df.append(subjects - 1)
        return _welch((slopes @ (ratios * np.log(ratios)))[1:], np.array(parts)[:, 1:, 1:], df)

    def _test(self, parts: Iterable[Floats]) -> RankTest:
        variance = np.sum(list(parts), axis=0)
        return RankTest.of(self.crossed.sum(axis=1), self.crossed.sum(axis=0), variance)

    def _variance(
        self, j: int, ratios: Floats, increments: Floats, factors: Floats | float = 1.0
    ) -> Floats:
        """Return what group j adds to the variance of the scores for these `ratios` of means."""
        emphases = -ratios[:, None] * self.shares * self.at_risk[j] * factors
        others = np.delete(np.arange(len(ratios)), j)
        scores = np.empty((len(ratios), self.subject.max() + 1))
        for k in others:
            scores[k] = np.bincount(
                self.subject, self.curves[j].influences(emphases[k], increments)
            )
        scores[j] = -scores[others].sum(axis=0)
        return scores @ scores.T


def _welch(scores: Floats, parts: Floats, df: list[float]) -> float:
    """Return the p-value where each of the `parts` of the variance has its `df`.

    Their sum has Nel and van der Merwe's degrees of freedom, which for one score are Welch's.
    """
    q, total = len(scores), parts.sum(axis=0)
    if min(df) < 1e-6 or np.linalg.matrix_rank(total) < q:
        return np.nan
    shares = np.linalg.solve(total, parts)
    noise = np.einsum("jab,jba->j", shares, shares) + np.einsum("jaa->j", shares) ** 2
    pooled = q * (q + 1) / np.sum(noise / df)
    left = max(pooled - q + 1, 1)
    return float(tail(scores @ np.linalg.solve(total, scores) * left / (left + q - 1), q, left))
