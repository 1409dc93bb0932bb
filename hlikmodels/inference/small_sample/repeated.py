"""Tests in a model of repeated measures that has few subjects for its covariance.

Satterthwaite's test leaves out what the estimation of the covariance adds to the coefficients'
error, and ML's the subjects that the coefficients use up. Where that matters, Kenward and Roger's
test at the restricted estimates takes their place.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from hlikmodels._arrays import row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.repeated.solution import RepeatedSolution
from hlikmodels.inference.hypotheses import Reference, joint_df
from hlikmodels.inference.small_sample.base import (
    NOTICEABLE_SIZE,
    Correction,
    SmallSample,
    is_liberal,
)
from hlikmodels.inference.small_sample.kenward_roger import KenwardRoger
from hlikmodels.inference.variance_noise import VarianceNoise


def satterthwaite(found: RepeatedSolution) -> VarianceNoise:
    """Return how uncertain the covariance of a solution is."""
    return VarianceNoise(found.root, found.slopes)


def kenward_roger(found: RepeatedSolution, second_derivatives: bool = False) -> KenwardRoger:
    """Adjust a restricted solution; SAS adds the `second_derivatives` of the covariance."""
    products, bends = found.second_order()
    return KenwardRoger.of(satterthwaite(found), products, bends * second_derivatives)


class FewSubjects(SmallSample):
    """The corrections of a fit that has converged; Wald's tests may be `adjusted` already."""

    units = "subjects"
    description = "Kenward and Roger's covariance and degrees of freedom"

    def __init__(self, fit: Fit, adjusted: KenwardRoger | None) -> None:
        super().__init__(fit)
        self.usual, self.adjusted = adjusted or satterthwaite(fit.repeated), adjusted

    @cached_property
    def _best(self) -> KenwardRoger | None:
        restricted = self.fit.repeated.by_reml
        return self.adjusted or (kenward_roger(restricted) if restricted.converged else None)

    def _correction(self, L: Floats) -> Correction | None:
        if self._best is None:
            return None
        (factor, df), rows = self._best.joint(L), L @ self._best.adjusted_root
        return Correction(rows @ rows.T / factor, df)

    @numerics
    def wald(self, L: Floats) -> Correction | None:
        if self.adjusted or (found := self._correction(L)) is None:
            return None
        rows, usual = L @ self.fit.repeated.root, joint_df(self.fit, L, self.usual.df)
        return (
            found if is_liberal(len(L), found.inflation(rows @ rows.T), found.df, usual) else None
        )

    @numerics
    def predictions(self, L: Floats) -> tuple[Floats, Floats] | None:
        if self.adjusted or self._best is None:
            return None
        adjusted, plain = L @ self._best.adjusted_root, L @ self.fit.repeated.root
        inflation, df = row_dots(adjusted, adjusted) / row_dots(plain, plain), self._best.df(L)
        # The usual test is wider than a normal one by this factor in the variance.
        usual_df = df if self.fit.is_restricted_gaussian else self.usual.df(L)
        usual = (stdtrit(usual_df, 0.025) / ndtri(0.025)) ** 2
        liberal = is_liberal(1, inflation / usual, df) & L.any(axis=1)
        return inflation, np.where(liberal, df, np.nan)

    def wald_each(self, L: Floats) -> list[Correction | None]:
        if (found := self.predictions(L)) is None:
            return [None] * len(L)
        variances = found[0] * np.sum((L @ self.fit.repeated.root) ** 2, axis=1)
        pairs = zip(variances.reshape(-1, 1, 1), found[1], strict=True)
        return [None if np.isnan(df) else Correction(variance, df) for variance, df in pairs]

    @numerics
    def reference(self, L: Floats) -> Reference:
        """Match a normal regression, which is exact for complete data and an unstructured Σ."""
        by_ml = self.fit.repeated.by_ml
        if len(L) and by_ml.converged and (found := self._correction(L)):
            rows = L @ by_ml.root
            inflation = max(found.inflation(rows @ rows.T), 1.0) if found.df else 1.0
            if is_liberal(len(L), inflation, found.df, tolerated=NOTICEABLE_SIZE):
                return Reference(len(L), found.df, found.df * inflation if found.df else np.inf)
        return super().reference(L)
