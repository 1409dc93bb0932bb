"""The sandwiches of causes that were fitted apart."""

from functools import cached_property

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.hypotheses import Hypothesis, Reference, TestStatistics
from hlikmodels.inference.profile import Profile
from hlikmodels.inference.small_sample.base import Correction, SmallSample


class SeparateSandwiches(SmallSample):
    """Asks the one part that a hypothesis concerns, or else the joint fit, for its `kind`."""

    def __init__(self, fit: Fit, flagged: Bools, kind: type[SmallSample]) -> None:
        super().__init__(fit, flagged)
        self.kind, self.description = kind, kind.description
        self.parts = list(map(kind, fit.parts, np.split(flagged, len(fit.parts))))
        self.width = len(flagged) // len(self.parts)

    @cached_property
    def _joint(self) -> SmallSample:
        return self.kind(self.fit.joint, self.flagged)

    def _locate(self, L: Floats) -> tuple[SmallSample, slice]:
        """Return who answers for L, and the columns that it knows."""
        touched = np.unique(np.flatnonzero(L.any(axis=0)) // self.width)
        if len(touched) != 1:
            return self._joint, slice(None)
        return self.parts[touched[0]], slice(touched[0] * self.width, (touched[0] + 1) * self.width)

    def wald(self, L: Floats) -> Correction | None:
        part, columns = self._locate(L)
        return part.wald(L[:, columns])

    def wald_each(self, L: Floats) -> list[Correction | None]:
        for part, block in zip(self.parts, np.split(L, len(self.parts), axis=1), strict=True):
            part.wald_each(block[block.any(axis=1)])  # which screens them together
        return super().wald_each(L)

    def predictions(self, L: Floats) -> tuple[Floats, Floats] | None:
        departs = any(self.wald_each(np.eye(len(self.flagged))[~self.fit.aliased]))
        return self._joint.predictions(L) if departs else None

    def reference(self, L: Floats) -> Reference:
        part, columns = self._locate(L)
        return part.reference(L[:, columns])

    def refit_pvalues(
        self, hypothesis: Hypothesis, given: Hypothesis, found: TestStatistics
    ) -> tuple[float, float]:
        part, columns = self._locate((hypothesis & given).L)
        hypothesis, given = (Hypothesis(h.L[:, columns], h.values) for h in (hypothesis, given))
        return part.refit_pvalues(hypothesis, given, found)

    def profile(self, j: int) -> Profile:
        return self.parts[j // self.width].profile(j % self.width)
