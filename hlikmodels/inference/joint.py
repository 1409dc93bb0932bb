"""The tests of a joint model, which allow for few subjects."""

from functools import cached_property

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.hypotheses import Reference
from hlikmodels.inference.reported import Inference
from hlikmodels.inference.small_sample.base import Correction, SmallSample, is_liberal


class FewSubjects(SmallSample):
    """Treats a model's k coefficients that compare G subjects as a regression on them would.

    Their variances are multiplied by G / (G − k), and referred to t on G − k degrees of freedom.
    `spare` has that number for each coefficient, and infinity for the others.
    """

    units = "subjects"
    description = "a variance multiplied by G / (G − k), and t on G − k degrees of freedom"

    def __init__(self, fit: Fit, count: int, spare: Floats) -> None:
        super().__init__(fit)
        self.count, self.spare = count, spare

    def _df(self, L: Floats) -> float:
        df = float(self.spare[np.abs(L).sum(axis=0)[: len(self.spare)] > 0].min(initial=np.inf))
        needed = df <= 0 or (np.isfinite(df) and is_liberal(len(L), self.count / df, df))
        return max(df, 0) if needed else np.inf

    def wald(self, L: Floats) -> Correction | None:
        if np.isinf(df := self._df(L)):
            return None
        if not df:
            return Correction.without_test(len(L))
        return Correction(L @ self.fit.covariance @ L.T * self.count / df, df)

    def reference(self, L: Floats) -> Reference:
        df = self._df(L)
        return Reference(len(L), df, self.count if np.isfinite(df) else np.inf)


class JointInference(Inference):
    """That of a fit to `count` subjects, of whom each coefficient has some to `spare`."""

    def __init__(self, fit: Fit, exempt: Bools, choice: str, count: int, spare: Floats) -> None:
        super().__init__(fit, exempt, choice)
        self.count, self.spare = count, spare

    @cached_property
    def small_sample(self) -> SmallSample:
        if not self.corrects:
            return SmallSample(self.fit)
        return FewSubjects(self.fit, self.count, self.spare)
