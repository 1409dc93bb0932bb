"""Tables of exponentiated coefficients, under the names that each model gives them."""

import numpy as np
import pandas as pd

from hlikmodels.results.base import Results
from hlikmodels.results.estimates import Estimates

_NEEDS = {
    "HR": "Hazard ratios need proportional hazards, as with CoxPH or metric='hazard'",
    "TR": "Time ratios need a SurvReg of the log time, with metric='time'",
    "OR": "Odds ratios need link='logit'",
    "RR": "Rate ratios need link='log'",
}


def ratio_table(
    results: Estimates, label: str, params: pd.Series, limits: pd.DataFrame
) -> pd.DataFrame:
    """Exponentiate `params` and their `limits`, if the model of `results` has such ratios."""
    has = "RR" if results._ratio in ("risk ratio", "mean ratio") else results._ratio
    if label != has:
        model = results._title if results._design is None else results.model.likelihood
        raise ValueError(f"{_NEEDS[label]}; this is a {model}.")
    with np.errstate(over="ignore"):
        return np.exp(pd.concat([params.rename(label), limits], axis=1))


class _Ratios(Results):
    def _ratio_table(self, label: str, alpha: float, method: str | None) -> pd.DataFrame:
        table = ratio_table(self, label, self.params, self.conf_int(alpha, method))
        return table.assign(p=self.pvalues)


class HazardRatios(_Ratios):
    """For models of proportional hazards."""

    def hazard_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the hazard ratio for one unit of each column.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``HR, lower, upper, p``; the last holds `pvalues`.
        """
        return self._ratio_table("HR", alpha, method)


class TimeRatios(_Ratios):
    """For accelerated failure times."""

    def time_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the factor by which one unit of each column stretches the time to the event.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``TR, lower, upper, p``; the last holds `pvalues`.
        """
        return self._ratio_table("TR", alpha, method)


class LinkRatios(_Ratios):
    """For generalised linear models."""

    def odds_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the odds ratio for one unit of each column of a model with the logit link.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``OR, lower, upper, p``; the last holds `pvalues`. The intercept's row has the
            odds where every column is 0.
        """
        return self._ratio_table("OR", alpha, method)

    def rate_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the ratio of rates, risks or means for one unit of each column, under a log link.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``RR, lower, upper, p``; the last holds `pvalues`.
        """
        return self._ratio_table("RR", alpha, method)
