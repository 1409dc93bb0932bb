"""Tests and intervals for parameters that have bounds, as those of a user's likelihood may."""

from functools import cached_property

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.user.bounded import feasible
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.engine.user.mixed_fit import UserMixedFit
from hlikmodels.inference.hypotheses import Hypothesis, Tester, TestStatistics
from hlikmodels.inference.reported import Inference
from hlikmodels.inference.wald import wald_limits


class BoundedTester(Tester):
    """Gives no test of an impossible value, and no Wald test of an estimate on a bound."""

    fit: UserFit | UserMixedFit
    lacked_information = False  # for some score test

    @numerics
    def is_possible(self, hypothesis: Hypothesis) -> bool:
        fit, L = self.fit, hypothesis.L
        scales = np.array([fit.stride(j) if used else 1 for j, used in enumerate(np.abs(L).sum(0))])
        scales = np.where(scales > 0, scales, 1)
        x = feasible(fit.coefficients, L, hypothesis.values, scales, fit.function.domain)
        return x is not None and not fit.is_singular(x)

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> TestStatistics:
        if len(hypothesis.L) and not self.is_possible(hypothesis):
            return TestStatistics(len(hypothesis.L), np.nan, np.nan, np.nan)
        found = super().test(hypothesis, given)
        self.lacked_information |= bool(np.isnan(found.score) and np.isfinite(found.lr))
        return found


class BoundedInference(Inference):
    """Profiles a parameter whose Wald interval would cross a bound."""

    fit: UserFit | UserMixedFit

    def __init__(self, fit: UserFit | UserMixedFit, choice: str) -> None:
        super().__init__(fit, ~_can_be_zero(fit), choice)

    @cached_property
    def tester(self) -> BoundedTester:
        return BoundedTester(self.fit)

    @property
    def errors(self) -> Floats:
        return np.where(self.fit.boundary, np.nan, super().errors)

    @property
    def testable(self) -> Bools:
        return ~self.exempt

    def is_possible(self, hypothesis: Hypothesis) -> bool:
        return self.tester.is_possible(hypothesis)

    @property
    def wald_misleads(self) -> Bools:
        return self.flagged | self._crosses_bound(0.05)

    def profiled(self, alpha: float) -> Bools:
        if self.choice == "auto":
            return self.needs_likelihood | self._crosses_bound(alpha)
        return self.needs_likelihood

    def _crosses_bound(self, alpha: float) -> Bools:
        errors, df = self.corrected_errors()
        lower, upper = wald_limits(self.estimates, errors, alpha, df).T
        domain = self.fit.function.domain
        return self.fit.boundary | (lower < domain.lower) | (upper > domain.upper)


@numerics
def _can_be_zero(fit: UserFit | UserMixedFit) -> Bools:
    possible = (fit.function.domain.lower <= 0) & (fit.function.domain.upper >= 0)
    for j in np.flatnonzero(possible):
        possible[j] = not fit.is_singular(fit.coefficients * (np.arange(len(possible)) != j))
    return possible
