"""Sun's generalised log-rank test, for interval-censored times."""

import numpy as np
from scipy.sparse import coo_array

from hlikmodels._arrays import scale_rows
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.exceptions import NotConverged
from hlikmodels.inference.nonparametric.interval_curves import IntervalSample
from hlikmodels.inference.nonparametric.rank_tests import Guarded, Question, RankTest, count_groups
from hlikmodels.inference.nonparametric.turnbull import Turnbull
from hlikmodels.inference.nonparametric.weightings import Weighting
from hlikmodels.responses.timeline import ratio

_UNEVEN = 1.1  # a variance that is understated by this factor gives a 5% test a size of 6.2%
_WASTEFUL = 0.7  # and this one gives it 1.9%
_FEW_ROWS = 15  # in a group, whose information is then too noisy to justify a smaller p-value


class IntervalScores:
    """Each row's log-rank score, averaged over its interval by its stratum's pooled estimate.

    Their covariance is that over permutations of the groups within strata.
    """

    def __init__(self, sample: IntervalSample, group: Ints, strata: Ints | None) -> None:
        self.sample, self.group, self.n_groups = sample, group, count_groups(group)
        self.strata = np.zeros(len(group), np.intp) if strata is None else strata
        self.fits = sample.fits(self.strata)
        if not all(fit.converged for _, fit in self.fits):
            raise NotConverged("The pooled curve did not converge, so there is no test.")
        self.counts = coo_array((sample.weights, (self.strata, group))).tocsr()
        self.sizes = self.counts.sum(axis=1)
        self._known: dict[Weighting, Floats] = {}

    def totals(self, weighting: Weighting) -> tuple[Floats, Floats]:
        rows = self.sample.weights * self._rows(weighting)
        return np.bincount(self.group, rows[0]), np.bincount(self.group, rows[1])

    def covariance(self, first: Weighting, second: Weighting) -> Floats:
        left, right = (np.subtract(*self._rows(each)[:2]) for each in (first, second))
        each = self._variances(left * right)
        shared = self.counts.T @ scale_rows(ratio(each, self.sizes), self.counts)
        return np.diag(self.counts.T @ each) - shared.toarray()

    def guarded(self, question: Question) -> Guarded | None:
        """Allow for a small group that is seen more or less often than the rest.

        Its scores then vary more or less than permutations suppose, as its rows' information shows.
        """
        contrast, found, growth = question.contrast, [], []
        for weighting in question.weightings:
            usual, own = self.covariance(weighting, weighting), self._own_covariance(weighting)
            growth.append(ratio(np.diag(own), np.diag(usual))[np.diag(usual) > 0])
            sums = *self.totals(weighting), own
            found.append(
                RankTest.of(*sums).statistic
                if contrast is None
                else RankTest.along(contrast, *sums).z
            )
        statistic = found[0] if contrast is None else question.extreme(np.array(found))
        understated = max(map(np.max, growth)) > _UNEVEN and statistic < question.statistic
        overstated = max(map(np.min, growth)) < _WASTEFUL
        if not (understated or (overstated and self.counts.sum(axis=0).min() >= _FEW_ROWS)):
            return None
        reason = "The p-value allows for groups whose intervals are not equally informative."
        return Guarded(float(question.tail(float(statistic))), reason)

    def _own_covariance(self, weighting: Weighting) -> Floats:
        """Share each stratum's variance among its groups by their information, not their size."""
        observed, expected, information = self._rows(weighting)
        weights, places = self.sample.weights, (self.strata, self.group)
        own = coo_array((weights * information, places)).tocsr().maximum(0)
        total = self._variances((observed - expected) ** 2) * self.sizes
        own = scale_rows(ratio(total, own.sum(axis=1)), own)
        shares = scale_rows(1 / self.sizes, self.counts)
        half = (shares.T @ (scale_rows(total / 2, shares) - own)).toarray()
        return np.diag(own.sum(axis=0)) + half + half.T

    def _variances(self, products: Floats) -> Floats:
        """The variance or covariance of a row's scores in each stratum."""
        return ratio(np.bincount(self.strata, self.sample.weights * products), self.sizes - 1)

    def _rows(self, weighting: Weighting) -> Floats:
        """Each row's weighted event, its weighted hazard up to then, and its information."""
        if weighting.needs_risk_sets:
            raise ValueError(
                f"The {weighting.name} needs the numbers at risk, which interval-censored times do "
                "not give. weights=(1, 0) also stresses early differences."
            )
        if weighting not in self._known:
            self._known[weighting] = found = np.empty((3, len(self.group)))
            for rows, fit in self.fits:
                found[:, rows] = _averaged(fit, weighting, np.isfinite(self.sample.upper[rows]))
        return self._known[weighting]


def _averaged(fit: Turnbull, weighting: Weighting, failed: Bools) -> Floats:
    """Average over each row's interval what an exact time would give."""
    before, rows = 1 - fit.cdf[:-1], fit.rows
    emphasis, steps = weighting.of_survival(before), fit.masses / before
    hazard = np.r_[0, np.cumsum(emphasis * steps)]
    variance = np.r_[0, np.cumsum(emphasis**2 * steps * (1 - steps))]
    event, exposure, complete, square = (
        rows.chances(np.r_[0, np.cumsum(fit.masses * x)]) / rows.chances(fit.cdf)
        for x in (emphasis, hazard[1:], variance[1:], (emphasis - hazard[1:]) ** 2)
    )
    information = complete - square + (event - exposure) ** 2  # less what the interval hides
    censored = np.zeros(len(failed)), hazard[rows.low], variance[rows.low]
    return np.where(failed, [event, exposure, information], censored)
