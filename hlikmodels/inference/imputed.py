"""The tests and intervals that the fits to several imputed data sets report together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.inference.hypotheses import Hypothesis, Tester
from hlikmodels.inference.pooling import PooledFit, PooledTester
from hlikmodels.inference.reported import Inference
from hlikmodels.inference.small_sample.base import SmallSample
from hlikmodels.inference.small_sample.pooled import PooledSmallSample


class PooledInference(Inference):
    """Rubin's rules, D1 and D2 on the inference of the `members`.

    Parameters
    ----------
    members : sequence of Inference
    sample_size : float
        Less the coefficients, it is the df of complete data where the members use z.
    given_df : float or None
        The user's ``complete_df``.
    """

    fit: PooledFit

    def __init__(
        self, members: Sequence[Inference], sample_size: float, given_df: float | None
    ) -> None:
        first = members[0]
        super().__init__(PooledFit([each.fit for each in members]), first.exempt, first.choice)
        self.members, self.sample_size, self.given_df = members, sample_size, given_df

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
        return PooledTester(self.fit, [each.tester for each in self.members], self.complete_df)

    @cached_property
    def small_sample(self) -> SmallSample:
        members = [each.plain if self.choice == "wald" else each for each in self.members]
        corrections = [each.small_sample for each in members]
        testers = [each.tester for each in members]
        return PooledSmallSample(self.fit, corrections, testers, self.complete_df, self.given_df)

    def complete_df(self, L: Floats) -> Floats:
        """Return the degrees of freedom that complete data would give each row of L."""
        if self.given_df is not None:
            return np.full(len(L), float(self.given_df))
        each = np.mean([member.wald_df(L) for member in self.members], axis=0)
        residual = max(self.sample_size - (~self.fit.aliased).sum(), 1)
        return np.where(np.isfinite(each), each, residual)

    def wald_df(self, L: Floats) -> Floats:
        return self.fit.combinations(L).df(self.complete_df(L))

    def _plain_wald(self, hypothesis: Hypothesis) -> tuple[float, float]:
        return self.fit.wald(hypothesis, self.complete_df(hypothesis.L).min())
