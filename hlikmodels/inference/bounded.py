"""Tests and intervals for parameters that have bounds, as those of a user's likelihood may."""

from functools import cached_property

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.hypotheses import Hypothesis, Tester, TestStatistics
from hlikmodels.inference.reported import Inference
from hlikmodels.inference.wald import wald_limits


class BoundedTester(Tester):
    """Gives no test of an impossible value, and no Wald test of an estimate on a bound."""

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> TestStatistics:
        if len(hypothesis.L) and self.fit.likelihood.forbids(hypothesis.L, hypothesis.values):
            return TestStatistics(len(hypothesis.L), np.nan, np.nan, np.nan)
        return super().test(hypothesis, given)


class BoundedInference(Inference):
    """Profiles a parameter whose Wald interval would cross a bound."""

    def __init__(self, fit: Fit, choice: str) -> None:
        super().__init__(fit, ~_can_be_zero(fit), choice)

    @cached_property
    def tester(self) -> BoundedTester:
        return BoundedTester(self.fit)

    @property
    def testable(self) -> Bools:
        return ~self.exempt

    def is_possible(self, hypothesis: Hypothesis) -> bool:
        return not self.fit.likelihood.forbids(hypothesis.L, hypothesis.values)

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
        parameters, p = self.fit.parameters, len(errors)
        least, most = parameters.bounds[:p].T
        return parameters.boundary[:p] | (lower < least) | (upper > most)


@numerics
def _can_be_zero(fit: Fit) -> Bools:
    lower, upper = fit.parameters.bounds[: len(fit.coefficients)].T
    possible = (lower <= 0) & (upper >= 0)
    for j in np.flatnonzero(possible).tolist():
        possible[j] = not fit.likelihood.forbids(np.eye(1, len(possible), j), np.zeros(1))
    return possible
