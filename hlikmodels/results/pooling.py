"""One result from the fits to several imputed data sets."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hlikmodels.inference.pooled import PooledInference
from hlikmodels.inference.rubin import Rubin
from hlikmodels.results.base import Results
from hlikmodels.results.effects.predicted import PredictedEffects
from hlikmodels.results.ratios import HazardRatios, LinkRatios, TimeRatios
from hlikmodels.results.variances import VarianceResults


def _rubin(tables: list[pd.DataFrame]) -> Rubin:
    estimates, errors = (np.array([t[name] for t in tables]) for name in ("estimate", "se"))
    return Rubin(estimates, errors**2)


class PooledResults(HazardRatios, TimeRatios, LinkRatios, PredictedEffects):
    """Estimates, tests and intervals that allow for the uncertainty of imputed values.

    Wald's tests follow Rubin's rules, and D1 for several restrictions. The fits' likelihood-ratio
    and score statistics are combined by D2. Each is given as F times its ``df``. There is no
    pooled likelihood, so `llf`, `aic` and `bic` are NaN.
    """

    def __init__(self, fits: tuple[Results, ...], complete_df: float | None) -> None:
        first, size = fits[0], sum(fit._sample_size for fit in fits) / len(fits)
        members = [fit._labelled.inference for fit in fits]
        self._pooled = PooledInference(
            members, size - np.all([~x.fit.aliased for x in members], 0).sum(), complete_df
        )
        super().__init__(replace(first._labelled, inference=self._pooled))
        self._fits, self._has_global_test, self._ratio = fits, first._has_global_test, first._ratio
        self._title = f"{first._title}, pooled over {len(fits):,} imputations"

    @property
    def fits(self) -> tuple[Any, ...]:
        """The results that were pooled."""
        return self._fits

    @property
    def method(self) -> str:
        """The estimation method of each fit."""
        return self.fits[0].method

    @property
    def df(self) -> pd.Series:
        """Barnard and Rubin's degrees of freedom."""
        return self.missing_information["df"]

    @property
    def fmi(self) -> pd.Series:
        """The fraction of the information on each coefficient that is missing."""
        return self.missing_information["fmi"]

    @property
    def missing_information(self) -> pd.DataFrame:
        """What the missing values cost each coefficient.

        The columns are the variances ``within``, ``between`` and ``total``; the relative increase
        in variance ``riv``; ``df``; ``fmi``; and ``mc_error``, the standard deviation of the
        estimate over repeats of the imputation.
        """
        L = np.eye(len(self._names))
        rubin, df = self._pooled.imputations.combinations(L), self._pooled.wald_df(L)
        columns = {
            "within": rubin.within,
            "between": rubin.between,
            "total": rubin.total,
            "riv": rubin.share / (1 - rubin.share),
            "df": df,
            "fmi": 1 - (1 - rubin.share) * (1 - 2 / (df + 3)),
            "mc_error": np.sqrt(rubin.between / len(self.fits)),
        }
        table = pd.DataFrame(columns, self._names.copy())
        table.loc[self._fit.aliased | (self._fit.separation != 0)] = np.nan
        return table

    @property
    def variance_components(self) -> pd.DataFrame:
        """The mean ``estimate``, with Rubin's ``se``; it has none if any fit is on the boundary."""
        tables = [fit.variance_components for fit in self._mixed_fits()]
        rubin = _rubin(tables)
        pooled = {"estimate": rubin.estimates.mean(axis=0), "se": np.sqrt(rubin.total)}
        return pd.DataFrame(pooled, tables[0].index)

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean of the fits' predicted effects, with Rubin's ``se`` and intervals."""
        tables = [fit.random_effects(alpha) for fit in self._mixed_fits()]
        labels = [table.drop(columns=["estimate", "se", "lower", "upper"]) for table in tables]
        if not all(labels[0].equals(other) for other in labels):
            raise ValueError("The fits have different groups, so their effects cannot be pooled.")
        rubin = _rubin(tables)
        estimate, se = rubin.estimates.mean(axis=0), np.sqrt(rubin.total)
        # The limits allow for the error of the variances too.
        wider = Rubin(rubin.estimates, np.array([fit._effect_errors for fit in self.fits]) ** 2)
        reach = np.where(se > 0, -stdtrit(wider.df(np.inf), alpha / 2) * np.sqrt(wider.total), se)
        return labels[0].assign(
            estimate=estimate, se=se, lower=estimate - reach, upper=estimate + reach
        )

    @property
    def scale(self) -> float:
        """The mean of the fits' `scale`."""
        return np.mean([fit.scale for fit in self.fits], axis=0)

    def predict(self, newdata: Any, **options: Any) -> Any:
        """Return the mean of the fits' predictions for `newdata`; `options` go to each."""
        if options.get("se") or options.get("interval"):
            raise ValueError(
                "The mean of the fits' standard errors would leave out the uncertainty of the "
                "imputations. Use t_test(), which pools a linear predictor by Rubin's rules."
            )
        return sum(fit.predict(newdata, **options) for fit in self.fits) / len(self.fits)

    def _mixed_fits(self) -> tuple[VarianceResults, ...]:
        if not isinstance(self.fits[0], VarianceResults):
            raise ValueError("The model has no random effects.")
        return self.fits

    def _replica(self) -> NoReturn:
        raise ValueError(
            "Pooled results have no single data set to resample. Use one of their fits, or "
            "resample first and impute within hm.study()."
        )
