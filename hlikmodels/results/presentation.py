"""The summary, plots and a methods paragraph, for the results of every model."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, choice
from hlikmodels.reporting import report, summary
from hlikmodels.reporting.document import Block, Summary
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.reporting.plots import estimates
from hlikmodels.results.inferences import Inferences
from hlikmodels.results.profiles import ProfileLikelihood

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Presentation(Inferences):
    """The layer of `Results` that shows a fit."""

    _has_global_test = True

    def summary(self, alpha: float = 0.05, *, style: str | None = None) -> Summary:
        """Return the estimates, the three tests and the warnings, ready to print.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        style : {"standard", "r", "sas"}, optional
            Whose layout to follow. The default is SAS's under ``convention="sas"``.
        """
        check_level(alpha)
        styles = self._styles()
        usual = "sas" if "sas" in styles and self.model.convention == "sas" else "standard"
        return styles[choice("style", style or usual, styles)](self, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """Return a paragraph for the methods section of a paper.

        It names the model, the data used, the covariates, the method, the tests and intervals
        behind `pvalues` and `conf_int`, anything that went wrong, and the software.

        Parameters
        ----------
        alpha : float
            0.05 speaks of 95% intervals.
        """
        check_level(alpha)
        return report.paragraph(self, alpha)

    def plot_forest(
        self,
        names: Any = None,
        *,
        alpha: float = 0.05,
        method: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the coefficients with their intervals, as ratios where the model has them.

        Parameters
        ----------
        names : list of str, optional
            By default, all but intercepts and aliased columns.
        alpha, method
            As for `conf_int`. An infinite end is drawn as an arrow.
        ax : matplotlib axes, optional
        """
        limits = self.conf_int(alpha, method)
        return self._forest(self.params, limits, names, f"{100 * (1 - alpha):g}% CI", ax)

    def _forest(
        self, params: pd.Series, limits: pd.DataFrame, names: Any, level: str, ax: "Axes | None"
    ) -> "Axes":
        if names is None:
            rows = np.flatnonzero(~self._intercepts & ~self._fit.aliased).tolist()
        else:
            rows = [self._position(name) for name in ([names] if isinstance(names, str) else names)]
        table = limits.set_axis(flat_names(self._names))
        table.insert(0, "estimate", params.to_numpy())
        name = self._ratio or "Estimate"
        heading = f"{name} ({level})"
        xlabel = report.RATIOS.get(name, name)
        xlabel = xlabel[0].upper() + xlabel[1:]
        return estimates.plot_forest(table.iloc[rows], xlabel, heading, bool(self._ratio), ax)

    def plot_profile(
        self, name: Any = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a coefficient's profile log-likelihood over the parabola that Wald's test assumes.

        They part where Wald's test misleads. Under separation the profile never turns down, and
        the parabola is flat. Under a sandwich the curve is minus half the robust score statistic.

        Parameters
        ----------
        name : str, optional
            The coefficient; needed if there are several besides the intercept.
        alpha : float
            A line marks the ends of the intervals of coverage 1 − alpha.
        ax : matplotlib axes, optional
        """
        j = self._position(name)
        label = flat_names(self._names)[j]
        if self._fit.aliased[j]:
            raise ValueError(f"{label} is aliased, so it has no profile likelihood.")
        profile = ProfileLikelihood(label, self._small_sample.profile(j), self._parabola(j))
        return profile.plot(alpha=alpha, ax=ax)

    def _parabola(self, j: int) -> tuple[float, float]:
        """Return the centre and the standard error of Wald's approximation to a profile."""
        return float(self._fit.at_maximum[0][j]), float(self.bse.iloc[j])

    # What a model's results may adapt.

    @cached_property
    def _f_tests(self) -> tuple[str, ...]:
        """Name the tests whose p-values come from an F law, not from chi-square."""
        if np.isfinite(self._fit.residual_df):
            return "wald", "lr", "score"
        return ("wald",) if np.isfinite(self._wald_df(np.eye(len(self._names)))).any() else ()

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        """Name the functions that lay out a summary."""
        return {"standard": summary.standard}

    def _facts(self) -> list[tuple[str, str]]:
        """Describe the data and the fit, for the head of the summary."""
        return [
            *self._data_facts(),
            *self._method_facts(),
            ("Log-likelihood", f"{self.llf:.3f}"),
            ("AIC, BIC", f"{self.aic:.2f}, {self.bic:.2f}"),
        ]

    def _data_facts(self) -> list[tuple[str, str]]:
        return [("Rows", f"{self.nobs:,}")]

    def _method_facts(self) -> list[tuple[str, str]]:
        return [("Method", report.method_in_words(self.method))]

    def _sections(self) -> list[Block]:
        """Add tables to the summary, after the tests."""
        return []

    def _remarks(self) -> list[str]:
        """Add plain notes to the summary."""
        return []

    def _report_model(self) -> str:
        """Name the model, with its article: "We fitted ..."."""
        return report.with_article(self._title)

    def _report_data(self) -> str:
        """Count the data: "... to 228 observations"."""
        return f"{self.nobs:,} observations"

    def _report_method(self) -> str:
        """Name the method: "Estimation was by ..."."""
        return report.method_in_words(self.method)

    def _report_details(self) -> list[str]:
        """Add sentences that are particular to the model."""
        return []
