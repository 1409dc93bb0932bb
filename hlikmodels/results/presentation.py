"""The summary, plots and a methods paragraph, for the results of every model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hlikmodels._arguments import check_level, choice
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting import report, summary
from hlikmodels.reporting.description import Describes
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.formatting import flat_names, level
from hlikmodels.reporting.plots import estimates
from hlikmodels.results.inferences import Inferences
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.profiles import ProfileLikelihood

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Presentation(Inferences):
    """The layer of `Results` that shows a fit."""

    _has_global_test = True

    @property
    def _describer(self) -> Describes:
        if fits := getattr(self, "fits", None):  # until PooledResults overrides this
            members = [fit._describer for fit in fits]
            return self.model.describe_pooled(self, self._labelled, members)
        return self.model.describe(self, self._labelled)

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that `fit` raised; the summary repeats them."""
        return self._describer.warnings

    # Until their readers ask `_describer`.

    @cached_property
    def _title(self) -> str:  # type: ignore[override]
        return self._describer.title

    @cached_property
    def _ratio(self) -> str | None:  # type: ignore[override]
        return self._describer.ratio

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
        describer = self._describer
        layouts = describer.layouts
        usual = "sas" if "sas" in layouts and self.model.convention == "sas" else "standard"
        if (style := choice("style", style or usual, ["standard", *layouts])) in layouts:
            return layouts[style](alpha)
        return summary.standard(describer.description, self.conf_int(alpha), alpha)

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
        describer = self._describer
        return report.paragraph(describer.methods, describer.coefficients, alpha)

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
        table = forest_table(self._labelled, self.params, limits, names)
        return estimates.plot_forest(table, self._describer.ratio, f"{level(alpha)} CI", ax)

    def _forest(self, params: Any, limits: Any, names: Any, level: str, ax: Any) -> Any:
        table = forest_table(self._labelled, params, limits, names)
        return estimates.plot_forest(table, self._describer.ratio, level, ax)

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
        profile = ProfileLikelihood(self._labelled, self._labelled.parameter(name).name)
        return profile.plot(alpha=alpha, ax=ax)


def forest_table(
    labelled: LabelledFit, params: pd.Series, limits: pd.DataFrame, names: Any
) -> pd.DataFrame:
    """Choose the rows of a forest plot; by default, all but intercepts and aliased columns."""
    table = pd.concat([params, limits], axis=1).set_axis(flat_names(labelled.names))
    if names is None:
        return table[~labelled.intercepts & ~labelled.fit.aliased]
    return table.iloc[list(map(labelled.position, [names] if isinstance(names, str) else names))]
