"""The one-sample log-rank test: events against those of a known survival curve."""

import numpy as np
from scipy.sparse import coo_array
from scipy.special import chdtrc, gammainc, gammaincc, ndtri

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.rank_tests import Guarded, Question, count_groups
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.nonparametric.weightings import Weighting
from hlikmodels.responses.timeline import ratio

FEW_EXPECTED = 10  # events in a group


class OneSampleScores:
    """Each group's events, where row i would outlive its follow-up with the `chance` ``chance[i]``.

    The variance is that of a Poisson count or, if `robust`, the clusters' sum of squares.
    """

    def __init__(self, sample: SurvivalSample, group: Ints, chance: Floats, robust: bool) -> None:
        self.sample, self.group, self.chance, self.robust = sample, group, chance, robust
        self.n_groups = count_groups(group)

    def totals(self, weighting: Weighting) -> tuple[Floats, Floats]:
        observed, expected = map(self._by_group, self._rows(weighting))
        return observed, expected

    def covariance(self, first: Weighting, second: Weighting) -> Floats:
        if not self.robust:
            return np.diag(self._by_group(self._exposure(first.rho + second.rho)))
        given = self.sample.cluster
        cluster = np.arange(len(self.group)) if given is None else given
        left, right = (
            coo_array((self.sample.weights * np.subtract(*self._rows(x)), (self.group, cluster)))
            for x in (first, second)
        )
        return (left.tocsr() @ right.T).toarray()

    def guarded(self, question: Question) -> Guarded | None:
        """Where few events are expected, take each group's z from Poisson's mid-p."""
        if self.robust:
            return None
        [weighting] = question.weightings
        observed, expected = self.totals(weighting)
        # Weighted events are counted in the units in which their variance equals their mean.
        unit = ratio(expected, np.diag(self.covariance(weighting, weighting)))
        count, mean = (observed * unit)[unit > 0], (expected * unit)[unit > 0]
        if mean.min() >= FEW_EXPECTED:
            return None
        counts = np.array([np.maximum(count, 1e-300), count + 1])
        tail = np.minimum(gammainc(counts, mean).mean(axis=0), gammaincc(counts, mean).mean(axis=0))
        reason = f"The p-value is Poisson's mid-p, since under {FEW_EXPECTED} events are expected."
        return Guarded(float(chdtrc(len(tail), np.sum(ndtri(tail) ** 2))), reason)

    def _rows(self, weighting: Weighting) -> tuple[Floats, Floats]:
        if weighting.needs_risk_sets or weighting.gamma:
            raise ValueError("The one-sample test takes rho=, but no other weights=.")
        if weighting.rho and self.sample.start is not None:
            raise ValueError("With start times, the one-sample test cannot take rho=.")
        return (self.sample.status > 0) * self.chance**weighting.rho, self._exposure(weighting.rho)

    def _exposure(self, rho: float) -> Floats:
        """The integral of S^rho against the known hazard, over each row's follow-up."""
        hazard = -np.log(self.chance)
        return -np.expm1(-rho * hazard) / rho if rho else hazard

    def _by_group(self, values: Floats) -> Floats:
        return np.bincount(self.group, self.sample.weights * values, self.n_groups)
