"""One result from the fits to several imputed data sets."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    DataWarning,
    HlikWarning,
    SeparationWarning,
)
from hlikmodels.inference.pooled import PooledInference
from hlikmodels.inference.rubin import Rubin
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Table
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.base import Results
from hlikmodels.results.effects.predicted import PredictedEffects
from hlikmodels.results.ratios import HazardRatios, LinkRatios, TimeRatios
from hlikmodels.results.variances import VarianceResults

_CONSEQUENCES: dict[type, str] = {
    ConvergenceWarning: " The pooled numbers include these fits.",
    CollinearityWarning: " A coefficient that any fit lacks has no pooled estimate.",
    SeparationWarning: " An estimate that is infinite in any fit is not finite when pooled.",
}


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
        self._pooled = PooledInference(members, size, complete_df)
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

    @property
    def _refit_cost(self) -> float:
        return sum(fit._refit_cost for fit in self.fits)

    def _warnings(self) -> list[HlikWarning]:
        """Repeat each kind of warning once, with the fits that raised it."""
        raised: dict[type, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for k, fit in enumerate(self.fits, 1):
            for warning in fit.warnings:
                raised[type(warning)][k].append(str(warning))
        found, m = [], len(self.fits)
        for kind, texts in raised.items():
            first = min(texts)
            which = "every fit"
            if len(texts) < m:
                which = f"{len(texts)} of {m} fits (no. {listing(map(str, texts))})"
            said = " ".join(texts[first]) + _CONSEQUENCES.get(kind, "")
            found.append(kind(f"In {which}; fit {first} says: {said}"))
        if len(self._names) and not np.ptp(self._pooled.imputations.estimates, axis=0).any():
            found.append(
                DataWarning(
                    "Every fit has the same estimates. If values of this model's variables were "
                    "missing, they were not drawn at random, and standard errors are too small."
                )
            )
        return found

    def _facts(self) -> list[tuple[str, str]]:
        """Keep the facts that all the fits share."""
        each = [fit._facts() for fit in self.fits]
        facts = [fact for fact in each[0] if all(fact in other for other in each)]
        sizes = [fit.nobs for fit in self.fits]
        if min(sizes) < max(sizes):
            facts.append(("Rows", f"{min(sizes):,} to {max(sizes):,}"))
        return [*facts, ("Imputations", f"{len(self.fits):,}")]

    def _sections(self) -> list[Block]:
        costs = self.missing_information
        cells = {
            "df": costs["df"].map("{:.1f}".format),
            "variance increase": costs["riv"].map("{:.3f}".format),
            "fraction missing": costs["fmi"].map("{:.3f}".format),
            "Monte Carlo error": costs["mc_error"].map(lambda x: fmt.number(x, 2)),
        }
        blocks: list[Block] = [
            Table(pd.DataFrame(cells).replace("nan", "NaN"), "Missing information")
        ]
        if isinstance(self.fits[0], VarianceResults):
            components = self.variance_components.rename(columns={"se": "SE"})
            blocks.append(Table(components.apply(fmt.column), "Variance components"))
        return blocks

    @cached_property
    def _f_tests(self) -> tuple[str, ...]:
        return "wald", "lr", "score"

    def _remarks(self) -> list[str]:
        remarks = [
            "Wald's tests follow Rubin's rules (jointly, D1); the LR and score statistics of the "
            "fits are combined by D2. Each p-value comes from an F distribution."
        ]
        costs = self.missing_information
        rough = (costs["mc_error"] > 0.1 * np.sqrt(costs["total"])).to_numpy()
        if rough.any():
            remarks.append(
                f"For {listing(np.array(flat_names(self._names))[rough])}, the Monte Carlo error "
                "is over a tenth of the standard error. More imputations would steady the result."
            )
        return remarks

    def _report_model(self) -> str:
        return self.fits[0]._report_model()

    def _report_data(self) -> str:
        return self.fits[0]._report_data()

    def _report_method(self) -> str:
        return self.fits[0]._report_method()

    def _replica(self) -> NoReturn:
        raise ValueError(
            "Pooled results have no single data set to resample. Use one of their fits, or "
            "resample first and impute within hm.study()."
        )

    def _report_details(self) -> list[str]:
        return [
            *self.fits[0]._report_details(),
            f"Missing values were imputed {len(self.fits):,} times, and the fits were pooled by "
            "Rubin's rules with Barnard and Rubin's degrees of freedom.",
        ]
