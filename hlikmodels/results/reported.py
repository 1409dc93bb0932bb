"""Which test of each hypothesis a fit reports, under its `inference`."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.variants.separate_fits import SeparateFits
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    Tester,
    TestStatistics,
    adjusted_for,
    chi_square,
    finite_part,
    joint_df,
    tail,
    wald_statistic,
)
from hlikmodels.inference.small_sample.base import SmallSample
from hlikmodels.inference.small_sample.mixed import FewLevels
from hlikmodels.inference.small_sample.sandwich import PlainSandwich, Sandwich
from hlikmodels.inference.small_sample.separate import SeparateSandwiches
from hlikmodels.results.contrasts import (
    two_sided,
)
from hlikmodels.results.estimates import Estimates


class Reported(Estimates):
    """The layer of `Results` that chooses between plain tests, corrected ones and refits."""

    @property
    def denominator_df(self) -> pd.Series:
        """The degrees of freedom of the t or F distribution behind `pvalues` and `conf_int`.

        They are infinite for the normal one, and 0 where no cluster is left for a test.
        """
        df, rows = self._corrected_errors()[1], np.eye(len(self._names))
        for j in np.flatnonzero(self._needs_likelihood & ~self._fit.aliased):
            df[j] = self._small_sample.reference(rows[[j]]).denominator
        return self._series(df)

    def _wald_df(self, L: Floats) -> Floats:
        """Return the degrees of freedom that R gives the t statistic of each row of L."""
        return np.full(len(L), np.inf)

    def _plain_wald(self, hypothesis: Hypothesis) -> tuple[float, float]:
        """Return Wald's chi-square, and its denominator df."""
        fit = self._fit
        return wald_statistic(fit, hypothesis), joint_df(fit, hypothesis.L, self._wald_df)

    def _corrected_wald(self, hypothesis: Hypothesis) -> tuple[float, float] | None:
        """Return the same for few clusters; None if they are many."""
        finite = finite_part(self._fit, hypothesis)
        if not (len(finite.L) and (found := self._small_sample.wald(finite.L))):
            return None
        gaps = finite.L @ self._fit.coefficients - finite.values
        return chi_square(gaps, found.covariance), found.df

    def _correct(self, L: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Allow for few clusters in the `errors` of the rows of L, and add their df."""
        errors, df = errors.copy(), np.array(self._wald_df(L), float)
        rows = np.flatnonzero(np.isfinite(errors) & L.any(axis=1))
        for k, found in zip(rows, self._small_sample.wald_each(L[rows]), strict=True):
            if found:
                errors[k], df[k] = (
                    np.sqrt(found.covariance.item()) if found.df else np.inf,
                    found.df,
                )
        return errors, df

    def _corrected_errors(self) -> tuple[Floats, Floats]:
        """Return the coefficients' standard errors and df, as Wald's tests should use them."""
        return self._correct(np.eye(len(self._names)), self.bse.to_numpy())

    @property
    def _wald_pvalues(self) -> Floats:
        (errors, df), z = self._corrected_errors(), self.tvalues.to_numpy(copy=True)
        changed = (errors != self.bse.to_numpy()) & (errors > 0) & ~np.isnan(z)
        z[changed] = self._fit.coefficients[changed] / errors[changed]
        return two_sided(z, df)

    def _few_clusters(self, L: Floats) -> tuple[Floats, Floats]:
        """Return the factor of the variance of each prediction ``L @ β``, and its df."""
        inflation, df = np.ones(len(L)), np.array(self._wald_df(L), float)
        if found := self._small_sample.predictions(L):
            changed, lost = found[1] > 0, found[1] == 0
            inflation[changed], df[changed] = found[0][changed], found[1][changed]
            inflation[lost], df[lost] = np.inf, np.inf
        return inflation, df

    @cached_property
    def _small_sample(self) -> SmallSample:
        fit = self._fit
        corrects = (
            self._inference != "wald" and self.converged and np.isfinite(fit.covariance).all()
        )
        if isinstance(fit, FixedFit) and fit.robust:
            kind = Sandwich if corrects else PlainSandwich
            if isinstance(fit, SeparateFits):
                return SeparateSandwiches(fit, self._wald_misleads, kind)
            return kind(fit, self._wald_misleads)
        if corrects and isinstance(fit, MixedFit):
            return FewLevels(fit, self._flagged | (self._inference == "likelihood"))
        return SmallSample(fit)

    @property
    def _plain(self) -> Self:
        """The same fit under ``inference="wald"``, which shares its refits."""
        plain = copy(self)
        for name in ("_small_sample", "_intervals", "warnings"):
            vars(plain).pop(name, None)
        vars(plain).update(_inference="wald", _tester=self._tester)
        return plain

    @property
    def _wald_misleads(self) -> Bools:
        """The coefficients whose likelihood is too far from a parabola for Wald's test."""
        return self._flagged | bool(self._fit.firth)

    @property
    def _needs_likelihood(self) -> Bools:
        """The coefficients whose reported p-value and interval come from refits."""
        if self._inference == "auto":
            return self._wald_misleads
        return np.full(len(self._names), self._inference == "likelihood")

    @property
    def _corrected(self) -> Bools:
        """The coefficients whose reported p-value and interval allow for few clusters."""
        plain = self._wald_df(np.eye(len(self._names)))
        plain = np.where(self._needs_likelihood, self._fit.residual_df, plain)
        df = self.denominator_df.to_numpy()
        return (df != plain) & ~np.isnan(df)

    @cached_property
    def _tester(self) -> Tester:
        return Tester(self._fit)

    def _pvalues(
        self, hypothesis: Hypothesis, given: Hypothesis, test_statistics: TestStatistics
    ) -> tuple[float, ...]:
        """Return the p-values of the Wald, LR and score tests."""
        if np.isnan([test_statistics.wald, test_statistics.lr, test_statistics.score]).all():
            return np.nan, np.nan, np.nan
        tested = adjusted_for(self._fit, hypothesis, given)
        wald = self._corrected_wald(tested) or (test_statistics.wald, self._plain_wald(tested)[1])
        return float(tail(wald[0], test_statistics.df, wald[1])), *self._small_sample.refit_pvalues(
            hypothesis, given, test_statistics
        )
